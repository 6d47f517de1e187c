"""`mr` and `trusted`: manifold ranking and its trusted-set re-ranking (Ohbuchi and Kurita)."""

from functools import partial

import numpy as np

from dask_rerank.arrays import Array, Lists, places_in
from dask_rerank.graph.build import EdgeRule, build_graph, link_queries
from dask_rerank.kernels.edges import Pairs
from dask_rerank.kernels.push import Seeds
from dask_rerank.knn import geometry
from dask_rerank.ranking.finish import complete
from dask_rerank.ranking.methods.base import Method
from dask_rerank.ranking.queries import ItemQueries, Queries
from dask_rerank.ranking.solver import Solver, item_seeds
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.table import Table


class ManifoldRanking(Method):
    closed_form = True

    @property
    def list_length(self) -> int:
        return int(max(self.options.graph_k, self.options.window or 0))

    @property
    def edges_per_item(self) -> int:
        return int(2 * self.options.graph_k)

    def build(self, job: Job) -> None:
        lists, catalog = self.space.neighbors, self.index.child("graph")
        k = min(self.options.graph_k, lists.length)
        sigma = catalog.facts["sigma"] = self._sigma(job, lists.values, k)
        build_graph(job, catalog, lists, EdgeRule(k, k, partial(_pair_weights, sigma)))

    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        return solver.solve(self.graph, self.options.alpha, self._seeds(queries), queries.own, top)

    def _sigma(self, job: Job, distances: Table, k: int) -> float:
        if self.settings.sigma is not None:
            return self.space.encoding.to_stored_units(self.settings.sigma)
        ranges = geometry.task_spans(len(distances), k)
        sums = job.map("build graph/sigma", partial(_sum_kth, distances, k), ranges)
        # The mean is zero only if every edge has length zero, and then any sigma serves.
        return float(sum(part["sum"] for part in sums) / len(distances)) or 1.0

    def _seeds(self, queries: Queries) -> Seeds:
        if isinstance(queries, ItemQueries):
            return item_seeds(queries.own, queries.neighbors.positions[:, :10])
        neighbors, distances = queries.neighbors.first(self.options.graph_k)
        log_weights = _log_gaussian(self.graph.catalog.facts["sigma"], distances)
        links = link_queries(self.graph, neighbors, log_weights, joining=False)
        return Seeds.of(neighbors, links * self.options.alpha)


class TrustedSet(ManifoldRanking):
    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        solve = partial(solver.solve, self.graph, self.options.alpha)
        seeds, near = self._seeds(queries), queries.neighbors.first(self.options.window).positions
        if near.size:
            first = solve(seeds, queries.own, near.shape[1])
            # Where the graph reaches too few items, plain order fills the first ranking.
            trusted = places_in(complete(first, queries).positions, near) >= 0
            positions = np.hstack([seeds.positions, np.where(trusted, near, -1)])
            seeds = Seeds.of(positions, np.hstack([seeds.values, trusted]))
        return solve(seeds, queries.own, top)


def _sum_kth(distances: Table, k: int, span: slice) -> dict[str, Array]:
    return {"sum": distances.read(span)[:, k - 1].sum(dtype=float)}


def _log_gaussian(sigma: float, distances: Array) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray(-0.5 * np.square(distances / np.float64(sigma)))


def _pair_weights(sigma: float, _: slice, pairs: Pairs) -> Array:
    return _log_gaussian(sigma, np.fmin(pairs.values, pairs.reverse_values))
