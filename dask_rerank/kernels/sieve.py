"""Ruling out far items in 16-bit integers, at two to four times the speed of float32.

Items and queries are rounded to one grid. Their distance on it is exact, and differs from the
true one by a known slack at most, so the sieve never drops an item that belongs in a list.
Squares are summed as x.x - 2 x.y + y.y, and absolute differences as x + y - 2 min(x, y).
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dask_rerank.arrays import Array, aligned_zeros, ceil_div
from dask_rerank.kernels.compiler import inlined, kernel, reassociated
from dask_rerank.kernels.simd import broadcast, data_of, typed_intrinsic
from dask_rerank.kernels.tile import (
    ABSOLUTES,
    PANEL_ITEMS,
    SQUARES,
    TILE_QUERIES,
    store_sums,
    width_of,
)

# Radii in steps of the grid. The square of their sum fits 32 bits.
_ITEM_RADIUS, _QUERY_RADIUS = 8192, 32000
_SMALLEST_RADIUS = 1e-12  # so that the square of a step is a normal float32
ROUNDING = 1e-3  # more than a float32 sum of the widest vector can be off
_WORD, _INT = ir.IntType(32), ir.IntType(64)
_PANEL = ir.VectorType(_WORD, PANEL_ITEMS)
_HALVES = ir.VectorType(ir.IntType(16), 2 * PANEL_ITEMS)


class Sieve(NamedTuple):
    """``codes`` holds panels of the rounded items, two dimensions to a word.

    For squares they are multiplied by -2. ``norms`` holds each item's own share of the sum.
    """

    term: int
    codes: Array
    norms: Array
    centre: Array
    steps: float  # of the grid, in one unit of distance
    slack: float  # in steps

    @classmethod
    def of(cls, term: int, items: Array, error: float = 0.0) -> "Sieve":
        """``error`` is how far a distance among these numbers may exceed the true one."""
        panels, width = ceil_div(len(items), PANEL_ITEMS), items.shape[1]
        codes = aligned_zeros(panels, ceil_div(width, 2), PANEL_ITEMS).view(np.int32)
        norms, centre = np.zeros((panels, PANEL_ITEMS), np.int32), np.zeros(width, np.float32)
        steps = _encode(term, items, codes, norms, centre) if panels else 1.0
        slack = 1.01 * (width**0.5 if term == SQUARES else width) + 1 + error * steps
        return cls(term, codes, norms, centre, steps, slack)


@reassociated
def _squared_offset(vector: Array, centre: Array) -> float:
    total = np.float32(0)
    for column in range(len(centre)):
        offset = vector[column] - centre[column]
        total += offset * offset
    return float(total)


@reassociated
def _largest_offset(vector: Array, centre: Array) -> float:
    bits = np.int32(0)  # the maximum of floats would not vectorise
    for column in range(len(centre)):
        bits = max(bits, np.float32(abs(vector[column] - centre[column])).view(np.int32))
    return float(np.int32(bits).view(np.float32))


@reassociated
def _round_into(term: int, code: Array, vector: Array, centre: Array, steps: np.float32) -> int:
    """Returns the code's own share of a sum. Clipping brings it no farther from any item."""
    squares = plain = np.int32(0)
    edge = np.float32(_QUERY_RADIUS if term == SQUARES else _ITEM_RADIUS + 1)
    for column in range(len(centre)):
        scaled = (vector[column] - centre[column]) * steps
        code[column] = rounded = np.int32(np.rint(min(max(scaled, -edge), edge)))
        squares, plain = np.int32(squares + rounded * rounded), np.int32(plain + rounded)
    return int(squares if term == SQUARES else plain)


@kernel
def _encode(term: int, items: Array, codes: Array, norms: Array, centre: Array) -> float:
    step = 1 + len(items) // 64
    for item in range(0, len(items), step):
        for column in range(len(centre)):
            centre[column] += items[item, column] / np.float32((len(items) - 1) // step + 1)
    radius = _SMALLEST_RADIUS
    for item in range(len(items)):
        if term == SQUARES:
            radius = max(radius, np.sqrt(_squared_offset(items[item], centre)))
        else:
            radius = max(radius, _largest_offset(items[item], centre))
    steps, code = np.float32(_ITEM_RADIUS / radius), np.zeros(2 * codes.shape[1], np.int16)
    words, factor = code.view(np.int32), np.int16(-2 if term == SQUARES else 1)
    for item in range(len(items)):
        panel, lane = divmod(item, PANEL_ITEMS)
        norms[panel, lane] = _round_into(term, code, items[item], centre, steps)
        for column in range(len(code)):
            code[column] *= factor
        for word in range(len(words)):
            codes[panel, word, lane] = words[word]
    return float(steps)


@inlined
def encode_query(sieve: Sieve, query: Array, code: Array) -> tuple[int, float]:
    """Returns the code's own share of a sum, and the square of how far it was moved to fit."""
    steps, moved = sieve.steps, 0.0
    squared = _squared_offset(query, sieve.centre) if sieve.term == SQUARES else 0.0
    if squared * steps * steps > _QUERY_RADIUS**2:
        # Moving it onto a ball that holds the items takes at least this off each squared distance.
        moved = max(np.sqrt(squared) * steps * (1 - ROUNDING) - _QUERY_RADIUS, 0.0)
        steps = _QUERY_RADIUS / np.sqrt(squared)
    return _round_into(sieve.term, code, query, sieve.centre, np.float32(steps)), moved * moved


@inlined
def limit_on_grid(sieve: Sieve, bound: float, norm: int, moved: float) -> int:
    """The largest sum in `sift_tile` of an item whose true sum is within ``bound``."""
    reach = bound * (1 + ROUNDING) * sieve.steps
    if sieve.term == SQUARES:
        reach = (np.sqrt(max(reach * sieve.steps - moved, 0.0)) + sieve.slack) ** 2
    else:
        reach += sieve.slack
    return int(min(reach - norm, 2.0**31 - 1))


def _pair_products(builder: Any, left: Any, right: Any) -> Any:
    """Each word's two 16-bit products, added. LLVM knows the pattern as one instruction."""
    wide = ir.VectorType(_WORD, 2 * PANEL_ITEMS)
    product = builder.mul(builder.sext(left, wide), builder.sext(right, wide))
    lanes = (ir.Constant(_PANEL, list(range(first, 2 * PANEL_ITEMS, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(product, product, chosen) for chosen in lanes))


@typed_intrinsic
def sift_tile(
    _typing: Any,
    term: Any,
    codes: Any,
    norms: Any,
    panel: Any,
    queries: Any,
    sums: Any,
    column: Any,
) -> Any:
    """Like `measure_tile`, on the grid. The sums lack the queries' own shares."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def read(number: int, index: Any, kind: Any) -> Any:
            data = data_of(context, builder, signature.args[number], args[number])
            address = builder.gep(builder.bitcast(data, kind.as_pointer()), [index])
            return builder.load(address, align=4)

        words = width_of(context, builder, signature.args[1], args[1])
        # Made from the term, because LLVM would turn a product with a constant into slower shifts.
        factor = builder.trunc(builder.sub(args[0], _INT(ABSOLUTES + 2)), _HALVES.element)
        is_squares = builder.icmp_signed("==", args[0], _INT(SQUARES))
        with builder.if_else(is_squares) as branches:
            for branch, kind in zip(branches, (SQUARES, ABSOLUTES), strict=True):
                with branch:
                    first = read(2, args[3], _PANEL)
                    totals = [
                        cgutils.alloca_once_value(builder, first) for _ in range(TILE_QUERIES)
                    ]
                    with cgutils.for_range(builder, words) as loop:
                        index = builder.add(builder.mul(args[3], words), loop.index)
                        items = read(1, index, _HALVES)
                        for q, total in enumerate(totals):
                            index = builder.add(builder.mul(_INT(q), words), loop.index)
                            query = broadcast(builder, read(4, index, _WORD), PANEL_ITEMS)
                            pair = items, builder.bitcast(query, _HALVES)
                            if kind == ABSOLUTES:
                                lower = builder.select(builder.icmp_signed("<", *pair), *pair)
                                pair = lower, broadcast(builder, factor, 2 * PANEL_ITEMS)
                            grown = builder.add(builder.load(total), _pair_products(builder, *pair))
                            builder.store(grown, total)
                    store_sums(context, builder, signature.args[5], args[5], args[6], totals)

    integer = types.int64
    return types.none(integer, codes, norms, integer, queries, sums, integer), emit
