"""Approximate neighbours with NN-descent inside a partition and a scan of the cells around it."""

import threading
import warnings

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of, spans
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.grouping import group_by
from dask_rerank.kernels.scan import Visits
from dask_rerank.knn.space import Space

# Two builds at once abort the process under numba's fallback threading layer.
_ONE_AT_A_TIME = threading.Lock()


def nearest_by_descent(space: Space, span: slice, k: int, breadth: int, seed: int) -> Lists:
    """Neighbours of the items in ``span``, from lists ``breadth`` times as long as needed."""
    own, vectors = indices_of(span), space.items["features"].read(span)
    candidates = _descend(vectors, space.encoding.metric, breadth * (k + 1), seed)
    # NN-descent only proposes. Our own kernel measures, so that distances compare exactly.
    distinct, starts, visitors = group_by(candidates)
    singles = (span.start + distinct[:, None] + [0, 1]).astype(np.int32)
    lifted, best = space.lift(vectors), Best.empty(len(own), k)
    space.scanner.scan_ranges(lifted, own, best, Visits(singles, starts, visitors))

    probes = space.probes_for(k) or space.cell_count
    for part in spans(len(own), max(1, 2**20 // probes)):
        around = space.cell_visits(space.route(vectors[part], probes))
        for low, high in ((0, span.start), (span.stop, len(space))):
            outside = around._replace(ranges=around.ranges.clip(low, high))
            space.scanner.scan_ranges(lifted[part], own[part], best.select(part), outside)

    found = space.finish(best)
    short = np.flatnonzero(found.positions[:, -1] < 0)
    found.assign(short, space.nearest(vectors[short], own[short], k))
    return found


def _descend(vectors: Array, metric: str, length: int, seed: int) -> Array:
    if len(vectors) <= length:
        return np.tile(np.arange(len(vectors)), (len(vectors), 1))
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"):
        from pynndescent import NNDescent  # takes seconds, and a minute when it first compiles

        graph = NNDescent(
            np.array(vectors),
            metric="manhattan" if metric in ("l1", "l0.5") else "euclidean",
            n_neighbors=length,
            random_state=seed,
            n_jobs=1,
        ).neighbor_graph[0]
    return np.asarray(graph)
