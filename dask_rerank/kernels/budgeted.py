"""The local solver under a work budget: one query at a time, from a queue of nodes.

A loose solve pushes from a few hundred nodes, which even neighbouring queries hardly share. So
vector lanes would mostly carry zeros, in sixteen times the memory.
"""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.best import Best, offer
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.push import SMALLEST_SCORE, Seeds, Steps, Subgraph, relaxed

_TRACE = np.float32(1e-37)  # keeps the residual of a touched node from being zero

Counts = tuple[np.uint64, np.uint64]  # of the nodes touched, and of those put into the ring


class _Workspace(NamedTuple):
    residual: Array
    solution: Array
    touched: Array
    ring: Array  # the nodes that wait to be pushed
    budget: np.float32


def solve_within_budget(
    graph: Subgraph, alpha: float, seeds: Seeds, own: Array, gains: Array, budget: float, best: Best
) -> None:
    """Push until no residual exceeds ``budget``; offer the negated ``gains * (f + bonus)``."""
    nodes = len(graph.positions) + graph.sinks
    work = _Workspace(
        np.zeros(nodes, np.float32),
        np.zeros(nodes, np.float32),
        np.empty(nodes + 1, np.uint32),
        np.empty(4 << max(nodes.bit_length(), 10), np.uint32),  # a few nodes wait twice
        np.float32(budget),
    )
    _solve(graph, relaxed(alpha, 0.8), seeds, own, gains, work, best)


@inlined
def _add(
    work: _Workspace, counts: Counts, nodes: Array, shares: Array, total: np.float32
) -> Counts:
    """Add to these nodes' residuals, and queue those that come to exceed the budget."""
    (residual, _, touched, ring, budget), (seen, queued) = work, counts
    mask = np.uint64(len(ring) - 1)
    for entry in range(len(nodes)):
        node = np.uint32(nodes[entry])
        old = residual[node]
        residual[node] = new = old + shares[entry] * total + _TRACE
        touched[seen] = ring[queued & mask] = node
        seen += np.uint64(old == 0)
        queued += np.uint64((abs(new) > budget) & (abs(old) <= budget))
    return seen, queued


@inlined
def _push_all(graph: Subgraph, steps: Steps, work: _Workspace, counts: Counts) -> int:
    (starts, columns, weights, positions, _), (alpha, relaxation) = graph, steps
    residual, solution, _, ring, budget = work
    head, one, mask = np.uint64(0), np.uint64(1), np.uint64(len(ring) - 1)
    while head < counts[1]:
        node, head = ring[head & mask], head + one
        if abs(residual[node]) > budget and node < len(positions):
            step = relaxation * residual[node]
            solution[node] += step
            residual[node] = residual[node] - step + _TRACE
            ring[counts[1] & mask] = node
            counts = counts[0], counts[1] + np.uint64(abs(residual[node]) > budget)
            first, last = starts[node], starts[node + one]
            counts = _add(work, counts, columns[first:last], weights[first:last], alpha * step)
    return int(counts[0])


@kernel
def _solve(
    graph: Subgraph,
    steps: Steps,
    seeds: Seeds,
    own: Array,
    gains: Array,
    work: _Workspace,
    best: Best,
) -> None:
    residual, solution, touched = work[:3]
    for query in range(len(own)):
        counts = np.uint64(0), np.uint64(0)
        nodes, values = seeds.positions[query], seeds.values[query]
        for place, node in enumerate(nodes):
            if node >= 0:
                counts = _add(work, counts, nodes[place : place + 1], values[place:], np.float32(1))
                solution[node] += seeds.bonus[query, place]
        for node in touched[: _push_all(graph, steps, work, counts)]:
            if node < len(gains):
                score = (solution[node] + residual[node]) * gains[node]
                position = graph.positions[node]
                if (score >= SMALLEST_SCORE) & (position != own[query]):
                    offer(best, query, -score, position, position)
            solution[node] = residual[node] = 0
