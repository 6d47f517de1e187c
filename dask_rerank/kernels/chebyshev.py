"""The global solver's kernels: Chebyshev steps for (I - alpha S) f = y, on 16 queries at once.

S is symmetric with eigenvalues in [-1, 1], so the steps need no inner products, and the number
that reaches a given error is known beforehand.
"""

from math import ceil, log, sqrt
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, aligned_zeros
from dask_rerank.kernels.best import Best, offer_lanes
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.push import SMALLEST_SCORE, Seeds, Subgraph
from dask_rerank.kernels.simd import LANES, load, multiply_add, splat, store

_RUN = 32


def step_weights(alpha: float, error: float) -> list[float]:
    """The weight of each step that, from f = 0, shrinks the error by this factor."""
    rate = alpha / (1 + sqrt(1 - alpha**2))
    weights = [1.0, 1 / (1 - alpha**2 / 2)]
    for _ in range(ceil(log(error / 2) / log(rate))):
        weights.append(1 / (1 - alpha**2 * weights[-1] / 4))
    return weights


def spread(positions: Array, values: Array, span: slice) -> Array:
    """Rows ``span`` of the dense vectors of at most 16 queries."""
    dense = aligned_zeros(span.stop - span.start, LANES)
    lanes, places = np.nonzero((positions >= span.start) & (positions < span.stop))
    rows = positions[lanes, places] - span.start
    np.add.at(dense, (rows, lanes), values[lanes, places])
    return dense


@inlined
def _product(graph: Subgraph, first: int, last: int, vectors: Array) -> Any:
    _, columns, weights, _, _ = graph
    even = odd = splat(0)  # two sums halve the wait for each addition
    edge, end, one = np.uint64(first), np.uint64(last), np.uint64(1)
    while edge + one < end:
        even = multiply_add(splat(weights[edge]), load(vectors, columns[edge]), even)
        odd = multiply_add(splat(weights[edge + one]), load(vectors, columns[edge + one]), odd)
        edge += one + one
    if edge < end:
        even = multiply_add(splat(weights[edge]), load(vectors, columns[edge]), even)
    return even + odd


@kernel
def step(
    graph: Subgraph, alpha: float, weight: float, y: Array, current: Array, previous: Array
) -> Array:
    """Overwrite ``previous`` with the next iterate; return the squared residuals of ``current``.

    ``current`` holds the graph's rows first, and then the other columns that they name.
    """
    starts, squares = graph.starts, splat(0)
    for row in range(len(starts) - 1):
        total = lost = splat(0)
        for first in range(starts[row], starts[row + 1], _RUN):
            # Kahan's correction between runs keeps the long rows of hubs accurate.
            run = _product(graph, first, min(first + _RUN, starts[row + 1]), current) - lost
            grown = total + run
            total, lost = grown, (grown - total) - run
        plain = multiply_add(splat(alpha), total, load(y, row))
        residual = plain - load(current, row)
        squares = multiply_add(residual, residual, squares)
        old = load(previous, row)
        store(previous, row, multiply_add(splat(weight), plain - old, old))
    result = np.empty(LANES, np.float32)
    store(result, 0, squares)
    return result


def offer_solution(
    solution: Array, span: slice, seeds: Seeds, gains: Array, own: Array, best: Best
) -> None:
    """Offer ``best`` the negated scores of the items in ``span``."""
    _offer(solution + spread(seeds.positions, seeds.bonus, span), span.start, gains, own, best)


@kernel
def _offer(solution: Array, first: int, gains: Array, own: Array, best: Best) -> None:
    bounds, scratch = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    group = np.arange(len(own))
    bounds[:] = np.inf
    bounds[: len(own)] = SMALLEST_SCORE
    for row in range(len(gains)):
        scores = load(solution, row) * splat(gains[row])
        offer_lanes(best, group, own, scores, first + row, bounds, scratch)
