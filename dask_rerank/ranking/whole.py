"""The global solver, for a graph that fits a worker, and what it shares with the split one."""

from abc import ABC, abstractmethod

import numpy as np

from dask_rerank.arrays import Array, Lists, aligned_zeros, spans
from dask_rerank.errors import ConvergenceError
from dask_rerank.graph.stored import EDGE_BYTES, Graph
from dask_rerank.kernels import chebyshev
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.push import SMALLEST_SCORE, Seeds
from dask_rerank.kernels.simd import LANES

NODE_BYTES = 5 * 4 * LANES + 24
_FIRST_ERROR = 1e-7
_ERROR_PER_SCORE = 1e-3


def residual_limit(alpha: float) -> float:
    """The largest accepted norm of the residual, relative to the seeds. Float32 sets it."""
    return 4e-6 / (1 - alpha)


def whole_bytes(graph: Graph) -> int:
    return int(graph.catalog.facts["edges"] * EDGE_BYTES + len(graph) * NODE_BYTES)


class GlobalSolver(ABC):
    """Iterates over every edge. It has no use for a budget."""

    def solve(
        self,
        graph: Graph,
        alpha: float,
        seeds: Seeds,
        own: Array,
        keep: int,
        budget: float | None = None,
    ) -> Lists:
        norms = np.linalg.norm(seeds.values.astype(float), axis=1).clip(SMALLEST_SCORE)[:, None]
        unit = Seeds.of(seeds.positions, seeds.values / norms, seeds.bonus / norms)
        found, pending, error = Lists.empty(len(own), keep), np.arange(len(own)), _FIRST_ERROR
        while len(pending):
            weights = chebyshev.step_weights(alpha, error)
            best = Best.empty(len(pending), keep)
            squares = self._iterate(graph, alpha, weights, unit.select(pending), own[pending], best)
            if not (worst := np.sqrt(squares.max())) <= residual_limit(alpha):
                raise ConvergenceError(
                    f"the global solver ended at a residual of {worst:.1e}, above "
                    f"{residual_limit(alpha):.1e}; try a smaller --alpha"
                )
            found.assign(pending, best.scores())
            # A list that ends in scores as small as the error needs more steps.
            unsure = found.values[pending, -1] * _ERROR_PER_SCORE < error
            pending, error = pending[unsure & (error > SMALLEST_SCORE**0.9)], error**2
        scores = (found.values * norms).astype(np.float32)
        reached = scores > SMALLEST_SCORE
        return Lists(np.where(reached, found.positions, -1), scores * reached)

    @abstractmethod
    def _iterate(
        self, graph: Graph, alpha: float, weights: list[float], seeds: Seeds, own: Array, best: Best
    ) -> Array:
        """Take these steps, offer ``best`` the solutions and return their squared residuals."""


class WholeGraphSolver(GlobalSolver):
    def _iterate(
        self, graph: Graph, alpha: float, weights: list[float], seeds: Seeds, own: Array, best: Best
    ) -> Array:
        blocks, rows = range(graph.block_count), slice(0, len(graph))
        subgraph, gains = graph.region(blocks).subgraph, graph.gains(blocks)
        residuals = []
        for group in spans(len(own), LANES):
            chosen = seeds.select(group)
            y = chebyshev.spread(chosen.positions, chosen.values, rows)
            current, previous = aligned_zeros(*y.shape), aligned_zeros(*y.shape)
            for weight in weights:
                squares = chebyshev.step(subgraph, alpha, weight, y, current, previous)
                current, previous = previous, current
            chebyshev.offer_solution(current, rows, chosen, gains, own[group], best.select(group))
            residuals.append(squares)
        return np.concatenate(residuals)
