"""The global solver for a graph that no worker can hold: each step is a distributed product.

A part of the rows always goes to the same worker, whose cache keeps it while there is room and
reads it from the store again when there is not. Every iterate is written to the store, so a
lost worker costs one task of one step.
"""

import math
import uuid
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, aligned_zeros, offsets_of, spans
from dask_rerank.graph.stored import Graph
from dask_rerank.kernels import chebyshev
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.push import Seeds, Subgraph
from dask_rerank.kernels.simd import LANES
from dask_rerank.ranking.whole import GlobalSolver
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.table import Table

PART_BLOCKS = 16
_STAGE = "iterate"


class _Step(NamedTuple):
    """``previous`` and ``current`` are None while they are still zero."""

    weight: float
    previous: Table | None
    current: Table | None
    following: Table


@dataclass(frozen=True)
class SplitSolver(GlobalSolver):
    job: Job

    def _iterate(
        self, graph: Graph, alpha: float, weights: list[float], seeds: Seeds, own: Array, best: Best
    ) -> Array:
        runner, parts = self.job.runner, spans(graph.block_count, PART_BLOCKS)
        shape, keep, residuals = (len(graph), LANES), best.k, []
        chunk_rows = math.gcd(PART_BLOCKS, 4) * graph.block_rows  # a part owns whole chunks
        for group in spans(len(own), LANES):
            folder = self.job.scratch(f"iterates/{uuid.uuid4().hex}")
            previous = current = None
            for number, weight in enumerate(weights):
                following = Table(folder / str(number), shape, "float32", chunk_rows)
                step = _Step(weight, previous, current, following)
                multiply = partial(_take_step, graph, alpha, seeds.select(group), step)
                squares = np.sum(runner.map(_STAGE, multiply, parts, pin=True), axis=0)
                if previous:
                    previous.folder.delete_all()
                previous, current = current, following
            select = partial(_select, graph, following, seeds.select(group), own[group], keep)
            for found in runner.map(_STAGE, select, parts, pin=True):
                best.select(group).merge(found)
            folder.delete_all()
            residuals.append(squares)
        return np.concatenate(residuals)


def _rows(graph: Graph, part: slice) -> slice:
    return slice(graph.span(part.start).start, graph.span(part.stop - 1).stop)


def _load_part(graph: Graph, part: slice) -> Subgraph:
    """Its ``positions`` are those of the columns that lie outside the part's own rows."""
    blocks = [graph.read_block(number) for number in range(part.start, part.stop)]
    lengths, columns, weights = (np.concatenate(field) for field in zip(*blocks, strict=True))
    rows = _rows(graph, part)
    outside = (columns < rows.start) | (columns >= rows.stop)
    halo, numbers = np.unique(columns[outside], return_inverse=True)
    columns -= rows.start
    columns[outside] = len(lengths) + numbers
    return Subgraph(offsets_of(lengths), columns, weights, halo, 0)


def _take_step(graph: Graph, alpha: float, seeds: Seeds, step: _Step, part: slice) -> Array:
    subgraph = CACHE.get(
        (graph.catalog.folder, "part", part.start), lambda: _load_part(graph, part)
    )
    rows, halo = _rows(graph, part), subgraph.positions
    y = chebyshev.spread(seeds.positions, seeds.values, rows)
    current, previous = aligned_zeros(len(y) + len(halo), LANES), aligned_zeros(*y.shape)
    if step.current:
        current[: len(y)] = step.current.read(rows)
        current[len(y) :] = step.current.take(halo, cached=False)
    if step.previous:
        previous[:] = step.previous.read(rows)
    squares = chebyshev.step(subgraph, alpha, step.weight, y, current, previous)
    step.following.write(rows.start, previous)
    return squares


def _select(
    graph: Graph, solution: Table, seeds: Seeds, own: Array, keep: int, part: slice
) -> Best:
    rows, best = _rows(graph, part), Best.empty(len(own), keep)
    gains = graph.gains(range(part.start, part.stop))
    chebyshev.offer_solution(solution.read(rows), rows, seeds, gains, own, best)
    return best
