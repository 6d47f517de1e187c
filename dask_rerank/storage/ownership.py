"""The check that keeps jobs from writing over anything but their own earlier output."""

from collections.abc import Collection, Iterable
from unicodedata import category

from dask_rerank.errors import InputError
from dask_rerank.storage.folder import Folder

WORK = ".dask-rerank"  # scratch space, which also marks a folder whose first job is unfinished
_LITTER = {".DS_Store", "lost+found"}


def check_apart(output: Folder, inputs: Iterable[Folder | None]) -> None:
    for source in inputs:
        if source and (output.contains(source) or source.contains(output)):
            raise InputError(f"the output {output} overlaps the input {source}; choose another")


def check_owned(output: Folder, kind: str, names: Collection[str], *, finished: bool) -> None:
    """Refuse a path that holds anything but a finished or an interrupted output of this kind."""
    if any(category(character) in ("Cc", "Cs") for character in output.path):
        raise InputError(f"the output {str(output)!r} has a control character or is not UTF-8")
    if output.on_disk and output.on_disk.is_file():
        raise InputError(f"the output {output} is a file; choose a new or empty folder")
    # An interrupted write leaves its object's name with "#" and a number.
    found = {name.partition("#")[0] for name in output.names()} - _LITTER
    foreign = found - {WORK, *names} if finished or WORK in found else found
    if foreign:
        raise InputError(
            f"the output {output} holds {min(foreign)!r}, which is no part of dask-rerank "
            f"{kind}; choose a new or empty folder"
        )
