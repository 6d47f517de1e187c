"""More accurate similarity search without labels: manifold re-ranking on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dask_rerank.errors import RerankError
from dask_rerank.settings import Resources, Settings
from dask_rerank.version import __version__

if TYPE_CHECKING:
    from dask_rerank.adjacency import neighbor_graph
    from dask_rerank.api import (
        Neighbors,
        Results,
        convert,
        evaluate,
        extract,
        neighbors,
        rerank,
        run,
        write_neighbors,
    )
    from dask_rerank.choosing import compare, tune
    from dask_rerank.delivery.export import export
    from dask_rerank.delivery.report import report
    from dask_rerank.delivery.show import show
    from dask_rerank.formats.neighbor_lists import NeighborLists
    from dask_rerank.index import Index
    from dask_rerank.pipeline.estimator import Reranker
    from dask_rerank.pipeline.inputs import Fused

__all__ = [
    "Fused",
    "Index",
    "NeighborLists",
    "Neighbors",
    "RerankError",
    "Reranker",
    "Resources",
    "Results",
    "Settings",
    "__version__",
    "compare",
    "convert",
    "evaluate",
    "export",
    "extract",
    "neighbor_graph",
    "neighbors",
    "report",
    "rerank",
    "run",
    "show",
    "tune",
    "write_neighbors",
]

_HOMES = {
    "neighbor_graph": "adjacency",
    "Index": "index",
    "NeighborLists": "formats.neighbor_lists",
    "Fused": "pipeline.inputs",
    "Reranker": "pipeline.estimator",
    "compare": "choosing",
    "tune": "choosing",
    "export": "delivery.export",
    "report": "delivery.report",
    "show": "delivery.show",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `dask-rerank --help` waits for neither numba nor Dask.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
