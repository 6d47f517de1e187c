"""Libraries that are installed only on request."""

from importlib.util import find_spec

from dask_rerank.errors import SettingsError


def require(module: str, extra: str, purpose: str) -> None:
    if find_spec(module) is None:
        raise SettingsError(f"{purpose} needs {module}: install dask-rerank[{extra}]")
