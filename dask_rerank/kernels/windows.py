"""Dense work on the small window of items around a query."""

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import kernel

# Products of two numbers above this are normal floats. Subnormal ones are many times slower.
NEGLIGIBLE = 1e-150
_PRODUCTS_PER_SQUARING = 48  # a matrix product takes about as long as this many with a vector


@kernel
def copy_columns(rows: Array, numbers: Array, windows: Array, found: Array) -> None:
    """For each member of a window whose number names one of ``rows``, copy the window's columns."""
    for window in range(len(windows)):
        for member, number in enumerate(numbers[window]):
            if 0 <= number < len(rows):
                for place, column in enumerate(windows[window]):
                    found[window, member, place] = rows[number, column]


def absorbed(weights: Array, to_query: Array, steps: int) -> Array:
    """f after this many steps of f <- P f, from f = 0 and with 1 held at the query.

    P is ``weights``, which are overwritten, and the column ``to_query``, with rows summing to 1.
    Nothing is subtracted, so the smallest values of f are as precise as the largest.
    """
    # Scaled from both sides, a symmetric matrix stays so, and BLAS squares it in half the time.
    roots, symmetric = np.sqrt(weights.sum(axis=1) + to_query), _is_symmetric(weights)
    _scale(weights, 1 / roots)
    # Taking the steps that ``power`` stands for is f <- power f + gain.
    power, spare, gain, f = weights, np.empty_like(weights), to_query / roots, np.zeros_like(roots)
    while steps > 2 * _PRODUCTS_PER_SQUARING:
        if steps % 2:
            f = power @ f + gain
        gain, steps = _flush(power @ gain + gain), steps // 2
        power, spare = np.matmul(power, power.T if symmetric else power, out=spare), power
        _flush(power.ravel())
    return np.asarray(_repeat(power, gain, _flush(f), steps) / roots)


@kernel
def _is_symmetric(matrix: Array) -> bool:
    for row in range(len(matrix)):
        for column in range(row):
            if matrix[row, column] != matrix[column, row]:
                return False
    return True


@kernel
def _scale(matrix: Array, factors: Array) -> None:
    for row in range(len(matrix)):
        values = matrix[row]
        for column in range(len(values)):
            value = values[column] * (factors[row] * factors[column])
            values[column] = value if value > NEGLIGIBLE else 0


@kernel
def _flush(values: Array) -> Array:
    for place in range(len(values)):
        values[place] = values[place] if values[place] > NEGLIGIBLE else 0
    return values


@kernel
def _repeat(power: Array, gain: Array, f: Array, steps: int) -> Array:
    for _ in range(steps):
        f = _flush(power @ f + gain)
    return f
