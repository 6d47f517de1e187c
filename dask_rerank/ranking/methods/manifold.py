"""`mr` and `trusted`: manifold ranking and its trusted-set re-ranking (Ohbuchi and Kurita)."""

from functools import partial

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.graph.build import link_queries
from dask_rerank.kernels.edges import Pairs
from dask_rerank.kernels.places import places_in
from dask_rerank.kernels.push import Seeds
from dask_rerank.ranking.finish import complete
from dask_rerank.ranking.methods.linked import Linked
from dask_rerank.ranking.queries import Queries
from dask_rerank.ranking.solver import Solver, item_seeds
from dask_rerank.runtime.runner import Job


class ManifoldRanking(Linked):
    closed_form = True

    @property
    def edges_per_item(self) -> int:
        return self.stored_per_item

    def build(self, job: Job) -> None:
        super().build(job)
        catalog = self.index.child("graph")
        width = catalog.facts["sigma"] = self.width(job)
        self.link(job, catalog, partial(self._pair_weights, width))

    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        return solver.solve(self.graph, self.options.alpha, self._seeds(queries), queries.own, top)

    def _pair_weights(self, width: float, _: slice, pairs: Pairs) -> Array:
        return self.log_weights(width, pairs.lengths)

    def _seeds(self, queries: Queries) -> Seeds:
        if queries.are_items:
            return item_seeds(queries.own, queries.neighbors.positions[:, :10])
        (near, lengths), kept = self.links(queries)
        logs = self.log_weights(self.graph.catalog.facts["sigma"], lengths)
        links = link_queries(self.graph, np.where(kept, near, -1), logs, joining=False)
        return Seeds.of(near, links * self.options.alpha)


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
