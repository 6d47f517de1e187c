"""The first round: a sharp graph on one descriptor, and the items related to each by diffusion."""

from dataclasses import dataclass

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of, spans
from dask_rerank.graph.build import EdgeRule, build_graph, link_queries
from dask_rerank.graph.stored import Graph
from dask_rerank.kernels.edges import Pairs
from dask_rerank.kernels.places import places_in
from dask_rerank.kernels.push import Seeds
from dask_rerank.knn import geometry
from dask_rerank.knn.lists import create_lists
from dask_rerank.knn.space import Space
from dask_rerank.ranking.local import LocalSolver
from dask_rerank.ranking.methods.auto.copies import GAP, Copies
from dask_rerank.ranking.queries import NewQueries, Queries
from dask_rerank.ranking.solver import Solver, item_seeds
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables, lists_of

LIST_LENGTH = 60
LINKS = 25
RELATED = 40
SCALE_RANK, SHARED_RANK = 7, 10
WIDTH, SHARPNESS = 8.0, 1.8
ALPHA = 0.9
BUDGET = 0.003
QUERY_GAIN = 2.0  # stands in for the mass that would flow back to an item of the graph
_COPY_CLOSENESS = 100  # more than diffusion gives: a query's near-copy comes first
_GATHER_QUERIES = 2048


@dataclass(frozen=True)
class FirstRound:
    space: Space
    catalog: Catalog
    fused: bool

    @property
    def depth(self) -> int:
        """Fusion looks for agreement past each descriptor's own best."""
        return RELATED * (2 if self.fused else 1)

    @property
    def budget(self) -> float:
        return BUDGET / (3 if self.fused else 1)

    @property
    def copies(self) -> Copies:
        return Copies(self.space, self.catalog.child("copies"))

    @property
    def graph(self) -> Graph:
        return Graph(self.catalog.child("graph"))

    @property
    def related(self) -> ListTables:
        return lists_of(self.catalog.child("related"))

    @property
    def clustering(self) -> float:
        """The share of two-step paths through near neighbours that end at a near neighbour."""
        return float(self.catalog.facts["clustering"])

    def build(self, job: Job, seed: int) -> None:
        count = len(self.space)
        ranges = geometry.task_spans(count, LIST_LENGTH)
        self.catalog.create("scales", (count,), "float32", geometry.block_rows(count))
        job.map("build graph/scales", self._store_scales, ranges)
        [found] = job.map("build graph/clustering", self._measure_clustering, [seed])
        self.catalog.facts["clustering"] = float(found["clustering"])
        rule = EdgeRule(LINKS, LIST_LENGTH, self._pair_weights)
        build_graph(job, self.graph.catalog, self.copies.distinct_lists, rule)
        create_lists(self.catalog.child("related"), count, self.depth)
        job.map("diffuse", self._store_related, ranges)

    def relate(self, queries: NewQueries, solver: Solver) -> Lists:
        """What `related` would hold for new queries."""
        near, distances = self.copies.distinct(queries.neighbors, queries.own).first(LINKS)
        ranks = np.empty(near.shape, np.float32)
        for part in spans(len(near), _GATHER_QUERIES):
            # A query's rank in an item's list is where its distance falls.
            theirs = self.copies.distinct_lists.values.take(near[part])[..., :LIST_LENGTH]
            ranks[part] = 1 + np.sum(theirs < distances[part, :, None], axis=2)
        ranks *= np.arange(1, near.shape[1] + 1)
        with np.errstate(over="ignore", invalid="ignore"):
            logs = self._log_weights(distances, _scales(distances)[:, None], near, ranks)
        links = link_queries(self.graph, near, logs, joining=True)
        seeds = Seeds.of(near, QUERY_GAIN * ALPHA * links)
        return solver.solve(self.graph, ALPHA, seeds, queries.own, self.depth, self.budget)

    def closeness(self, queries: Queries) -> Lists:
        """The neighbours within a query's scale, each with how far within it lies."""
        near, distances = self.copies.distinct(queries.neighbors, queries.own).first(SCALE_RANK)
        scales = _scales(distances)[:, None]
        closeness = 1 - np.minimum(distances, scales) / scales
        if near.shape[1] > 1:
            closeness[:, 0] += _COPY_CLOSENESS * (distances[:, 0] < GAP * distances[:, 1])
        return Lists(near, closeness)

    def _store_scales(self, span: slice) -> None:
        distances = self.copies.distinct_lists.values.read(span)
        self.catalog["scales"].write(span.start, _scales(distances))

    def _measure_clustering(self, seed: int) -> dict[str, float]:
        neighbors = self.copies.distinct_lists.positions
        near = neighbors.take(self.space.sample(seed), cached=False)[:, :SHARED_RANK]
        theirs = neighbors.take(near, cached=False)[..., :SHARED_RANK]
        ends = np.where(near[..., None] >= 0, theirs, -1).reshape(len(near), -1)
        closed, paths = int(np.sum(places_in(near, ends) >= 0)), int(np.sum(ends >= 0))
        return {"clustering": closed / paths if closed else 1 / SHARED_RANK**2}

    def _log_weights(self, distances: Array, scales: Array, others: Array, ranks: Array) -> Array:
        relative = (distances / scales) * (distances / self.catalog["scales"].take(others))
        return np.asarray(-SHARPNESS * self.clustering * (WIDTH * relative + np.log(ranks)))

    def _pair_weights(self, span: slice, pairs: Pairs) -> Array:
        scales = np.repeat(self.catalog["scales"].read(span), np.diff(pairs.starts))
        distances = np.fmin(pairs.values, pairs.reverse_values)
        return self._log_weights(distances, scales, pairs.others, pairs.ranks * pairs.reverse_ranks)

    def _store_related(self, span: slice) -> None:
        own, near = indices_of(span), self.copies.distinct_lists.positions.read(span)[:, :LINKS]
        seeds, keep = item_seeds(own, near), self.related.length
        found = LocalSolver().solve(self.graph, ALPHA, seeds, own, keep, self.budget)
        self.related.write(span.start, found)


def _scales(distances: Array) -> Array:
    """The distance at `SCALE_RANK`, or the last one of a shorter list."""
    first = distances[:, :SCALE_RANK]
    return np.asarray(first.max(axis=1, where=np.isfinite(first), initial=1e-30))
