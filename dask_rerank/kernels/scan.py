"""Exact distances from queries to runs of items, keeping each query's nearest."""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, aligned_zeros, ceil_div
from dask_rerank.kernels.best import Best, offer
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.sieve import Sieve, encode_query, limit_on_grid, sift_tile
from dask_rerank.kernels.simd import LANES, lane_sum, load, lowest_bit, multiply_add, splat
from dask_rerank.kernels.tile import PANEL_ITEMS, SQUARES, TILE_QUERIES, measure_tile

_CACHED_BYTES = 256 * 1024  # of panels, kept in the L2 cache while queries stream past
_NEAREST_BYTES = 16 * 1024  # of rows, kept in the L1 cache likewise
_SIEVED_WIDTH = 24  # below it, measuring every pair costs less than sifting them


class Panels(NamedTuple):
    """Consecutive items, transposed in groups so that one load serves a whole group.

    Wide items that are measured by squares are held as ``rows`` with a ``sieve`` instead.
    """

    term: int
    values: Array
    ties: Array
    first: int
    rows: Array
    sieve: Sieve

    @classmethod
    def pack(cls, term: int, items: Array, first: int = 0, ties: Array | None = None) -> "Panels":
        items = np.require(items, requirements=["C", "W"])
        if ties is None:
            ties = np.arange(first, first + len(items), dtype=np.int32)
        sieved = term == SQUARES and items.shape[1] >= _SIEVED_WIDTH
        rows, others = (items, items[:0]) if sieved else (items[:0].copy(), items)
        values = aligned_zeros(ceil_div(len(others), PANEL_ITEMS), items.shape[1], PANEL_ITEMS)
        _transpose(others, values)
        return cls(term, values, ties, first, rows, Sieve.of(rows))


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


class _Tile(NamedTuple):
    """Scratch space for the queries that meet the panels together."""

    chosen: Array
    hits: Array
    sums: Array
    codes: Array
    norms: Array
    moved: Array
    limits: Array
    grid_sums: Array


@kernel
def scan(panels: Panels, queries: Array, own: Array, visits: Visits, best: Best) -> None:
    """Offer ``best`` every visited pair, except each query's ``own`` position."""
    sieved, width = len(panels.rows) > 0, queries.shape[1]
    tile = _Tile(
        np.empty(TILE_QUERIES, np.int64),
        np.empty(TILE_QUERIES, np.int64),
        np.empty((TILE_QUERIES, PANEL_ITEMS), np.float32),
        np.zeros((TILE_QUERIES, width + width % 2), np.int16),
        np.empty(TILE_QUERIES, np.int64),
        np.empty(TILE_QUERIES, np.float64),
        np.empty(TILE_QUERIES, np.int32),
        np.empty((TILE_QUERIES, PANEL_ITEMS), np.int32),
    )
    stride = PANEL_ITEMS * max(8, _CACHED_BYTES // ((2 if sieved else 4) * PANEL_ITEMS * width))
    for run in range(len(visits.ranges)):
        low = max(visits.ranges[run, 0] - panels.first, 0)
        high = min(visits.ranges[run, 1] - panels.first, len(panels.ties))
        end_visit = visits.starts[run + 1]
        for start in range(low - low % PANEL_ITEMS, high, stride):
            items = max(start, low), min(start + stride, high)
            for visit in range(visits.starts[run], end_visit, TILE_QUERIES):
                count = min(TILE_QUERIES, end_visit - visit)
                for slot in range(TILE_QUERIES):
                    tile.chosen[slot] = visits.queries[visit + min(slot, count - 1)]
                if sieved:
                    _sift(panels, items, queries, own, tile, count, best)
                else:
                    _measure(panels, items, queries, own, tile, count, best)


@inlined
def _lanes_within(items: tuple[int, int], base: int) -> int:
    return (1 << min(items[1] - base, PANEL_ITEMS)) - (1 << max(items[0] - base, 0))


@inlined
def _measure(
    panels: Panels,
    items: tuple[int, int],
    queries: Array,
    own: Array,
    tile: _Tile,
    count: int,
    best: Best,
) -> None:
    (chosen, hits, sums), (term, values) = tile[:3], panels[:2]
    for panel in range(items[0] // PANEL_ITEMS, (items[1] + PANEL_ITEMS - 1) // PANEL_ITEMS):
        if not measure_tile(term, values, panel, queries, chosen, best.bounds, sums, hits):
            continue
        for slot in range(count):
            query, bits = chosen[slot], hits[slot] & _lanes_within(items, panel * PANEL_ITEMS)
            while bits:
                lane = lowest_bit(bits)
                bits &= bits - 1
                item = panel * PANEL_ITEMS + lane
                if panels.first + item != own[query]:
                    offer(best, query, sums[slot, lane], panels.ties[item], panels.first + item)


@inlined
def _sift(
    panels: Panels,
    items: tuple[int, int],
    queries: Array,
    own: Array,
    tile: _Tile,
    count: int,
    best: Best,
) -> None:
    sieve, (chosen, hits, _, codes, norms, moved, limits, sums) = panels.sieve, tile
    limits[count:] = np.iinfo(np.int32).min
    for slot in range(count):
        norms[slot], moved[slot] = encode_query(sieve, queries[chosen[slot]], codes[slot])
        limits[slot] = limit_on_grid(sieve, best.bounds[chosen[slot]], norms[slot], moved[slot])
    for panel in range(items[0] // PANEL_ITEMS, (items[1] + PANEL_ITEMS - 1) // PANEL_ITEMS):
        if not sift_tile(sieve.codes, sieve.norms, panel, codes, limits, sums, hits):
            continue
        for slot in range(count):
            query, bits = chosen[slot], hits[slot] & _lanes_within(items, panel * PANEL_ITEMS)
            while bits:
                lane = lowest_bit(bits)
                bits &= bits - 1
                item = panel * PANEL_ITEMS + lane
                if sums[slot, lane] <= limits[slot] and panels.first + item != own[query]:
                    exact = _squared_distance(panels.rows[item], queries[query])
                    offer(best, query, exact, panels.ties[item], panels.first + item)
                    limits[slot] = limit_on_grid(
                        sieve, best.bounds[query], norms[slot], moved[slot]
                    )


@inlined
def _squared_distance(item: Array, query: Array) -> float:
    even = odd = splat(0)
    vectors = len(item) // LANES
    for vector in range(0, vectors - 1, 2):
        first = load(item, vector) - load(query, vector)
        second = load(item, vector + 1) - load(query, vector + 1)
        even, odd = multiply_add(first, first, even), multiply_add(second, second, odd)
    if vectors % 2:
        last = load(item, vectors - 1) - load(query, vectors - 1)
        even = multiply_add(last, last, even)
    total: float = lane_sum(even + odd)
    for column in range(vectors * LANES, len(item)):
        total += (item[column] - query[column]) * (item[column] - query[column])
    return total


def measure_all(panels: Panels, queries: Array) -> Array:
    """The sums between every query and every item: the same bits as `scan` finds."""
    sums = np.empty((len(queries), len(panels.ties) + PANEL_ITEMS), np.float32)
    if len(panels.rows):
        _measure_rows(panels.rows, queries, sums)
    else:
        _measure_all(panels.term, panels.values, queries, np.zeros(len(queries), np.float32), sums)
    return sums[:, : len(panels.ties)]


@kernel
def _measure_rows(rows: Array, queries: Array, found: Array) -> None:
    step = max(1, _NEAREST_BYTES // (4 * rows.shape[1]))
    for first in range(0, len(rows), step):
        for query in range(len(queries)):
            for item in range(first, min(first + step, len(rows))):
                found[query, item] = _squared_distance(rows[item], queries[query])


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
