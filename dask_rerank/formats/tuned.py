"""The TOML file in which `tune` leaves its choice."""

import json
from pathlib import Path
from typing import Any

from dask_rerank.errors import InputError

_HEADER = "# Written by dask-rerank tune."


def check_config_path(path: Path) -> None:
    if not path.parent.is_dir():
        raise InputError(f"the folder {path.parent} does not exist")
    if path.exists() and (path.is_dir() or not path.read_bytes().startswith(_HEADER.encode())):
        raise InputError(f"{path} exists and was not written by tune; choose another path")


def write_config(path: Path, settings: dict[str, Any]) -> None:
    lines = [f"{name.replace('_', '-')} = {json.dumps(value)}" for name, value in settings.items()]
    path.write_text("\n".join([_HEADER, *lines, ""]))
