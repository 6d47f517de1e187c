"""More accurate similarity search without labels: manifold re-ranking on Dask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dask_rerank.errors import RerankError
from dask_rerank.settings import Resources, Settings
from dask_rerank.version import __version__

if TYPE_CHECKING:
    from dask_rerank.api.adjacency import neighbor_graph
    from dask_rerank.api.answers import Neighbors, Results
    from dask_rerank.api.choosing import compare, tune
    from dask_rerank.api.estimator import Reranker
    from dask_rerank.api.features import convert, extract
    from dask_rerank.api.index import Index
    from dask_rerank.api.ranking import neighbors, rerank, run, write_neighbors
    from dask_rerank.api.scoring import evaluate
    from dask_rerank.delivery.export import export
    from dask_rerank.delivery.reporting.report import report
    from dask_rerank.delivery.show import show
    from dask_rerank.formats.neighbor_lists import NeighborLists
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
    "api.adjacency": ("neighbor_graph",),
    "api.answers": ("Neighbors", "Results"),
    "api.choosing": ("compare", "tune"),
    "api.estimator": ("Reranker",),
    "api.features": ("convert", "extract"),
    "api.index": ("Index",),
    "api.ranking": ("neighbors", "rerank", "run", "write_neighbors"),
    "api.scoring": ("evaluate",),
    "delivery.export": ("export",),
    "delivery.reporting.report": ("report",),
    "delivery.show": ("show",),
    "formats.neighbor_lists": ("NeighborLists",),
    "pipeline.inputs": ("Fused",),
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `dask-rerank --help` waits for neither numba nor Dask.
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
