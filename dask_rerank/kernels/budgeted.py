"""The local solver under a work budget: one query at a time, from a queue of nodes.

A loose solve pushes from a few hundred nodes, which even neighbouring queries hardly share. So
vector lanes would mostly carry zeros, in sixteen times the memory.
"""

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.best import Best, offer
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.push import SMALLEST_SCORE, Seeds, Steps, Subgraph, relaxed

_TRACE = np.float32(1e-37)  # keeps the residual of a touched node from being zero


def solve_within_budget(
    graph: Subgraph, alpha: float, seeds: Seeds, own: Array, gains: Array, budget: float, best: Best
) -> None:
    """Like `solve_locally`, but push positive residuals only, until none exceeds ``budget``."""
    nodes = len(graph.positions) + graph.sinks
    work = (
        np.zeros(nodes, np.float32),
        np.zeros(nodes, np.float32),
        np.empty(nodes + 1, np.uint32),
        np.empty(1 << nodes.bit_length(), np.uint32),
    )
    _solve(graph, relaxed(alpha), seeds, own, gains, np.float32(budget), work, best)


Work = tuple[Array, Array, Array, Array]  # residual, solution, touched nodes, and a ring of waiting
Counts = tuple[np.uint64, np.uint64]  # of the nodes touched, and of those put into the ring


@inlined
def _add(work: Work, counts: Counts, node: np.uint32, amount: float, budget: float) -> Counts:
    """A residual only grows until it is pushed, so its node waits at most once."""
    (residual, _, touched, ring), (seen, queued) = work, counts
    old = residual[node]
    residual[node] = new = old + amount + _TRACE
    touched[seen] = ring[queued & np.uint64(len(ring) - 1)] = node
    return seen + np.uint64(old == 0), queued + np.uint64((new > budget) & (old <= budget))


@inlined
def _push_all(graph: Subgraph, steps: Steps, budget: float, work: Work, counts: Counts) -> int:
    (starts, columns, weights, positions, _), (residual, solution, _, ring) = graph, work
    head, one = np.uint64(0), np.uint64(1)
    while head < counts[1]:
        node = ring[head & np.uint64(len(ring) - 1)]
        head += one
        if node < len(positions):
            step = steps[1] * residual[node]
            solution[node], flow = solution[node] + step, steps[0] * step
            residual[node] = residual[node] - step + _TRACE
            for edge in range(np.uint64(starts[node]), np.uint64(starts[node + one])):
                counts = _add(work, counts, np.uint32(columns[edge]), weights[edge] * flow, budget)
    return int(counts[0])


@kernel
def _solve(
    graph: Subgraph,
    steps: Steps,
    seeds: Seeds,
    own: Array,
    gains: Array,
    budget: float,
    work: Work,
    best: Best,
) -> None:
    residual, solution, touched, _ = work
    for query in range(len(own)):
        counts = np.uint64(0), np.uint64(0)
        for place, node in enumerate(seeds.positions[query]):
            if node >= 0:
                counts = _add(work, counts, np.uint32(node), seeds.values[query, place], budget)
                solution[node] += seeds.bonus[query, place]
        for node in touched[: _push_all(graph, steps, budget, work, counts)]:
            if node < len(gains):
                negated = -(solution[node] + residual[node]) * gains[node]
                is_in = negated <= min(best.bounds[query], -SMALLEST_SCORE)
                if is_in and graph.positions[node] != own[query]:
                    offer(best, query, negated, graph.positions[node], graph.positions[node])
            solution[node] = residual[node] = 0
