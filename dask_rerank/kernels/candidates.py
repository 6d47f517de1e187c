"""Listing every visited item for each query, for searches that keep a large share of them."""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import kernel
from dask_rerank.kernels.distances import Panels
from dask_rerank.kernels.scan import Visits
from dask_rerank.kernels.tile import PANEL_ITEMS, TILE_QUERIES, measure_tile

_UNFILLED = np.iinfo(np.int64).max  # its low half reads as position -1


class Candidates(NamedTuple):
    """Each query holds ``counts`` keys. A key is a sum's bits above a position."""

    keys: Array
    counts: Array

    @classmethod
    def empty(cls, queries: int, most: int) -> "Candidates":
        return cls(np.full((queries, most), _UNFILLED), np.zeros(queries, np.int64))

    def add(self, panels: Panels, first: int, queries: Array, visits: Visits) -> None:
        """``panels`` hold the items from position ``first`` on, transposed."""
        _add(panels, first, queries, visits, self)

    def nearest(self, count: int) -> Array:
        """Positions, nearest first and padded with -1."""
        self.keys.partition(count - 1, axis=1)
        return np.sort(self.keys[:, :count], axis=1).astype(np.int32)


@kernel
def _add(panels: Panels, first: int, queries: Array, visits: Visits, found: Candidates) -> None:
    chosen, sums = np.empty(TILE_QUERIES, np.int64), np.empty((TILE_QUERIES, PANEL_ITEMS), np.int32)
    (term, items, values, _), (keys, counts) = panels, found
    for run in range(len(visits.ranges)):
        low, high = max(visits.ranges[run, 0] - first, 0), min(visits.ranges[run, 1] - first, items)
        end_visit = visits.starts[run + 1]
        for visit in range(visits.starts[run], end_visit, TILE_QUERIES):
            for slot in range(TILE_QUERIES):
                chosen[slot] = visits.queries[min(visit + slot, end_visit - 1)]
            for start in range(low - low % PANEL_ITEMS, high, PANEL_ITEMS):
                measure_tile(term, values, start // PANEL_ITEMS, queries, chosen, sums, 0)
                skipped = max(low - start, 0)
                length = min(high - start, PANEL_ITEMS) - skipped
                for slot in range(np.uint64(min(TILE_QUERIES, end_visit - visit))):
                    query = np.uint64(chosen[slot])
                    at, position = np.uint64(counts[query]), first + start + skipped
                    for lane in range(np.uint64(length)):
                        bits = np.int64(sums[slot, np.uint64(skipped) + lane])
                        keys[query, at + lane] = bits << 32 | position + np.int64(lane)
                    counts[query] += length
