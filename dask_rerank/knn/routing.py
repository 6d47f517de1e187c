"""Finding the cells nearest to a query.

Runs of positions form cells, and likewise cells form groups, groups leaves and leaves branches.
Each level that is needed has ``centres`` and ``ranges``, by which a search finds its way down.
"""

import math
from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, ceil_div, spans
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.candidates import Candidates
from dask_rerank.kernels.grouping import group_by
from dask_rerank.kernels.scan import Visits
from dask_rerank.knn.scanner import Scanner
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.catalog import Catalog

LEVELS = ("cells", "groups", "leaves", "branches")
_HOME_GROUPS = 16
_LISTED_SHARE = 32  # to keep more than one node in so many, listing them all is faster
_BATCH_ENTRIES = 2**20


class Beam(NamedTuple):
    """How many groups of cells a search looks in.

    Anchored, they are those around the group of the query's nearest cell. Where there are
    many clusters, that keeps out other clusters' cells that are near by chance.
    """

    groups: int = 8
    anchored: bool = False

    def widened(self, factor: float) -> "Beam":
        return self._replace(groups=math.ceil(self.groups * max(factor, 1)))


def route(items: Catalog, queries: Array, probes: int, beam: Beam) -> Array:
    """Each query's nearest cells, nearest first, among those of the groups in its beam."""
    cells, *upper = (items.children[name] for name in LEVELS if name in items.children)
    if not upper:
        return _descend([cells], queries, probes)
    if beam.anchored:
        homes = parents_of(upper[0], home_cells(items, queries))
        own, numbers = np.unique(homes, return_inverse=True)
        groups = _descend(upper, upper[0]["centres"].take(own), beam.groups)[numbers]
    else:
        groups = _descend(upper, queries, beam.groups)
    return _nearest(cells, queries, probes, (upper[0], groups))


def home_cells(items: Catalog, vectors: Array) -> Array:
    """The cell in which each of these belongs."""
    return route(items, vectors, 1, Beam(_HOME_GROUPS))[:, 0]


def _descend(levels: list[Catalog], queries: Array, count: int) -> Array:
    """The nearest nodes of the first of these levels, which run from the bottom up."""
    level, *upper = levels
    # Up there a centre blends several clusters, so the beam must be wide.
    within = (upper[0], _descend(upper, queries, 32 + count)) if upper else None
    return _nearest(level, queries, count, within)


def _nearest(
    level: Catalog, queries: Array, count: int, within: tuple[Catalog, Array] | None
) -> Array:
    """``within`` is the level above, and the nodes of it that each query looks in."""
    scanner, total = Scanner(level["centres"]), len(level["centres"])
    found = np.empty((len(queries), min(count, total)), np.int32)
    usual = ceil_div(within[1].shape[1] * total, len(within[0]["centres"])) if within else total
    is_listed = count > 1 and count * _LISTED_SHARE >= usual
    for part in spans(len(queries), 1 + _BATCH_ENTRIES // (usual if is_listed else count)):
        batch, length = queries[part], found.shape[1]
        if within:
            visits = visits_of(within[0], within[1][part])
        else:
            visits = Visits.everything(len(batch), total)
        if is_listed:
            sizes = np.repeat(np.diff(visits.ranges).ravel(), np.diff(visits.starts))
            most = int(np.bincount(visits.queries, sizes).max())
            candidates = Candidates.empty(len(batch), max(most, length))
            scanner.list_ranges(batch, candidates, visits)
            found[part] = candidates.nearest(length)
        else:
            best = Best.empty(len(batch), length)
            scanner.scan_ranges(batch, np.full(len(batch), -1, np.int32), best, visits)
            found[part] = best.sorted().positions
    return found


def parents_of(level: Catalog, members: Array) -> Array:
    """The node of this level whose range holds each member of the level below."""
    ends = CACHE.get((level["ranges"], "ends"), lambda: level["ranges"].read()[:, 1].copy())
    return np.searchsorted(ends, members, side="right")


def visits_of(level: Catalog, nodes: Array, columns: slice = slice(None)) -> Visits:
    distinct, starts, visitors = group_by(nodes, columns)
    return Visits(level["ranges"].take(distinct), starts, visitors)
