"""The graph alone, as a SciPy sparse matrix for clustering and embedding."""

from typing import Any, Literal

import numpy as np
from scipy.sparse import csr_array

from dask_rerank.api.index import Index
from dask_rerank.arrays import offsets_of
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.pipeline.build import Recipe
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.session import open_session
from dask_rerank.ranking.methods import method_of
from dask_rerank.ranking.methods.linked import Linked
from dask_rerank.runtime.runner import Job, Progress
from dask_rerank.settings import Resources, Settings, check_choice
from dask_rerank.storage.catalog import Catalog

ValuesName = Literal["distance", "affinity"]


def neighbor_graph(
    data: Any,
    *,
    values: ValuesName = "distance",
    resources: Resources | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> csr_array:
    """The symmetric items x items graph, with rows and columns in the input's order.

    Parameters
    ----------
    data
        Features or a matrix, as for `rerank`, or an `Index` whose method has one of the four
        graphs. After an update, the order is that of `Index.item_ids`.
    values
        ``"distance"`` gives each edge's length, with zeros stored and each row ascending, as
        scikit-learn's ``metric="precomputed"`` wants it. ``"affinity"`` gives the weight that
        ``mr`` would, for ``affinity="precomputed"``.
    resources, progress
        Where to run, and a function that is called with a `Stage` as its tasks finish.
    **settings
        Those of ``geodesic``, such as ``affinity``, ``graph`` and ``graph_k``.

    Examples
    --------
    >>> graph = neighbor_graph([[0], [0], [3]], graph="knn", graph_k=1)
    >>> graph.nnz, graph.toarray().tolist()
    (4, [[0.0, 0.0, 3.0], [0.0, 0.0, 0.0], [3.0, 0.0, 0.0]])
    """
    check_choice("values", values, ValuesName)
    if isinstance(data, Index):
        if settings:
            raise SettingsError(f"an index has its own settings, so leave out {min(settings)}")
        recipe, method = None, method_of(data._catalog)
        plan = Plan().ranking(len(data), method, 1, 1).graph(len(data), method)
    else:
        settings.setdefault("method", "geodesic")
        recipe = Recipe.of(data, Settings(**settings))
        method, plan = recipe.method, recipe.plan()
    if not isinstance(method, Linked) or not method.stored_per_item:
        raise InputError(
            f"the method {method.settings.method} has no such graph here; "
            "geodesic, mr and trusted have, and so has transduction with a graph"
        )
    with open_session(resources, progress) as session:
        plan.reserve(session.runner)
        build = recipe.survey(session) if recipe else None
        job = Job(session.runner, session.temporary(plan.disk_bytes))
        linked = method_of(build.run(job)) if build else method
        assert isinstance(linked, Linked)
        return _matrix(job.within("adjacency"), linked, values)


def _matrix(job: Job, method: Linked, values: ValuesName) -> csr_array:
    count = len(method.space)
    if count == 1:
        return csr_array((1, 1))
    graph = method.graph
    if "log_degrees" in graph.catalog.tables:  # it holds S, from which lengths cannot be had
        graph = method.link(job, Catalog(job.work / "graph"))
    blocks = map(graph.read_block, range(graph.block_count))
    counts, columns, lengths = map(np.concatenate, zip(*blocks, strict=True))
    if values == "affinity":
        entries = np.exp(method.log_weights(method.width(job), lengths))
    else:
        entries = lengths / np.float64(method.affinity.unit)
    rows = method.space.items["rows"].read()
    # scikit-learn refuses 64-bit indices, so use them only where they are needed.
    starts = offsets_of(counts).astype(np.int32 if len(columns) < 2**31 else np.int64)
    return csr_array((entries, rows[columns], starts), (count, count))[np.argsort(rows)]
