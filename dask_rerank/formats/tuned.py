"""The TOML file in which `tune` leaves its choice."""

import json
from pathlib import Path
from typing import Any

from dask_rerank.formats.own_files import check_replaceable

_HEADER = "# Written by dask-rerank tune."


def check_config_path(path: Path) -> None:
    check_replaceable(path, _HEADER, "tune")


def write_config(path: Path, settings: dict[str, Any]) -> None:
    lines = [f"{name.replace('_', '-')} = {json.dumps(value)}" for name, value in settings.items()]
    path.write_text("\n".join([_HEADER, *lines, ""]))
