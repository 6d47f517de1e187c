"""The local solver: push residual along edges from wherever it exceeds a threshold.

Sixteen queries share each pass over the edges, one to a lane. Nodes are visited in ascending
order. If a lane pushes only its own excess, a query's solution is the same bits whichever
queries it is grouped with. If all push together, that costs no more and gets further.
"""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, aligned_empty, aligned_zeros, ceil_div
from dask_rerank.kernels.best import Best, offer_lanes
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.simd import (
    LANES,
    flags_set,
    in_lanes,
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
_CUTS = (1.0, 0.71, 0.5, 0.35, 0.25)  # by which a threshold may fall at once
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
    """``bases`` and ``masks`` have an entry for position -1, and then one for each block."""
    for entry in range(np.uint64(len(positions))):
        block = np.uint32((positions[entry] >> np.int32(shift)) + 1)
        numbers[entry] = bases[block] + (positions[entry] & masks[block])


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
    together: bool


class _Workspace(NamedTuple):
    residual: Array
    excess: Array  # a bit for each lane whose residual is above its threshold
    touched: Array
    # Few of the touched nodes push, so their solutions are packed, in slots numbered from 1.
    slots: Array
    pushed: Array
    solution: Array
    waiting: Array  # the excess of 64 nodes, as it was when the sweep came to them
    thresholds: Array
    counts: Array


Steps = tuple[np.float32, np.float32]


def relaxed(alpha: float, share: float) -> Steps:
    """Alpha, and the factor by which a push overshoots: this share of a tight solve's optimum."""
    return np.float32(alpha), np.float32(1 + share * (2 / (1 + np.sqrt(1 - alpha**2)) - 1))


def solve_locally(
    graph: Subgraph, alpha: float, seeds: Seeds, own: Array, stop: Stopping, best: Best
) -> tuple[Array, Array]:
    """Offer ``best`` the negated f of each query's (I - alpha S) f = seeds.

    ``seeds`` are in local numbers and ``own`` in positions. Returns which queries left more
    than their threshold in a sink, and in which sinks.
    """
    nodes = ceil_div(len(graph.positions) + graph.sinks, 64) * 64
    work = _Workspace(
        aligned_zeros(nodes, LANES),
        np.zeros(nodes, np.uint16),
        np.zeros(nodes, np.uint8),
        np.zeros(nodes, np.uint32),
        np.empty(nodes + 2, np.uint32),
        aligned_empty((nodes + 2, LANES), np.float32),
        np.empty(64, np.uint16),
        aligned_zeros(LANES),
        aligned_zeros(len(_CUTS), LANES),
    )
    order = np.empty(len(own), np.int64)
    _group_neighbors(seeds.positions, np.full(nodes, -1, np.int32), order)
    leaky, filled = np.zeros(len(own), np.bool_), np.zeros(graph.sinks, np.bool_)
    _solve(graph, relaxed(alpha, 0.95), seeds, own, stop, order, work, best, leaky, filled)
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
def _push_until_quiet(
    graph: Subgraph, steps: Steps, work: _Workspace, used: int, together: bool
) -> int:
    """``used`` is the number of the first free slot."""
    starts, columns, weights, positions, _ = graph
    residual, excess, touched, slots, pushed, solution, waiting = work[:7]
    alpha, relaxation, thresholds = splat(steps[0]), splat(steps[1]), load(work.thresholds, 0)
    rows, one, busy = np.uint64(len(positions)), np.uint64(1), True
    while busy:
        busy = False
        for line in range(len(excess) // 64):
            bits = flags_set(excess, line)
            for place in range(np.uint64(64 if bits else 0)):
                waiting[place] = excess[np.uint64(64 * line) + place]
            while bits:
                bit = np.uint64(lowest_bit(bits))
                node = np.uint64(64 * line) + bit
                bits &= bits - 1
                if node >= rows:
                    break
                held, busy = load(residual, node), True
                step = in_lanes(waiting[bit] | 0xFFFF * together, held * relaxation)
                store(residual, node, held - step)
                excess[node] = lanes_above(magnitude(held - step), thresholds)
                store(solution, used, splat(0))
                pushed[np.uint64(used)], is_new = node, slots[node] == 0
                slots[node] = slot = slots[node] | np.uint32(used * is_new)
                store(solution, slot, load(solution, slot) + step)
                used += is_new
                flow, edge, end = step * alpha, np.uint64(starts[node]), starts[node + one]
                while edge != np.uint64(end):
                    other = np.uint32(columns[edge])
                    gained = multiply_add(splat(weights[edge]), flow, load(residual, other))
                    store(residual, other, gained)
                    excess[other], touched[other] = lanes_above(magnitude(gained), thresholds), 1
                    edge += one
    return used


@inlined
def _tighten(work: _Workspace, used: int, stop: Stopping) -> bool:
    """Lower each threshold that is still too large beside its query's scores."""
    bar = load(work.thresholds, 0) * splat(np.float32(1 / stop.share))
    work.counts[:] = 0
    for slot in range(1, used):
        scores = load(work.solution, slot) + load(work.residual, work.pushed[slot])
        for cut in range(len(_CUTS) - 1):
            above = where_above(scores, bar * splat(_CUTS[cut]), splat(1))
            store(work.counts, cut, load(work.counts, cut) + above)
    tightened = False
    for lane in range(LANES):
        cut = 0
        while cut < len(_CUTS) - 1 and work.counts[cut, lane] < stop.depth:
            cut += 1
        if cut and SMALLEST_SCORE < work.thresholds[lane] < np.inf:
            work.thresholds[lane] *= _CUTS[cut]
            tightened = True
    return tightened


@inlined
def _review_touched(work: _Workspace, clear: bool) -> None:
    """Note each touched node's excess over the present thresholds, or else clear the node."""
    for line in range(len(work.touched) // 64):
        bits = flags_set(work.touched, line)
        while bits:
            node = np.uint64(64 * line + lowest_bit(bits))
            bits &= bits - 1
            if clear:
                store(work.residual, node, splat(0))
                work.excess[node] = work.touched[node] = work.slots[node] = 0
            else:
                held = magnitude(load(work.residual, node))
                work.excess[node] = lanes_above(held, load(work.thresholds, 0))


@kernel
def _solve(
    graph: Subgraph,
    steps: Steps,
    seeds: Seeds,
    own: Array,
    stop: Stopping,
    order: Array,
    work: _Workspace,
    best: Best,
    leaky: Array,
    filled: Array,
) -> None:
    bars, scratch = np.empty(LANES, np.float32), np.empty(LANES, np.float32)
    for first in range(0, len(order), LANES):
        group = order[first : first + LANES]
        work.thresholds[:], bars[:] = np.inf, np.inf
        for lane, query in enumerate(group):
            largest = np.float32(0)
            for place, node in enumerate(seeds.positions[query]):
                if node >= 0:
                    work.residual[node, lane] += seeds.values[query, place]
                    work.touched[node] = 1
                    largest = max(largest, seeds.values[query, place])
            work.thresholds[lane] = max(_FIRST_THRESHOLD * largest, SMALLEST_SCORE)

        used, unfinished = 1, True
        while unfinished:
            _review_touched(work, False)
            used = _push_until_quiet(graph, steps, work, used, stop.together)
            unfinished = _tighten(work, used, stop)

        for lane in range(len(group)):
            is_full = work.counts[0, lane] >= stop.depth
            bars[lane] = max(0.99 * work.thresholds[lane] / stop.share * is_full, SMALLEST_SCORE)
        for slot in range(1, used):
            node = work.pushed[slot]
            scores = load(work.solution, slot) + load(work.residual, node)
            offer_lanes(best, group, own, scores, graph.positions[node], bars, scratch)
        for sink in range(graph.sinks):
            leaks = np.int64(work.excess[len(graph.positions) + sink])
            while leaks:
                leaky[group[lowest_bit(leaks)]] = filled[sink] = True
                leaks &= leaks - 1
        _review_touched(work, True)
