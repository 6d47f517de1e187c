"""The local solver under a work budget: one query at a time, in sweeps over the nodes.

A loose solve pushes from a few hundred nodes, which even neighbouring queries hardly share. So
lanes hold 16 consecutive nodes here, and an edge only flags the vector that it changes.
"""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, aligned_zeros, ceil_div
from dask_rerank.kernels.best import Best, offer
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.push import SMALLEST_SCORE, Seeds, Steps, Subgraph, relaxed
from dask_rerank.kernels.simd import (
    LANES,
    flags_set,
    lanes_above,
    load,
    lowest_bit,
    magnitude,
    prefetch,
    splat,
    store,
)

_AHEAD = np.uint64(4)  # pushes, by which a node's edges are fetched early


class _Workspace(NamedTuple):
    residual: Array
    solution: Array
    gains: Array
    changed: Array  # a byte for each vector, since a sweep last looked at it
    touched: Array  # a bit for each vector
    active: Array  # vectors, each above the bits of its lanes that exceed the budget
    waiting: Array
    scores: Array


def solve_within_budget(
    graph: Subgraph, alpha: float, seeds: Seeds, own: Array, gains: Array, budget: float, best: Best
) -> None:
    """Push until no residual exceeds ``budget``; offer the negated ``gains * (f + bonus)``."""
    words = ceil_div(len(graph.positions) + graph.sinks, 64 * LANES)
    work = _Workspace(
        aligned_zeros(words * 64 * LANES),
        aligned_zeros(words * 64 * LANES),
        aligned_zeros(words * 64 * LANES),
        np.zeros(words * 64, np.uint8),
        np.zeros(words, np.int64),
        np.empty(words * 64 + 1, np.int64),
        np.empty(words * 64 * LANES + 1, np.uint32),
        aligned_zeros(LANES),
    )
    work.gains[: len(gains)] = gains
    _solve(graph, relaxed(alpha, 0.8), seeds, own, np.float32(budget), work, best)


@inlined
def _push(graph: Subgraph, steps: Steps, work: _Workspace, node: np.uint64) -> None:
    (starts, columns, weights, _, _), (alpha, relaxation) = graph, steps
    residual, step = work.residual, relaxation * work.residual[node]
    work.solution[node] += step
    residual[node] -= step
    flow = alpha * step
    for edge in range(np.uint64(starts[node]), np.uint64(starts[node + np.uint64(1)])):
        other = np.uint64(np.uint32(columns[edge]))
        residual[other] += weights[edge] * flow
        work.changed[other // np.uint64(LANES)] = 1


@inlined
def _sweep(graph: Subgraph, steps: Steps, budget: np.float32, work: _Workspace) -> bool:
    """Returns whether any node exceeded the budget.

    They are all listed before any pushes. Pushing each on sight takes up to twice the pushes.
    """
    vectors = nodes = np.uint64(0)
    for word in range(len(work.touched)):
        changed = flags_set(work.changed, word)
        work.touched[word] |= changed
        while changed:
            vector = np.uint64(64 * word + lowest_bit(changed))
            changed &= changed - 1
            lanes = lanes_above(magnitude(load(work.residual, vector)), splat(budget))
            work.changed[vector], work.active[vectors] = (
                lanes != 0,
                np.int64(vector) << LANES | lanes,
            )
            vectors += np.uint64(lanes != 0)
    for entry in work.active[:vectors]:
        first, lanes = LANES * (entry >> LANES), entry & (1 << LANES) - 1
        while lanes:
            work.waiting[nodes] = node = first + lowest_bit(lanes)
            lanes &= lanes - 1
            nodes += np.uint64(node < len(graph.positions))
    for turn in range(nodes):
        ahead = graph.starts[work.waiting[min(turn + _AHEAD, nodes - np.uint64(1))]]
        for line in range(4):
            prefetch(graph.columns, ahead + LANES * line)
            prefetch(graph.weights, ahead + LANES * line)
        if abs(work.residual[work.waiting[turn]]) > budget:
            _push(graph, steps, work, np.uint64(work.waiting[turn]))
    return bool(nodes)


@inlined
def _offer_and_clear(
    graph: Subgraph, work: _Workspace, anchor: int, own: int, best: Best, query: int
) -> None:
    bar, words = np.float32(SMALLEST_SCORE), len(work.touched)
    for turn in range(words):
        word = (turn + anchor // (64 * LANES)) % words  # the best come first, and raise the bar
        vectors, work.touched[word] = work.touched[word], 0
        while vectors:
            vector = 64 * word + lowest_bit(vectors)
            vectors &= vectors - 1
            scores = load(work.solution, vector) + load(work.residual, vector)
            scores *= load(work.gains, vector)
            store(work.solution, vector, splat(0))
            store(work.residual, vector, splat(0))
            store(work.scores, 0, scores)
            work.changed[np.uint64(vector)] = 0  # a sink may still be flagged
            lanes = lanes_above(scores, splat(bar))
            while lanes:
                lane = np.uint64(lowest_bit(lanes))
                lanes &= lanes - 1
                position = graph.positions[np.uint64(LANES * vector) + lane]
                if position != own and offer(best, query, -work.scores[lane], position, position):
                    bar = np.nextafter(-best.bounds[query], np.float32(0))  # a tie may still win


@kernel
def _solve(
    graph: Subgraph,
    steps: Steps,
    seeds: Seeds,
    own: Array,
    budget: np.float32,
    work: _Workspace,
    best: Best,
) -> None:
    for query in range(len(own)):
        for place, node in enumerate(seeds.positions[query]):
            if node >= 0:
                work.residual[node] += seeds.values[query, place]
                work.solution[node] += seeds.bonus[query, place]
                work.changed[node // LANES] = 1
        while _sweep(graph, steps, budget, work):
            pass
        _offer_and_clear(graph, work, max(seeds.positions[query, 0], 0), own[query], best, query)
