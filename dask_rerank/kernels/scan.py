"""Exact distances from queries to runs of items, keeping each query's nearest."""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, aligned_zeros, ceil_div
from dask_rerank.kernels.best import Best, offer
from dask_rerank.kernels.compiler import kernel
from dask_rerank.kernels.simd import lowest_bit
from dask_rerank.kernels.tile import PANEL_ITEMS, TILE_QUERIES, measure_tile

_CACHED_BYTES = 256 * 1024  # of panels, kept in the L2 cache while queries stream past


class Panels(NamedTuple):
    """Consecutive items, transposed in groups so that one load serves a whole group."""

    values: Array
    ties: Array
    first: int

    @classmethod
    def pack(cls, items: Array, first: int = 0, ties: Array | None = None) -> "Panels":
        count, width = items.shape
        values = aligned_zeros(ceil_div(count, PANEL_ITEMS), width, PANEL_ITEMS)
        _transpose(np.require(items, requirements=["C", "W"]), values)
        if ties is None:
            ties = np.arange(first, first + count, dtype=np.int32)
        return cls(values, ties, first)


class Visits(NamedTuple):
    """Run r of items, ``ranges[r]``, meets ``queries[starts[r]:starts[r + 1]]``."""

    ranges: Array
    starts: Array
    queries: Array

    @classmethod
    def everything(cls, queries: int) -> "Visits":
        whole = np.array([[0, np.iinfo(np.int32).max]], np.int32)
        return cls(whole, np.array([0, queries]), np.arange(queries, dtype=np.int32))


def sort_by_target(targets: Array) -> tuple[Array, Array, Array]:
    """Invert a table of each query's targets: distinct targets, starts, and their queries."""
    numbered = targets.astype(np.int64) << 32 | np.arange(len(targets))[:, None]
    pairs = np.sort(numbered[targets >= 0])
    ordered = pairs >> 32
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    return ordered[starts], np.append(starts, len(pairs)), pairs.astype(np.int32)


@kernel
def _transpose(items: Array, panels: Array) -> None:
    for panel in range(len(panels)):
        group = items[panel * PANEL_ITEMS : (panel + 1) * PANEL_ITEMS]
        for column in range(items.shape[1]):
            for item in range(len(group)):
                panels[panel, column, item] = group[item, column]


@kernel
def scan(term: int, panels: Panels, queries: Array, own: Array, visits: Visits, best: Best) -> None:
    """Offer ``best`` every visited pair, except each query's ``own`` position."""
    values, ties, first = panels
    chosen = np.empty(TILE_QUERIES, np.int64)
    hits = np.empty(TILE_QUERIES, np.int64)
    sums = np.empty((TILE_QUERIES, PANEL_ITEMS), np.float32)
    stride = max(1, _CACHED_BYTES // (4 * PANEL_ITEMS * values.shape[1]))
    for run in range(len(visits.ranges)):
        low = max(visits.ranges[run, 0] - first, 0)
        high = min(visits.ranges[run, 1] - first, len(ties))
        end_panel = (high + PANEL_ITEMS - 1) // PANEL_ITEMS
        end_visit = visits.starts[run + 1]
        for first_panel in range(low // PANEL_ITEMS, end_panel, stride):
            for visit in range(visits.starts[run], end_visit, TILE_QUERIES):
                count = min(TILE_QUERIES, end_visit - visit)
                for slot in range(TILE_QUERIES):
                    chosen[slot] = visits.queries[visit + min(slot, count - 1)]
                for panel in range(first_panel, min(first_panel + stride, end_panel)):
                    if not measure_tile(
                        term, values, panel, queries, chosen, best.bounds, sums, hits
                    ):
                        continue
                    base = panel * PANEL_ITEMS
                    inside = (1 << min(high - base, PANEL_ITEMS)) - (1 << max(low - base, 0))
                    for slot in range(count):
                        query, bits = chosen[slot], hits[slot] & inside
                        while bits:
                            lane = lowest_bit(bits)
                            bits &= bits - 1
                            item = base + lane
                            if first + item != own[query]:
                                offer(best, query, sums[slot, lane], ties[item], first + item)


def measure_all(term: int, panels: Panels, queries: Array) -> Array:
    """The sums between every query and every item."""
    sums = np.empty((len(queries), len(panels.values) * PANEL_ITEMS), np.float32)
    _measure_all(term, panels.values, queries, np.zeros(len(queries), np.float32), sums)
    return sums[:, : len(panels.ties)]


@kernel
def _measure_all(term: int, panels: Array, queries: Array, bounds: Array, found: Array) -> None:
    chosen, hits = np.empty(TILE_QUERIES, np.int64), np.empty(TILE_QUERIES, np.int64)
    sums = np.empty((TILE_QUERIES, PANEL_ITEMS), np.float32)
    for first in range(0, len(queries), TILE_QUERIES):
        for slot in range(TILE_QUERIES):
            chosen[slot] = min(first + slot, len(queries) - 1)
        for panel in range(len(panels)):
            measure_tile(term, panels, panel, queries, chosen, bounds, sums, hits)
            for slot in range(TILE_QUERIES):
                for lane in range(PANEL_ITEMS):
                    found[chosen[slot], panel * PANEL_ITEMS + lane] = sums[slot, lane]
