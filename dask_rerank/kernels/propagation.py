"""Label propagation within a small dense window, without taking its steps one by one.

Nothing is ever subtracted from a value, so the smallest are as precise as the largest. That
rules out Chebyshev steps and eigenvectors. Matrices are transposed: a row is what a node sends.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from dask_rerank.arrays import Array, aligned_zeros
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.simd import data_of, typed_intrinsic
from dask_rerank.kernels.tile import PANEL_ITEMS

# Products of two numbers above this are normal floats. Subnormal ones are many times slower.
NEGLIGIBLE = 1e-150
_LARGEST_EXPONENT = 1 - np.log(NEGLIGIBLE)
_TILE_ROWS = PANEL_ITEMS // 4
_TILE_COLUMNS = 2 * _TILE_ROWS
_STEPS_PER_SQUARING = 60  # which take about as long
_FEW_MOVES = 40
_PRECISION = 1e-10


def gaussian(distances: Array, row_widths: Array, column_widths: Array) -> Array:
    """exp(-d^2 / s^2), where s is the sum of the two widths. Copies weigh 1 even if s is 0."""
    exponents = _exponents(np.ascontiguousarray(distances), row_widths, column_widths)
    return np.asarray(np.exp(exponents, out=exponents))


def absorbed(weights: Array, steps: int) -> Array:
    """f after this many steps of f <- P f, from f = 0 and with 1 held at the query.

    P is ``weights`` with a diagonal of ones, and rows scaled to sum to 1. Its one extra column
    is the query's.
    """
    count = len(weights)
    size = count + -count % _TILE_COLUMNS
    np.fill_diagonal(weights, 0)
    others = weights.sum(axis=1)
    roots, moving = np.sqrt(1 + others), others / (1 + others)
    # Scaled from both sides, a symmetric matrix stays so, and only half of its square is needed.
    matrix, gain = _aligned(size), np.zeros(size)
    symmetric = _scale(weights, 1 / roots, matrix)
    gain[:count] = _flush(weights[:, -1] / roots)
    if not gain.any():
        return gain[:count]
    rate, diagonal = moving.max(), matrix.ravel()[:: size + 1][:count]
    if rate * steps <= _FEW_MOVES:
        diagonal[:] = rate - moving
        f = _sum_over_moves(matrix, gain, count, rate, steps)
    else:
        diagonal[:] = 1 / (1 + others)
        f = _by_squaring(matrix, _aligned(size), gain, symmetric, steps)
    return np.asarray(f[:count] / roots)


def _aligned(size: int) -> Array:
    return aligned_zeros(size, 2 * size).view(np.float64)


@kernel
def _exponents(distances: Array, row_widths: Array, column_widths: Array) -> Array:
    found = np.empty(distances.shape)
    for row in range(len(found)):
        source, target, width = distances[row], found[row], row_widths[row]
        for column in range(len(target)):
            ratio = source[column] / (width + column_widths[column] + 1e-100)
            target[column] = -min(ratio * ratio, _LARGEST_EXPONENT)
    return found


@kernel
def _scale(weights: Array, factors: Array, matrix: Array) -> bool:
    """Returns whether it is symmetric."""
    symmetric = True
    for row in range(len(weights)):
        for column in range(len(weights)):
            value = weights[column, row] * (factors[row] * factors[column])
            matrix[row, column] = value if value > NEGLIGIBLE else 0
            symmetric &= weights[column, row] == weights[row, column]
    return symmetric


@kernel
def _flush(values: Array) -> Array:
    for place in range(len(values)):
        values[place] = values[place] if values[place] > NEGLIGIBLE else 0
    return values


@kernel
def _step(matrix: Array, f: Array, gain: Array) -> Array:
    following = gain.copy()
    for row in range(0, len(matrix), 4):
        a, b, c, d = matrix[row], matrix[row + 1], matrix[row + 2], matrix[row + 3]
        fa, fb, fc, fd = f[row], f[row + 1], f[row + 2], f[row + 3]
        for n in range(len(following)):
            following[n] += (fa * a[n] + fb * b[n]) + (fc * c[n] + fd * d[n])
    return _flush(following)


@kernel
def _sum_over_moves(matrix: Array, gain: Array, count: int, rate: float, steps: int) -> Array:
    """Where nearly every step stays put: P = (1 - rate) I + ``matrix``.

    f is then the mean of what n moves give, over the binomial distribution of n.
    """
    f, moved = np.zeros_like(gain), np.zeros_like(gain)
    chance = np.exp(steps * np.log1p(-rate))
    for moves in range(steps):
        moved = _step(matrix, moved, gain) / rate
        chance *= (steps - moves) / (moves + 1) * rate / (1 - rate)
        f += chance * moved
        # Past twice the mean, the chances that are left sum to less than this one.
        if moves > 2 * rate * steps and chance < _PRECISION * max(f[:count].min(), NEGLIGIBLE):
            break
    return _flush(f)


@kernel
def _by_squaring(power: Array, spare: Array, gain: Array, symmetric: bool, steps: int) -> Array:
    """Taking the steps that ``power`` stands for is f <- power f + gain."""
    f = np.zeros_like(gain)
    while steps > 2 * _STEPS_PER_SQUARING * (2 - symmetric):
        if steps % 2:
            f = _step(power, f, gain)
        gain, steps = _step(power, gain, gain), steps // 2
        _square(power, spare, symmetric)
        power, spare = spare, power
    for _ in range(steps):
        f = _step(power, f, gain)
    return f


@inlined
def _square(matrix: Array, square: Array, symmetric: bool) -> None:
    size = len(matrix)
    for column in range(0, size, _TILE_COLUMNS):
        for row in range(0, column + _TILE_COLUMNS if symmetric else size, _TILE_ROWS):
            _square_tile(matrix, square, size, row, column)
        for row in range(column if symmetric else 0):
            for mirrored in range(column, column + _TILE_COLUMNS):
                square[mirrored, row] = square[row, mirrored]


@typed_intrinsic
def _square_tile(_typing: Any, matrix: Any, square: Any, size: Any, row: Any, column: Any) -> Any:
    """One tile of the square, summed in registers.

    BLAS would start threads of its own, and its last bits would depend on their number.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        kind, lane = ir.VectorType(ir.DoubleType(), _TILE_COLUMNS), ir.IntType(32)
        source, target = (data_of(context, builder, signature.args[n], args[n]) for n in (0, 1))
        rows = [builder.add(args[3], args[3].type(n)) for n in range(_TILE_ROWS)]
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(kind, [kind] * 3), f"llvm.fmuladd.v{_TILE_COLUMNS}f64"
        )

        def entry(data: Any, row: Any, column: Any) -> Any:
            return builder.gep(data, [builder.add(builder.mul(row, args[2]), column)])

        def run_at(data: Any, row: Any) -> Any:
            return builder.bitcast(entry(data, row, args[4]), kind.as_pointer())

        zeros, first = ir.Constant(kind, None), ir.Constant(ir.VectorType(lane, kind.count), None)
        totals = [cgutils.alloca_once(builder, kind) for _ in rows]
        for total in totals:
            builder.store(zeros, total)
        with cgutils.for_range(builder, args[2]) as loop:
            right = builder.load(run_at(source, loop.index), align=8)
            for number, total in zip(rows, totals, strict=True):
                value = builder.load(entry(source, number, loop.index))
                left = builder.shuffle_vector(
                    builder.insert_element(zeros, value, lane(0)), zeros, first
                )
                builder.store(builder.call(multiply_add, [left, right, builder.load(total)]), total)
        for number, total in zip(rows, map(builder.load, totals), strict=True):
            kept = builder.fcmp_ordered(">", total, ir.Constant(kind, [NEGLIGIBLE] * kind.count))
            builder.store(builder.select(kept, total, zeros), run_at(target, number), align=8)

    return types.none(matrix, square, types.int64, types.int64, types.int64), emit
