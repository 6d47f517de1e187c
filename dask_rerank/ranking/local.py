"""The local solver: each query pushes within the blocks of the graph that lie around it."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dask_rerank.arrays import Array, Lists, is_run
from dask_rerank.errors import MemoryLimitError
from dask_rerank.graph.stored import EDGE_BYTES, Graph, Region
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.budgeted import solve_within_budget
from dask_rerank.kernels.push import Seeds, Stopping, solve_locally
from dask_rerank.knn import geometry
from dask_rerank.runtime.memory import format_size, limit_for

NODE_BYTES = 156  # two 16-lane vectors, and bookkeeping
RUN_ITEMS = 32
_ALONE = 0.5  # without its neighbours' pushes, a query needs this much of the threshold

Blocks = tuple[int, ...]


@dataclass(frozen=True)
class LocalSolver:
    """``tolerance`` is the threshold of closed-form solves, as a share of the last kept score.

    Those grow their region until nothing leaks out, and it may take ``region_bytes``.
    """

    tolerance: float = 0.0
    region_bytes: int = 0

    def solve(
        self,
        graph: Graph,
        alpha: float,
        seeds: Seeds,
        own: Array,
        keep: int,
        budget: float | None = None,
    ) -> Lists:
        found = Lists.empty(len(own), keep)
        # Runs of items are always grouped alike. Other queries must not depend on their batch.
        together = len(own) >= RUN_ITEMS and is_run(own)
        share = self.tolerance * (1 - alpha) * (1 if together else _ALONE)
        stop = Stopping(share, keep + 1, together)
        for blocks, queries in _by_region(graph, seeds.positions[:, 0]):
            task = graph, blocks, alpha, seeds.select(queries), own[queries]
            solved = _budgeted(*task, keep, budget) if budget else self._closed_form(*task, stop)
            found.assign(queries, solved)
        return found

    def _closed_form(
        self, graph: Graph, blocks: Blocks, alpha: float, seeds: Seeds, own: Array, stop: Stopping
    ) -> Lists:
        keep = stop.depth - 1
        found, pending = Lists.empty(len(own), keep), np.arange(len(own))
        while len(pending):
            region, best = graph.region(blocks), Best.empty(len(pending), keep)
            local = _in_region(region, seeds.select(pending))
            leaky, sinks = solve_locally(region.subgraph, alpha, local, own[pending], stop, best)
            found.assign(pending, best.scores())
            del region
            pending, blocks = pending[leaky], self._grow(graph, blocks, np.flatnonzero(sinks))
        return found

    def _grow(self, graph: Graph, blocks: Blocks, wanted: Array) -> Blocks:
        grown = sorted({*blocks, *wanted.tolist()})
        size = (
            graph.block_edges[grown].sum() * EDGE_BYTES + len(grown) * graph.block_rows * NODE_BYTES
        )
        if len(grown) > geometry.REGION_BLOCKS and size > self.region_bytes:
            raise MemoryLimitError(
                f"these queries spread over {format_size(size)} of the graph; give --memory-limit "
                f"{format_size(limit_for(3 * int(size)))} for each thread, or use --solver global"
            )
        return tuple(grown)


def _budgeted(
    graph: Graph, blocks: Blocks, alpha: float, seeds: Seeds, own: Array, keep: int, budget: float
) -> Lists:
    region, best = graph.region(blocks), Best.empty(len(own), keep)
    local = _in_region(region, seeds)
    solve_within_budget(region.subgraph, alpha, local, own, graph.gains(blocks), budget, best)
    others = np.s_[:, int(np.any(seeds.positions[:, 0] == own)) :]
    outside = local.positions[others] >= len(region.subgraph.positions)
    return _keep_places(best.scores(), seeds.positions[others], outside)


def _in_region(region: Region, seeds: Seeds) -> Seeds:
    return seeds._replace(positions=region.local(seeds.positions))


def _by_region(graph: Graph, anchors: Array) -> Iterator[tuple[Blocks, Array]]:
    """Each region with its queries, which are in the order of their first seeds."""
    order = np.argsort(anchors, kind="stable")
    order = order[anchors[order] >= 0]
    if graph.block_count <= geometry.REGION_BLOCKS:
        yield tuple(range(graph.block_count)), order
        return
    blocks, starts = np.unique(anchors[order] // graph.block_rows, return_index=True)
    for block, queries in zip(blocks.tolist(), np.split(order, starts[1:]), strict=False):
        yield graph.most_linked(block, geometry.REGION_BLOCKS), queries


def _keep_places(ranked: Lists, seeds: Array, outside: Array) -> Lists:
    """Seeds outside the region got no score, so they keep the places that they had as seeds."""
    keep = ranked.positions.shape[1]
    outside = outside[:, :keep]
    rows = np.flatnonzero(outside.any(axis=1))
    inserted = np.zeros((len(rows), keep), bool)
    inserted[:, : outside.shape[1]] = outside[rows]
    # An inserted seed takes the score of the item that it pushes down.
    source = np.cumsum(~inserted, axis=1) - ~inserted
    merged = ranked.select(rows).reordered(source)
    reached = merged.positions >= 0
    merged.positions[inserted] = seeds[rows, :keep][outside[rows]]
    merged.positions[~reached] = -1
    ranked.assign(rows, merged)
    return ranked
