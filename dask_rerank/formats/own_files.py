"""The check that a file is replaced only by the command that wrote it."""

from pathlib import Path

from dask_rerank.errors import InputError


def check_replaceable(path: Path, opening: str, writer: str) -> None:
    """Every file that ``writer`` writes starts with ``opening``."""
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist")
    if path.is_file():
        with path.open("rb") as file:
            if file.read(len(opening)) == opening.encode():
                return
    if path.exists():
        raise InputError(f"{path} exists and was not written by {writer}; choose another path")
