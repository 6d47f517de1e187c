"""Exact sums between queries and items. A pair's sum is the same bits by every route."""

from typing import Any, NamedTuple

import numpy as np

from dask_rerank.arrays import Array, aligned_zeros, ceil_div
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.simd import LANES, lane_sum, load, magnitude, multiply_add, splat
from dask_rerank.kernels.tile import ABSOLUTES, PANEL_ITEMS, SQUARES, TILE_QUERIES, measure_tile

_NEAREST_BYTES = 16 * 1024  # of rows, kept in the L1 cache while queries stream past
_SIEVED_WIDTH = 24  # below it, measuring every pair costs less than sifting them


def is_sieved(term: int, width: int) -> bool:
    return term in (SQUARES, ABSOLUTES) and width >= _SIEVED_WIDTH


class Panels(NamedTuple):
    """Items transposed in groups, so that one load serves a whole group.

    Items that a search sifts are measured one by one, so they are held as ``rows`` instead.
    """

    term: int
    items: int
    values: Array
    rows: Array

    @classmethod
    def pack(cls, term: int, items: Array) -> "Panels":
        items = np.require(items, requirements=["C", "W"])
        if is_sieved(term, items.shape[1]):
            return cls(term, len(items), aligned_zeros(0, items.shape[1], PANEL_ITEMS), items)
        return cls.transposed(term, items)

    @classmethod
    def transposed(cls, term: int, items: Array) -> "Panels":
        values = aligned_zeros(ceil_div(len(items), PANEL_ITEMS), items.shape[1], PANEL_ITEMS)
        _transpose(items, values)
        return cls(term, len(items), values, items[:0].copy())


def measure_all(panels: Panels, queries: Array) -> Array:
    """Queries x items."""
    sums = np.empty((len(queries) + TILE_QUERIES, panels.items + PANEL_ITEMS), np.float32)
    if len(panels.rows):
        _measure_rows(panels.term, panels.rows, queries, sums)
    else:
        _measure_panels(panels.term, panels.values, queries, sums)
    return sums[: len(queries), : panels.items]


def measure_pairs(term: int, items: Array, queries: Array, rows: Array, askers: Array) -> Array:
    """Between each of ``items[rows]`` and its own one of ``queries[askers]``."""
    sums = np.empty(len(rows), np.float32)
    measure = _measure_row_pairs if is_sieved(term, items.shape[1]) else _measure_panel_pairs
    measure(term, items, queries, rows, askers, sums)
    return sums


@inlined
def add_term(term: int, difference: Any, total: Any) -> Any:
    if term == SQUARES:
        return multiply_add(difference, difference, total)
    return total + magnitude(difference)


@inlined
def _sum_of(term: int, item: Array, query: Array) -> float:
    even = odd = splat(0)
    vectors = len(item) // LANES
    for vector in range(0, vectors - 1, 2):
        even = add_term(term, load(item, vector) - load(query, vector), even)
        odd = add_term(term, load(item, vector + 1) - load(query, vector + 1), odd)
    if vectors % 2:
        even = add_term(term, load(item, vectors - 1) - load(query, vectors - 1), even)
    total: float = lane_sum(even + odd)
    for column in range(np.uint64(vectors * LANES), np.uint64(len(item))):
        difference = item[column] - query[column]
        total += difference * difference if term == SQUARES else abs(difference)
    return total


@inlined
def row_sum(term: int, item: Array, query: Array) -> float:
    """Each term gets a loop of its own."""
    return _sum_of(SQUARES, item, query) if term == SQUARES else _sum_of(ABSOLUTES, item, query)


@kernel
def _transpose(items: Array, panels: Array) -> None:
    for panel in range(len(panels)):
        group = items[panel * PANEL_ITEMS : (panel + 1) * PANEL_ITEMS]
        for column in range(items.shape[1]):
            for item in range(len(group)):
                panels[panel, column, item] = group[item, column]


@kernel
def _measure_rows(term: int, rows: Array, queries: Array, found: Array) -> None:
    step = max(1, _NEAREST_BYTES // (4 * rows.shape[1]))
    for first in range(0, len(rows), step):
        for query in range(len(queries)):
            for item in range(first, min(first + step, len(rows))):
                found[query, item] = row_sum(term, rows[item], queries[query])


@kernel
def _measure_panels(term: int, panels: Array, queries: Array, found: Array) -> None:
    chosen = np.empty(TILE_QUERIES, np.int64)
    for first in range(0, len(queries), TILE_QUERIES):
        for slot in range(TILE_QUERIES):
            chosen[slot] = min(first + slot, len(queries) - 1)
        rows = found[first:]
        for panel in range(len(panels)):
            measure_tile(term, panels, panel, queries, chosen, rows, panel * PANEL_ITEMS)


@kernel
def _measure_row_pairs(
    term: int, items: Array, queries: Array, rows: Array, askers: Array, found: Array
) -> None:
    for pair in range(len(rows)):
        found[pair] = row_sum(term, items[rows[pair]], queries[askers[pair]])


@kernel
def _measure_panel_pairs(
    term: int, items: Array, queries: Array, rows: Array, askers: Array, found: Array
) -> None:
    """A panel of the pairs' differences, measured from the origin."""
    width, chosen = items.shape[1], np.zeros(TILE_QUERIES, np.int64)
    panel, origin = np.zeros((1, width, PANEL_ITEMS), np.float32), np.zeros((1, width), np.float32)
    sums = np.empty((TILE_QUERIES, PANEL_ITEMS), np.float32)
    for first in range(0, len(rows), PANEL_ITEMS):
        count = min(PANEL_ITEMS, len(rows) - first)
        for lane in range(count):
            row, asker = rows[first + lane], askers[first + lane]
            for column in range(width):
                panel[0, column, lane] = items[row, column] - queries[asker, column]
        measure_tile(term, panel, 0, origin, chosen, sums, 0)
        for lane in range(count):
            found[first + lane] = sums[0, lane]
