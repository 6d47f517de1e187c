"""The kind of `Space` that searches some stored items."""

from dask_rerank.knn.given import GivenSpace
from dask_rerank.knn.space import Space
from dask_rerank.storage.catalog import Catalog


def space_of(items: Catalog) -> Space:
    encoding = items.facts.get("encoding", {})
    if encoding.get("sparse"):
        from dask_rerank.knn.sparse import SparseSpace  # other jobs are spared SciPy's import

        return SparseSpace(items)
    return GivenSpace(items) if encoding.get("metric") == "neighbors" else Space(items)
