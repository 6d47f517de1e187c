"""`auto`: diffuse on a sharp graph, build a second graph from the result, and diffuse on that.

docs/auto.md gives the formulas and what each part contributes.
"""

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of, places_in, spans
from dask_rerank.graph.build import EdgeRule, build_graph, link_queries
from dask_rerank.graph.stored import Graph
from dask_rerank.kernels.edges import Pairs
from dask_rerank.kernels.push import Seeds
from dask_rerank.knn import geometry
from dask_rerank.knn.lists import create_lists, neighbor_tables
from dask_rerank.ranking.local import LocalSolver
from dask_rerank.ranking.methods.base import Method
from dask_rerank.ranking.queries import ItemQueries, Queries
from dask_rerank.ranking.solver import Solver, item_seeds
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables

LIST_LENGTH = 60
FIRST_LINKS, SECOND_LINKS = 25, 40
SCALE_RANK, SHARED_RANK = 7, 10
WIDTH, SHARPNESS = 8.0, 1.8
FIRST_ALPHA, SECOND_ALPHA = 0.9, 0.97
BUDGET = 0.003
DIRECT_SHARE = 0.3
QUERY_GAIN = 2.0
_LOWEST_LOG = -27.6
_SAMPLE_ITEMS = 4096


class Auto(Method):
    @property
    def list_length(self) -> int:
        return LIST_LENGTH

    @property
    def edges_per_item(self) -> int:
        return 2 * SECOND_LINKS

    @property
    def stored_per_item(self) -> int:
        return 2 * FIRST_LINKS + 3 * SECOND_LINKS

    @property
    def first(self) -> Catalog:
        return self.index.child("first")

    @property
    def related(self) -> ListTables:
        return ListTables(self.first["related"], self.first["relatedness"])

    def build(self, job: Job) -> None:
        lists, count = neighbor_tables(self.space.items), len(self.space)
        self.first.create("scales", (count,), "float32", geometry.block_rows(count))
        ranges = geometry.task_spans(count, LIST_LENGTH)
        job.map("build graph/scales", self._store_scales, ranges)
        [found] = job.map("build graph/clustering", self._clustering, [self.settings.seed])
        self.first.facts["clustering"] = float(found["clustering"])
        rule = EdgeRule(FIRST_LINKS, LIST_LENGTH, self._first_weights)
        build_graph(job.within("first"), self.first.child("graph"), lists, rule)
        create_lists(self.first, ("related", "relatedness"), count, min(SECOND_LINKS, count - 1))
        job.map("diffuse", self._store_related, ranges)
        rule = EdgeRule(SECOND_LINKS, SECOND_LINKS, _second_weights, -0.5)
        build_graph(job.within("second"), self.index.child("graph"), self.related, rule)

    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        if isinstance(queries, ItemQueries):
            related = self.related.take(queries.own)
            seeds = item_seeds(queries.own, related.positions, DIRECT_SHARE * related.values)
        else:
            related = self._relate_new(queries, solver)
            with np.errstate(divide="ignore"):
                links = link_queries(self.graph, related.positions, np.log(related.values) / 2)
            seeds = Seeds.of(
                related.positions, SECOND_ALPHA * links.values, DIRECT_SHARE * related.values
            )
        return solver.solve(self.graph, SECOND_ALPHA, seeds, queries.own, top, BUDGET)

    def _store_scales(self, span: slice) -> None:
        self.first["scales"].write(span.start, _scales(self.space.items["distances"].read(span)))

    def _clustering(self, seed: int) -> dict[str, float]:
        neighbors, count = self.space.items["neighbors"], len(self.space)
        sample = np.random.default_rng(seed).choice(count, min(count, _SAMPLE_ITEMS), replace=False)
        near = neighbors.take(sample, cached=False)[:, :SHARED_RANK]
        theirs = neighbors.take(near, cached=False)[..., :SHARED_RANK].reshape(len(near), -1)
        return {"clustering": float(np.mean(places_in(near, theirs) >= 0))}

    def _log_weights(self, distances: Array, scales: Array, others: Array, ranks: Array) -> Array:
        relative = (distances / scales) * (distances / self.first["scales"].take(others))
        cost = WIDTH * relative + np.log(ranks)
        return np.asarray(np.fmax(-SHARPNESS * self.first.facts["clustering"] * cost, _LOWEST_LOG))

    def _first_weights(self, span: slice, pairs: Pairs) -> Array:
        scales = np.repeat(self.first["scales"].read(span), np.diff(pairs.starts))
        distances = np.fmin(pairs.values, pairs.reverse_values)
        return self._log_weights(distances, scales, pairs.others, pairs.ranks * pairs.reverse_ranks)

    def _store_related(self, span: slice) -> None:
        own, near = indices_of(span), self.space.items["neighbors"].read(span)[:, :FIRST_LINKS]
        graph, keep = Graph(self.first.child("graph")), self.related.length
        found = LocalSolver().solve(graph, FIRST_ALPHA, item_seeds(own, near), own, keep, BUDGET)
        self.related.write(span.start, found)

    def _relate_new(self, queries: Queries, solver: Solver) -> Lists:
        near, distances = queries.neighbors.first(FIRST_LINKS)
        reverse = np.empty(near.shape, np.float32)
        for part in spans(len(near), 2048):
            theirs = self.space.items["distances"].take(near[part])
            reverse[part] = 1 + np.sum(theirs < distances[part, :, None], axis=2)
        ranks = reverse * np.arange(1, near.shape[1] + 1)
        with np.errstate(over="ignore"):
            logs = self._log_weights(distances, _scales(distances)[:, None], near, ranks)
        graph = Graph(self.first.child("graph"))
        seeds = Seeds.of(near, QUERY_GAIN * FIRST_ALPHA * link_queries(graph, near, logs).values)
        return solver.solve(graph, FIRST_ALPHA, seeds, queries.own, SECOND_LINKS, BUDGET)


def _scales(distances: Array) -> Array:
    return np.asarray(np.maximum(distances[:, :SCALE_RANK].max(axis=1), np.float32(1e-30)))


def _second_weights(_: slice, pairs: Pairs) -> Array:
    return np.asarray(np.log(np.fmax(pairs.values, pairs.reverse_values)) / 2)
