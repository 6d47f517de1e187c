"""Ruling out far items by 16-bit integer products, which run twice as fast as a float32 GEMM.

Items and queries are rounded to one grid. Their distance on it is exact, and differs from the
true one by a known slack at most, so the sieve never drops an item that belongs in a list.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dask_rerank.arrays import Array, aligned_zeros, ceil_div
from dask_rerank.kernels.compiler import inlined, kernel, reassociated
from dask_rerank.kernels.simd import as_bits, broadcast, data_of, typed_intrinsic
from dask_rerank.kernels.tile import PANEL_ITEMS, TILE_QUERIES

# Radii in steps of the grid. The square of their sum fits 32 bits.
_ITEM_RADIUS, _QUERY_RADIUS = 8192, 32000
_SMALLEST_RADIUS = 1e-12  # so that the square of a step is a normal float32
_ROUNDING = 1e-3  # more than a float32 sum of the widest vector can be off
_WORD, _INT = ir.IntType(32), ir.IntType(64)
_PANEL = ir.VectorType(_WORD, PANEL_ITEMS)


class Sieve(NamedTuple):
    """``codes`` holds panels of -2 times the rounded items, two dimensions to a word."""

    codes: Array
    norms: Array
    centre: Array
    steps: float  # of the grid, in one unit of distance

    @classmethod
    def of(cls, items: Array) -> "Sieve":
        panels, width = ceil_div(len(items), PANEL_ITEMS), items.shape[1]
        codes = aligned_zeros(panels, ceil_div(width, 2), PANEL_ITEMS).view(np.int32)
        norms, centre = np.zeros((panels, PANEL_ITEMS), np.int32), np.zeros(width, np.float32)
        return cls(codes, norms, centre, _encode(items, codes, norms, centre) if panels else 1.0)


@reassociated
def _squared_offset(vector: Array, centre: Array) -> float:
    total = np.float32(0)
    for column in range(len(centre)):
        offset = vector[column] - centre[column]
        total += offset * offset
    return float(total)


@reassociated
def _round_into(code: Array, vector: Array, centre: Array, steps: np.float32) -> int:
    norm = np.int32(0)
    for column in range(len(centre)):
        code[column] = np.int32(np.rint((vector[column] - centre[column]) * steps))
        norm = np.int32(norm + np.int32(code[column]) * np.int32(code[column]))
    return int(norm)


@kernel
def _encode(items: Array, codes: Array, norms: Array, centre: Array) -> float:
    step = 1 + len(items) // 64
    for item in range(0, len(items), step):
        for column in range(len(centre)):
            centre[column] += items[item, column] / np.float32((len(items) - 1) // step + 1)
    largest = _SMALLEST_RADIUS**2
    for item in range(len(items)):
        largest = max(largest, _squared_offset(items[item], centre))
    steps, code = (
        np.float32(_ITEM_RADIUS / np.sqrt(largest)),
        np.zeros(2 * codes.shape[1], np.int16),
    )
    words = code.view(np.int32)
    for item in range(len(items)):
        panel, lane = divmod(item, PANEL_ITEMS)
        norms[panel, lane] = _round_into(code, items[item], centre, steps)
        for column in range(len(code)):
            code[column] *= -2
        for word in range(len(words)):
            codes[panel, word, lane] = words[word]
    return float(steps)


@inlined
def encode_query(sieve: Sieve, query: Array, code: Array) -> tuple[int, float]:
    """Returns the code's squared norm, and the square of how far it was moved to fit."""
    distance = np.sqrt(_squared_offset(query, sieve.centre)) * sieve.steps
    steps = np.float32(sieve.steps * _QUERY_RADIUS / max(distance, _QUERY_RADIUS))
    # Moving it onto a ball that holds the items takes at least this off each squared distance.
    moved = max(distance * (1 - _ROUNDING) - _QUERY_RADIUS, 0.0)
    return _round_into(code, query, sieve.centre, steps), moved * moved


@inlined
def limit_on_grid(sieve: Sieve, bound: float, norm: int, moved: float) -> int:
    """The largest sum in `sift_tile` of an item whose squared distance is within ``bound``."""
    room = bound * (1 + _ROUNDING) * sieve.steps**2 - moved
    reach = np.sqrt(max(room, 0.0)) + np.sqrt(len(sieve.centre)) + 1
    return int(min(reach * reach, 2.0**31 - 1)) - norm


def _pair_products(builder: Any, left: Any, right: Any) -> Any:
    """Each word's two 16-bit products, added. LLVM knows the pattern as one instruction."""
    halves, wide = (ir.VectorType(kind, 2 * PANEL_ITEMS) for kind in (ir.IntType(16), _WORD))
    product = builder.mul(*(builder.sext(builder.bitcast(v, halves), wide) for v in (left, right)))
    lanes = (ir.Constant(_PANEL, list(range(first, 2 * PANEL_ITEMS, 2))) for first in (0, 1))
    return builder.add(*(builder.shuffle_vector(product, product, chosen) for chosen in lanes))


@typed_intrinsic
def sift_tile(
    _typing: Any,
    codes: Any,
    norms: Any,
    panel: Any,
    queries: Any,
    limits: Any,
    sums: Any,
    hits: Any,
) -> Any:
    """Like `measure_tile`, on the grid. The sums lack the queries' squared norms."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def at(number: int, index: Any, kind: Any) -> Any:
            data = data_of(context, builder, signature.args[number], args[number])
            return builder.gep(builder.bitcast(data, kind.as_pointer()), [index])

        shape = context.make_array(signature.args[0])(context, builder, args[0]).shape
        words = builder.extract_value(shape, 1)
        first = builder.load(at(1, args[2], _PANEL), align=4)
        totals = [cgutils.alloca_once_value(builder, first) for _ in range(TILE_QUERIES)]
        with cgutils.for_range(builder, words) as loop:
            column = builder.add(builder.mul(args[2], words), loop.index)
            items = builder.load(at(0, column, _PANEL), align=4)
            for q, total in enumerate(totals):
                word = builder.load(
                    at(3, builder.add(builder.mul(_INT(q), words), loop.index), _WORD)
                )
                products = _pair_products(builder, items, broadcast(builder, word, PANEL_ITEMS))
                builder.store(builder.add(builder.load(total), products), total)
        union = _INT(0)
        for q, total in enumerate(map(builder.load, totals)):
            limit = broadcast(builder, builder.load(at(4, _INT(q), _WORD)), PANEL_ITEMS)
            within = as_bits(builder, builder.icmp_signed("<=", total, limit))
            builder.store(total, at(5, _INT(q), _PANEL), align=4)
            builder.store(within, at(6, _INT(q), _INT))
            union = builder.or_(union, within)
        return union

    return types.int64(codes, norms, types.int64, queries, limits, sums, hits), emit
