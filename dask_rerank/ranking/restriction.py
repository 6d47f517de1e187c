"""Lists that hold only some candidates, and at most one item of each group."""

from dataclasses import dataclass, replace

import numpy as np

from dask_rerank.arrays import Array, Lists, spans
from dask_rerank.kernels.places import places_in
from dask_rerank.ranking.queries import Queries
from dask_rerank.ranking.ranker import Ranker
from dask_rerank.storage.catalog import Catalog

_DEEPER = 4
_LEAST_DEPTH = 1024  # the method's own order counts at least this far down
_BATCH_ENTRIES = 2**19
_UNKNOWN = 1e38  # a distance that given lists lack


@dataclass(frozen=True)
class Restriction:
    """A query may list the items of its *pool*, of which pool 0 is nobody's.

    ``items`` holds each position's pool and group, and ``queries`` those of each row of the
    results. Group 0 is no group. ``members`` lists positions by pool, cut at ``starts``.
    """

    catalog: Catalog

    def rank(self, ranker: Ranker, queries: Queries, rows: Array) -> Lists:
        """A list ends in -1 only if its pool has no more to offer."""
        wanted, found = self.catalog["queries"].take(rows), Lists.empty(len(queries), ranker.top)
        ranges = self.catalog["starts"].take(wanted[:, :1] + np.arange(2))
        sizes, pending, depth = np.diff(ranges)[:, 0], np.flatnonzero(wanted[:, 0]), ranker.top
        while len(pending) and ranker.top:
            depth = min(_DEEPER * depth, queries.candidates)
            for part in spans(len(pending), max(1, _BATCH_ENTRIES // depth)):
                chosen = pending[part]
                ranked = replace(ranker, top=depth).rank(queries.select(chosen))
                found.assign(chosen, self._kept(ranked, wanted[chosen], ranker.top))
            pending = pending[(found.positions[pending, -1] < 0) & (depth < queries.candidates)]
            # Measuring a small pool costs less than ranking ever deeper to find it.
            is_small = (sizes[pending] <= _DEEPER * depth) & (depth >= _LEAST_DEPTH)
            for low, high in np.unique(ranges[pending[is_small]], axis=0).tolist():
                members = self.catalog["members"].read(slice(low, high))
                alike = pending[is_small & np.all(ranges[pending] == [low, high], axis=1)]
                for part in spans(
                    len(alike), max(1, _BATCH_ENTRIES // (ranker.top + len(members)))
                ):
                    chosen = alike[part]
                    rest = _by_distance(queries.select(chosen), members)
                    both = Lists(*map(np.hstack, zip(found.select(chosen), rest, strict=True)))
                    found.assign(chosen, self._kept(both, wanted[chosen], ranker.top))
            pending = pending[~is_small]
        scores = np.where(found.positions >= 0, found.values, np.float32(-np.inf))
        return Lists(found.positions, np.fmin.accumulate(scores, axis=1))

    def _kept(self, ranked: Lists, wanted: Array, top: int) -> Lists:
        positions = ranked.positions
        pools, groups = np.moveaxis(self.catalog["items"].take(positions), 2, 0)
        allowed = (pools == wanted[:, :1]) & ((groups != wanted[:, 1:]) | (groups == 0))
        # An item without a group is one of its own.
        keys = np.where(groups > 0, groups + np.int64(len(self.catalog["items"])), positions)
        keys = np.where(allowed, keys, -1)
        is_first = places_in(keys, keys) == np.arange(keys.shape[1])
        return Lists(np.where(is_first, positions, -1), ranked.values).compacted().first(top)


def _by_distance(queries: Queries, members: Array) -> Lists:
    positions = np.where(members == queries.own[:, None], -1, members)
    distances = np.nan_to_num(queries.distances(positions), nan=_UNKNOWN)
    return Lists(positions, -distances).reordered(np.argsort(distances, axis=1, kind="stable"))
