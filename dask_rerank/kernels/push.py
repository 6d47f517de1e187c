"""The local solver: push residual along edges from wherever it exceeds a threshold.

Sixteen queries share each pass over the edges, one to a lane. Nodes are visited in ascending
order and a lane pushes only its own excess, so a query's solution is the same bits whichever
queries it is grouped with.
"""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, aligned_zeros, ceil_div
from dask_rerank.kernels.best import Best, offer_lanes
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.simd import (
    LANES,
    flags_set,
    lanes_above,
    load,
    lowest_bit,
    magnitude,
    multiply_add,
    splat,
    store,
    where_above,
)

_FIRST_THRESHOLD = 0.02
SMALLEST_SCORE = 1e-30  # near the end of float32


class Subgraph(NamedTuple):
    """Rows of S in local numbers. Columns past the last row are sinks, which never push."""

    starts: Array
    columns: Array
    weights: Array
    positions: Array
    sinks: int


@kernel
def renumber(positions: Array, bases: Array, masks: Array, shift: int, numbers: Array) -> None:
    for entry, position in enumerate(positions):
        block = position >> shift
        numbers[entry] = bases[block] + (position & masks[block])


class Seeds(NamedTuple):
    """Each query's right-hand side y, and a bonus that is added to its solution afterwards."""

    positions: Array
    values: Array
    bonus: Array

    @classmethod
    def of(cls, positions: Array, values: Array, bonus: Array | float = 0) -> "Seeds":
        both = (np.broadcast_to(field, positions.shape) for field in (values, bonus))
        return cls(np.array(positions, np.int32, order="C"), *(f.astype("f4", "C") for f in both))

    def select(self, queries: Array | slice) -> "Seeds":
        return Seeds(*(field[queries] for field in self))


class Stopping(NamedTuple):
    """The threshold falls until it is at most ``share`` of the query's ``depth``-th best score."""

    share: float
    depth: int


class _Workspace(NamedTuple):
    residual: Array
    solution: Array
    marked: Array  # since a node was last looked at, its residual has changed
    seen: Array
    touched: Array
    thresholds: Array
    lanes: Array


Steps = tuple[np.float32, np.float32]


def relaxed(alpha: float) -> Steps:
    """Alpha, and the factor by which each push overshoots."""
    # The optimum for a tight solve overshoots more than a loose one can use.
    return np.float32(alpha), np.float32(1 + 0.8 * (2 / (1 + np.sqrt(1 - alpha**2)) - 1))


def solve_locally(
    graph: Subgraph,
    alpha: float,
    seeds: Seeds,
    own: Array,
    gains: Array,
    stop: Stopping,
    best: Best,
) -> tuple[Array, Array]:
    """Offer ``best`` the negated ``gains * f`` of each query's (I - alpha S) f = seeds.

    ``seeds`` are in local numbers and ``own`` in positions. Returns which queries left more
    than their threshold in a sink, and in which sinks.
    """
    nodes = ceil_div(len(graph.positions) + graph.sinks, 64) * 64
    work = _Workspace(
        aligned_zeros(nodes, LANES),
        aligned_zeros(nodes, LANES),
        np.zeros(nodes, np.uint8),
        np.zeros(nodes, np.uint8),
        np.empty(nodes + 1, np.int32),
        aligned_zeros(LANES),
        aligned_zeros(LANES),
    )
    order = np.empty(len(own), np.int64)
    _group_neighbors(seeds.positions, np.full(nodes, -1, np.int32), order)
    leaky, filled = np.zeros(len(own), np.bool_), np.zeros(graph.sinks, np.bool_)
    _solve(graph, relaxed(alpha), seeds, own, gains, stop, order, work, best, leaky, filled)
    return leaky, filled


@kernel
def _group_neighbors(seeds: Array, query_at: Array, order: Array) -> None:
    """Order the queries so that each 16 lie close together and share most of their pushes."""
    taken = np.zeros(len(order), np.bool_)
    for query in range(len(order)):
        query_at[max(seeds[query, 0], 0)] = query
    count = explored = 0
    for start in range(len(order)):
        if taken[start]:
            continue
        taken[start], order[count], explored, count = True, start, count, count + 1
        while explored < count and count % LANES:
            for node in seeds[order[explored]]:
                query = query_at[max(node, 0)]
                if query >= 0 and not taken[query] and count % LANES:
                    taken[query], order[count], count = True, query, count + 1
            explored += 1


@inlined
def _push_until_quiet(graph: Subgraph, steps: Steps, work: _Workspace, touched: int) -> int:
    starts, columns, weights, positions, _ = graph
    residual, solution, marked, seen = work[:4]
    alpha, relaxation, thresholds = splat(steps[0]), splat(steps[1]), load(work.thresholds, 0)
    busy = True
    while busy:
        busy = False
        for line in range(len(marked) // 64):
            waiting = flags_set(marked, line)
            while waiting:
                bit = lowest_bit(waiting)
                node = np.uint64(64 * line + bit)
                waiting &= waiting - 1
                marked[node] = 0
                work.touched[np.uint64(touched)] = node
                touched += 1 - seen[node]
                seen[node] = 1
                held = load(residual, node)
                if not lanes_above(magnitude(held), thresholds) or node >= len(positions):
                    continue
                step = where_above(magnitude(held), thresholds, held * relaxation)
                store(solution, node, load(solution, node) + step)
                store(residual, node, held - step)
                flow = step * alpha
                for edge in range(np.uint64(starts[node]), np.uint64(starts[node + np.uint64(1)])):
                    other = np.uint32(columns[edge])
                    gained = multiply_add(splat(weights[edge]), flow, load(residual, other))
                    store(residual, other, gained)
                    marked[other] = 1
                marked[node], busy = 1, True
                waiting = flags_set(marked, line) & -2 << bit
    return touched


@inlined
def _tighten(work: _Workspace, touched: int, stop: Stopping) -> bool:
    """Halve each threshold that is still too large beside its query's scores."""
    bar, counts = load(work.thresholds, 0) * splat(np.float32(1 / stop.share)), splat(0)
    for node in work.touched[:touched]:
        counts += where_above(load(work.solution, node) + load(work.residual, node), bar, splat(1))
    store(work.lanes, 0, counts)
    tightened = False
    for lane in range(LANES):
        if work.lanes[lane] < stop.depth and SMALLEST_SCORE < work.thresholds[lane] < np.inf:
            work.thresholds[lane] /= 2
            tightened = True
    if tightened:
        for node in work.touched[:touched]:
            work.marked[node] = 1
    return tightened


@kernel
def _solve(
    graph: Subgraph,
    steps: Steps,
    seeds: Seeds,
    own: Array,
    gains: Array,
    stop: Stopping,
    order: Array,
    work: _Workspace,
    best: Best,
    leaky: Array,
    filled: Array,
) -> None:
    rows, bounds = len(graph.positions), np.empty(LANES, np.float32)
    for first in range(0, len(order), LANES):
        group = order[first : first + LANES]
        work.thresholds[:], bounds[:] = np.inf, np.inf
        for lane, query in enumerate(group):
            largest = np.float32(0)
            for place, node in enumerate(seeds.positions[query]):
                if node >= 0:
                    work.residual[node, lane] += seeds.values[query, place]
                    work.solution[node, lane] += seeds.bonus[query, place]
                    work.marked[node] = 1
                    largest = max(largest, seeds.values[query, place])
            work.thresholds[lane] = max(_FIRST_THRESHOLD * largest, SMALLEST_SCORE)
            bounds[lane] = SMALLEST_SCORE

        touched, unfinished = 0, True
        while unfinished:
            touched = _push_until_quiet(graph, steps, work, touched)
            unfinished = _tighten(work, touched, stop)

        for node in work.touched[:touched]:
            scores = load(work.solution, node) + load(work.residual, node)
            if node < rows:
                scores *= splat(gains[node])
                offer_lanes(best, group, own, scores, graph.positions[node], bounds, work.lanes)
            else:
                leaks = lanes_above(scores, load(work.thresholds, 0))
                for lane, query in enumerate(group):
                    if leaks >> lane & 1:
                        leaky[query] = filled[node - rows] = True
            store(work.solution, node, splat(0))
            store(work.residual, node, splat(0))
            work.seen[node] = 0
