"""Libraries that only some formats need."""

from importlib import import_module
from typing import Any

from dask_rerank.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        library = module.partition(".")[0]
        raise InputError(f"{purpose} needs {library}: install dask-rerank[{extra}]") from None
