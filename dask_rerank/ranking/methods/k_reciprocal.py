"""`k-reciprocal`: Jaccard distances between sparse reciprocal neighbourhoods (Zhong et al.)."""

from collections.abc import Iterator

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of, spans
from dask_rerank.graph.inverted import ENTRY, build_inverted
from dask_rerank.graph.stored import Graph
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.overlap import shared_weights
from dask_rerank.kernels.places import places_in, summed
from dask_rerank.knn import geometry
from dask_rerank.knn.measure import Rim
from dask_rerank.ranking.methods.base import Method
from dask_rerank.ranking.queries import ItemQueries, Queries
from dask_rerank.ranking.solver import Solver
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.buckets import records_of
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables, lists_of

_STEP_ENTRIES = 2**19


class KReciprocal(Method):
    joint_by_default = True

    @property
    def list_length(self) -> int:
        return int(max(self.options.k1, self.options.k2 - 1))

    @property
    def stored_per_item(self) -> int:
        return self._width * (2 + int(self.options.k2) // 4)

    @property
    def _half(self) -> int:
        return round(int(self.options.k1) / 2)

    @property
    def _width(self) -> int:
        """The largest expanded set: each member adds under a third of its own smaller set."""
        return (int(self.options.k1) + 1) * (1 + self._half // 3)

    @property
    def _catalog(self) -> Catalog:
        return self.index.child("reciprocal")

    @property
    def _vectors(self) -> ListTables:
        return lists_of(self._catalog.child("vectors"))

    def build(self, job: Job) -> None:
        count, catalog, width = len(self.space), self._catalog, self._width
        Rim(self.space, catalog).find(job, self.settings.seed)
        ranges, rows = geometry.task_spans(count, width), geometry.list_chunk_rows(count, width)
        catalog.create("small_sets", (count, 1 + min(self._half, count - 1)), "int32", rows)
        job.map("build graph/sets", self._store_small_sets, ranges)
        vectors = catalog.child("vectors")
        vectors.create("positions", (count, width), "int32", rows)
        vectors.create("values", (count, width), "float32", rows)
        vectors.facts["length"] = width
        job.map("build graph/vectors", self._store_vectors, ranges)
        build_inverted(job, catalog.child("inverted"), count, self._entries, ranges)

    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        found, plain = Lists.empty(len(queries), top), queries.plain(top).positions
        inverted = Graph(self._catalog.children["inverted"])
        for step in self._steps(len(queries)):
            vectors = self._smoothed(queries, step)
            rows, numbers = np.unique(vectors.positions, return_inverse=True)
            postings, vectors = inverted.rows(rows), vectors._replace(positions=numbers)
            most = min(
                int(np.diff(postings[0])[numbers].sum(axis=1).max(initial=0)), len(self.space)
            )
            for within in spans(len(numbers), max(1, _STEP_ENTRIES // (most + top))):
                part = slice(step.start + within.start, step.start + within.stop)
                overlap = shared_weights(vectors.select(within), *postings, most)
                found.assign(part, self._best(queries, part, overlap, plain[part]))
        return found

    def _best(self, queries: Queries, part: slice, overlap: Lists, plain: Array) -> Lists:
        share, top = self.options.distance_weight, plain.shape[1]
        # An item that shares nothing can still come first by its distance alone.
        unshared = np.where((places_in(overlap.positions, plain) < 0) & (share > 0), plain, -1)
        candidates = np.hstack([overlap.positions, unshared])
        candidates[candidates == queries.own[part, None]] = -1
        similarity = np.pad(overlap.values / (2 - overlap.values), ((0, 0), (0, top)))
        distances = self._relative_distances(queries, part, candidates)
        scores = (1 - share) * similarity + share * (1 - distances)
        best = Best.empty(len(scores), top)
        best.offer_lists(Lists(candidates, -scores), self.space.items["rows"].take(candidates))
        return best.scores()

    def _steps(self, count: int) -> list[slice]:
        entries = (self.options.k1 + 1) * (self._half + 1) + 4 * self._width * self.options.k2
        return spans(count, max(1, min(_STEP_ENTRIES // entries, self.space.batch_rows)))

    def _relative_distances(self, queries: Queries, part: slice, positions: Array) -> Array:
        """Squared, over the square of the query's largest."""
        encoded = queries.encoded(part)
        farthest = Rim(self.space, self._catalog).farthest(encoded)[:, None]
        relative = self.space.distances_to(encoded, positions) / np.maximum(farthest, 1e-30)
        return np.asarray(np.square(np.minimum(relative, 1e15)))

    def _reciprocal(self, queries: Queries, part: slice, k: int) -> Array:
        """Each query, and those of its ``k`` nearest that have it among theirs."""
        own, (near, distances) = queries.own[part], queries.neighbors.select(part).first(k)
        theirs = self.space.neighbors.take(near, cached=True).first(k)
        if isinstance(queries, ItemQueries):
            mutual = np.any(theirs.positions == own[:, None, None], axis=2)
        else:
            mutual = np.sum(theirs.values < distances[..., None], axis=2) < k
        return np.column_stack([own, np.where(mutual, near, -1)])

    def _expanded(self, queries: Queries, part: slice) -> Lists:
        """V before smoothing."""
        members = self._reciprocal(queries, part, self.options.k1)
        sets = np.where(members[..., None] >= 0, self._catalog["small_sets"].take(members), -1)
        inside = places_in(members, sets.reshape(len(sets), -1)).reshape(sets.shape) >= 0
        accepted = 3 * inside.sum(axis=2) > 2 * np.sum(sets >= 0, axis=2)
        positions = np.hstack(
            [members, np.where(accepted[..., None], sets, -1).reshape(len(sets), -1)]
        )
        positions = summed(Lists(positions, np.zeros(positions.shape, np.float32))).positions
        distances = self._relative_distances(queries, part, positions)
        weights = np.where(positions >= 0, np.exp(-distances), 0)
        # A new query is in nobody's set, but it weighs exp(0) in its own.
        return Lists(
            positions,
            weights / (weights.sum(axis=1) + (queries.own[part] < 0))[:, None].astype(np.float32),
        )

    def _smoothed(self, queries: Queries, part: slice) -> Lists:
        """V: the mean over the query and its nearest, k2 in all."""
        if isinstance(queries, ItemQueries):
            own = self._vectors.take(queries.own[part], cached=True)
        else:
            own = self._expanded(queries, part)
        near = queries.neighbors.positions[part, : self.options.k2 - 1]
        theirs = self._vectors.take(near, cached=True)
        both = (np.hstack([a, b.reshape(len(near), -1)]) for a, b in zip(own, theirs, strict=True))
        positions, sums = summed(Lists(*both))
        return Lists(positions, sums / np.float32(1 + near.shape[1]))

    def _store_small_sets(self, span: slice) -> None:
        queries = ItemQueries(self.space, indices_of(span))
        sets = [self._reciprocal(queries, part, self._half) for part in self._steps(len(queries))]
        self._catalog["small_sets"].write(span.start, np.concatenate(sets))

    def _store_vectors(self, span: slice) -> None:
        queries = ItemQueries(self.space, indices_of(span))
        stored = Lists.empty(len(queries), self._width)
        for part in self._steps(len(queries)):
            vectors = self._expanded(queries, part)
            stored.first(vectors.positions.shape[1]).assign(part, vectors)
        self._vectors.write(span.start, stored)

    def _entries(self, span: slice) -> Iterator[Array]:
        queries, entries = ItemQueries(self.space, indices_of(span)), [np.empty(0, ENTRY)]
        for part in self._steps(len(queries)):
            positions, weights = self._smoothed(queries, part)
            used = positions >= 0
            holders = queries.own[part][np.nonzero(used)[0]]
            entries.append(records_of(target=positions[used], column=holders, weight=weights[used]))
        yield np.concatenate(entries)
