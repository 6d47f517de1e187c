"""Exact search among sparse rows: 16 queries are spread out, and each item meets them at once."""

from typing import Any, NamedTuple

import numpy as np

from dask_rerank.arrays import Array, aligned_zeros
from dask_rerank.kernels.best import Best, offer
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.distances import add_term
from dask_rerank.kernels.simd import LANES, lanes_above, load, lowest_bit, splat, store, where_above
from dask_rerank.kernels.tile import ABSOLUTES, SQUARES

_PAST = np.int32(2**31 - 1)  # every column


class Rows(NamedTuple):
    """Compressed rows, whose columns ascend."""

    starts: Array
    columns: Array
    values: Array

    @classmethod
    def of(cls, matrix: Any) -> "Rows":
        fields = zip((matrix.indptr, matrix.indices, matrix.data), ("i8", "i4", "f4"), strict=True)
        return cls(*(np.asarray(field, kind) for field, kind in fields))


def spread_table(width: int) -> Array:
    """Scratch space for `scan_sparse`, which leaves it as it was."""
    return aligned_zeros(width, LANES)


@inlined
def _sums_of(term: int, rows: Rows, row: int, table: Array) -> tuple[Any, Any]:
    """Over the row's own columns: the sum against each query, and each query's against zero."""
    apart = alone = odd_apart = odd_alone = splat(0)
    for entry in range(np.uint64(rows.starts[row]), np.uint64(rows.starts[row + 1])):
        queries = load(table, rows.columns[entry])
        apart, odd_apart = odd_apart, add_term(term, queries - splat(rows.values[entry]), apart)
        alone, odd_alone = odd_alone, add_term(term, queries, alone)
    return apart + odd_apart, alone + odd_alone


@inlined
def _sums(term: int, rows: Rows, row: int, table: Array) -> tuple[Any, Any]:
    if term == SQUARES:
        return _sums_of(SQUARES, rows, row, table)
    return _sums_of(ABSOLUTES, rows, row, table)


@kernel
def scan_sparse(
    term: int, items: Rows, first: int, queries: Rows, own: Array, table: Array, best: Best
) -> None:
    """Offer ``best`` every pair, except each query's ``own``. Items count from ``first``."""
    totals, bounds = np.zeros(LANES, np.float32), np.empty(LANES, np.float32)
    scratch = np.empty(LANES, np.float32)
    for start in range(0, len(own), LANES):
        count, bounds[:] = min(LANES, len(own) - start), -1
        for lane in range(count):
            for entry in range(queries.starts[start + lane], queries.starts[start + lane + 1]):
                table[queries.columns[entry], lane] = queries.values[entry]
            # Summed as an item's share will be, so that nothing is left between copies.
            store(scratch, 0, _sums(term, queries, start + lane, table)[1])
            totals[lane], bounds[lane] = scratch[lane], best.bounds[start + lane]
        for item in range(len(items.starts) - 1):
            apart, covered = _sums(term, items, item, table)
            sums = apart + where_above(load(totals, 0), covered, load(totals, 0) - covered)
            store(scratch, 0, sums)
            lanes = ~lanes_above(sums, load(bounds, 0)) & (1 << count) - 1
            while lanes:
                lane = lowest_bit(lanes)
                lanes &= lanes - 1
                if first + item != own[start + lane]:
                    offer(best, start + lane, scratch[lane], first + item, first + item)
                    bounds[lane] = best.bounds[start + lane]
        for entry in range(queries.starts[start], queries.starts[start + count]):
            store(table, queries.columns[entry], splat(0))


@kernel
def measure_sparse_pairs(
    term: int, items: Rows, queries: Rows, rows: Array, askers: Array, found: Array
) -> None:
    """Between each of ``items[rows]`` and its own one of ``queries[askers]``, by merging them."""
    for pair in range(len(rows)):
        left, left_end = items.starts[rows[pair]], items.starts[rows[pair] + 1]
        right, right_end = queries.starts[askers[pair]], queries.starts[askers[pair] + 1]
        total: Any = 0.0
        while left < left_end or right < right_end:
            ours = items.columns[np.uint64(left)] if left < left_end else _PAST
            theirs = queries.columns[np.uint64(right)] if right < right_end else _PAST
            value = items.values[np.uint64(left)] if ours <= theirs else np.float32(0)
            value -= queries.values[np.uint64(right)] if theirs <= ours else np.float32(0)
            total += value * value if term == SQUARES else abs(value)
            left, right = left + (ours <= theirs), right + (theirs <= ours)
        found[pair] = total
