"""Exact distances from queries to runs of items, keeping each query's nearest."""

from typing import Any, NamedTuple

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.best import Best, offer
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.distances import Panels, row_sum
from dask_rerank.kernels.sieve import Sieve, encode_query, limit_on_grid, sift_tile
from dask_rerank.kernels.simd import LANES, at_most, lowest_bit, prefetch
from dask_rerank.kernels.tile import PANEL_ITEMS, TILE_QUERIES, measure_tile

_CACHED_BYTES = 256 * 1024  # of panels, kept in the L2 cache while queries stream past
_BLOCK_ITEMS = 256  # whose sums wait in the L1 cache
_WORD_ITEMS = 64


class Outlines(NamedTuple):
    """Shorter vectors, whose distances exceed those of the whole ones by at most ``error``."""

    values: Array
    error: float


class Searchable(NamedTuple):
    """Consecutive items from position ``first`` on."""

    panels: Panels
    sieve: Sieve
    ties: Array
    first: int

    @classmethod
    def pack(
        cls,
        term: int,
        items: Array,
        first: int = 0,
        ties: Array | None = None,
        outlines: Outlines | None = None,
    ) -> "Searchable":
        if ties is None:
            ties = np.arange(first, first + len(items), dtype=np.int32)
        panels = Panels.pack(term, items)
        return cls(panels, Sieve.of(term, *outlines or (panels.rows, 0.0)), ties, first)


class Visits(NamedTuple):
    """Run r of items, ``ranges[r]``, meets ``queries[starts[r]:starts[r + 1]]``."""

    ranges: Array
    starts: Array
    queries: Array

    @classmethod
    def everything(cls, queries: int, items: int = 2**31 - 1) -> "Visits":
        whole = np.array([[0, items]], np.int32)
        return cls(whole, np.array([0, queries]), np.arange(queries, dtype=np.int32))


class _Queries(NamedTuple):
    vectors: Array
    outlines: Array
    own: Array


class _Tile(NamedTuple):
    """Scratch space for the queries that meet the panels together."""

    chosen: Array
    codes: Array
    norms: Array
    moved: Array
    limits: Array
    sums: Array  # on the grid, or the bits of floats, which compare alike


def scan(
    items: Searchable,
    queries: Array,
    own: Array,
    visits: Visits,
    best: Best,
    outlines: Array | None = None,
) -> None:
    """Offer ``best`` every visited pair, except each query's ``own`` position.

    If the items were packed with outlines, the queries need theirs.
    """
    _scan(items, _Queries(queries, queries if outlines is None else outlines, own), visits, best)


@kernel
def _scan(items: Searchable, queries: _Queries, visits: Visits, best: Best) -> None:
    sieved, width = len(items.panels.rows) > 0, queries.outlines.shape[1]
    tile = _Tile(
        np.empty(TILE_QUERIES, np.int64),
        np.zeros((TILE_QUERIES, width + width % 2), np.int16),
        np.empty(TILE_QUERIES, np.int64),
        np.empty(TILE_QUERIES, np.float64),
        np.empty(TILE_QUERIES, np.int32),
        np.empty((TILE_QUERIES, _BLOCK_ITEMS), np.int32),
    )
    stride = _BLOCK_ITEMS * max(1, _CACHED_BYTES // ((2 if sieved else 4) * _BLOCK_ITEMS * width))
    for run in range(len(visits.ranges)):
        low = max(visits.ranges[run, 0] - items.first, 0)
        high = min(visits.ranges[run, 1] - items.first, len(items.ties))
        end_visit = visits.starts[run + 1]
        for start in range(low - low % PANEL_ITEMS, high, stride):
            stop = min(start + stride, high)
            for visit in range(visits.starts[run], end_visit, TILE_QUERIES):
                count = min(TILE_QUERIES, end_visit - visit)
                _prepare(items, queries, visits.queries[visit:end_visit], tile, best)
                for block in range(start, stop, _BLOCK_ITEMS):
                    end = min(block + _BLOCK_ITEMS, stop)
                    _sum_block(items, queries.vectors, block, end, tile)
                    for slot in range(count):
                        _collect(items, queries, block, (low, end), tile, slot, best)


@inlined
def _prepare(items: Searchable, queries: _Queries, waiting: Array, tile: _Tile, best: Best) -> None:
    """Take the next queries into the tile, and fetch those that follow them."""
    width = queries.outlines.shape[1]
    for slot in range(TILE_QUERIES):
        tile.chosen[slot] = query = waiting[min(slot, len(waiting) - 1)]
        if slot + TILE_QUERIES < len(waiting):
            first = waiting[slot + TILE_QUERIES] * width
            for entry in range(first, first + min(width, 8 * LANES), LANES):
                prefetch(queries.outlines, entry)
        if slot < len(waiting):
            if len(items.panels.rows):
                encoded = encode_query(items.sieve, queries.outlines[query], tile.codes[slot])
                tile.norms[slot], tile.moved[slot] = encoded
            _set_limit(items, tile, slot, best.bounds[query])


@inlined
def _set_limit(items: Searchable, tile: _Tile, slot: int, bound: float) -> None:
    if len(items.panels.rows):
        tile.limits[slot] = limit_on_grid(items.sieve, bound, tile.norms[slot], tile.moved[slot])
    else:
        tile.limits[slot] = np.float32(bound).view(np.int32)


@inlined
def _sum_block(items: Searchable, queries: Array, block: int, end: int, tile: _Tile) -> None:
    (term, _, values, rows), sieve = items.panels, items.sieve
    for first in range(block, end, PANEL_ITEMS):
        panel, column = first // PANEL_ITEMS, first - block
        if len(rows):
            sift_tile(term, sieve.codes, sieve.norms, panel, tile.codes, tile.sums, column)
        else:
            measure_tile(term, values, panel, queries, tile.chosen, tile.sums, column)


@inlined
def _collect(
    items: Searchable,
    queries: _Queries,
    block: int,
    wanted: tuple[int, int],
    tile: _Tile,
    slot: int,
    best: Best,
) -> None:
    """Offer one query the block's ``wanted`` items whose sums are within its limit."""
    query, sums, (term, _, _, rows) = tile.chosen[slot], tile.sums[slot], items.panels
    vector, own = queries.vectors[query], queries.own[query] - items.first
    for first in range(block, wanted[1], _WORD_ITEMS):
        bits = at_most(sums, first - block, tile.limits[slot])
        if not bits:
            continue
        bits &= -1 << max(wanted[0] - first, 0)
        bits &= (2 << min(wanted[1] - first - 1, _WORD_ITEMS - 1)) - 1
        while bits:
            item = first + lowest_bit(bits)
            bits &= bits - 1
            if item == own:
                continue
            if len(rows):
                value: Any = row_sum(term, rows[np.uint64(item)], vector)
            else:
                value = np.int32(sums[np.uint64(item - block)]).view(np.float32)
            if offer(best, query, value, items.ties[np.uint64(item)], items.first + item):
                _set_limit(items, tile, slot, best.bounds[query])
                bits &= at_most(sums, first - block, tile.limits[slot])
