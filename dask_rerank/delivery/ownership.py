"""Telling an earlier export, which may be replaced, from anything else."""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from dask_rerank.delivery.staging import Staging
from dask_rerank.delivery.writers import WRITERS
from dask_rerank.errors import InputError

_MANIFEST = ".dask-rerank-export.json"  # readers of a folder of shards pass over hidden files
_LITTER = {".DS_Store"}
_END_BYTES = 2**14
_LINE_BYTES = 2**26


def write_manifest(staging: Staging, names: list[str]) -> None:
    with staging.create(_MANIFEST) as file:
        file.write(json.dumps({"files": names}).encode())


def check_own_export(path: Path) -> None:
    if path.is_dir():
        for name in sorted({entry.name for entry in path.iterdir()} - _listed(path) - _LITTER):
            raise InputError(
                f"the output {path} holds {name!r}, which `export` did not write; "
                "choose a new or empty folder"
            )
    elif path.exists() and not (path.is_file() and _is_marked(path)):
        raise InputError(f"{path} exists and was not written by `export`; choose another path")


def _listed(folder: Path) -> set[str]:
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        return {_MANIFEST, *json.loads((folder / _MANIFEST).read_bytes())["files"]}
    return set()


def _is_marked(path: Path) -> bool:
    with path.open("rb") as file:
        ends = file.readline(_LINE_BYTES)
        file.seek(max(len(ends), file.seek(0, os.SEEK_END) - _END_BYTES))
        ends += file.read()
    marks = (writer.mark.encode() for writer in WRITERS.values() if writer.suffixes)
    return not ends or any(re.match(mark, ends) for mark in marks)
