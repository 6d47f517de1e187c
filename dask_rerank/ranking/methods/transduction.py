"""`transduction`: a fixed number of steps of label propagation near the query (Yang et al.)."""

from collections.abc import Iterator

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of, spans
from dask_rerank.kernels.propagation import absorbed, gaussian
from dask_rerank.knn import geometry
from dask_rerank.knn.measure import distances_within
from dask_rerank.ranking.finish import settle_ties
from dask_rerank.ranking.methods.base import Needs
from dask_rerank.ranking.methods.linked import Linked
from dask_rerank.ranking.queries import Queries
from dask_rerank.ranking.solver import Solver
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.table import Table

STEPS = 5000  # part of the method: in the limit every item has f = 1
WIDTH_SHARE = 0.27
_BATCH_BYTES = 24 * 2**20
_PAIR_BYTES = 48  # for each pair of the one window that is being solved


class Transduction(Linked):
    """It links every pair of a window, unless it is given a graph."""

    @property
    def stored_per_item(self) -> int:
        return super().stored_per_item if self.settings.graph else 0

    @property
    def _spreads(self) -> Table:
        """Each item's mean distance to its k nearest."""
        return self.index.child("transduction")["spreads"]

    def needs(self, count: int) -> Needs:
        needs, pairs = super().needs(count), min(self.options.window, count) ** 2
        return needs._replace(ranking=needs.ranking + 2 * _BATCH_BYTES + pairs * _PAIR_BYTES)

    def build(self, job: Job) -> None:
        super().build(job)
        count, length = len(self.space), self.lists.length
        chunk_rows = geometry.list_chunk_rows(count, length)
        self.index.child("transduction").create("spreads", (count,), "float64", chunk_rows)
        job.map("build graph/spreads", self._store_spreads, geometry.task_spans(count, length))
        if self.settings.graph:
            self.link(job, self.index.child("graph"))

    def score(self, queries: Queries, top: int, solver: Solver) -> Lists:
        near = np.ascontiguousarray(queries.neighbors.positions[:, : self.options.window])
        found = Lists.empty(len(queries), max(top, near.shape[1]))
        if not near.size:
            return found
        spreads = np.column_stack([self._spreads.take(near), self._spread_of(queries.neighbors)])
        widths = spreads * (WIDTH_SHARE / 2)
        windows = self._along_edges if self.settings.graph else self._all_pairs
        for query, distances in enumerate(windows(queries, near)):
            f = absorbed(gaussian(distances, widths[query], widths[query]), STEPS)
            reached = np.argsort(-f, kind="stable")[: np.count_nonzero(f)]
            found.positions[query, : len(reached)] = near[query, reached]
            # f spans more orders of magnitude than float32 does.
            found.values[query, : len(reached)] = 1 / (1 - np.log(f[reached].clip(max=1)))
        return settle_ties(found, queries).first(top)

    def _spread_of(self, lists: Lists) -> Array:
        return np.asarray(lists.values[:, : self.options.graph_k].mean(axis=1, dtype=float))

    def _store_spreads(self, span: slice) -> None:
        self._spreads.write(span.start, self._spread_of(self.lists.read(span)))

    def _all_pairs(self, queries: Queries, near: Array) -> Iterator[Array]:
        """For each query, Z from its near items to each other and, in a last column, to it."""
        space, affinity, size = self.space, self.affinity, near.shape[1]
        if queries.are_items:
            windows = np.column_stack([near, queries.own])
        else:
            windows, back = near, affinity.to_queries(queries.unnormalized, near)
        member_bytes = 4 * size if space.is_matrix else space.items["features"].row_bytes
        for part in spans(len(near), max(1, _BATCH_BYTES // (size * member_bytes))):
            squares = distances_within(space, windows[part])
            for query, distances in zip(indices_of(part), squares, strict=True):
                profiles = affinity.of_items(near[query])
                values = affinity.between(profiles, windows[query, None], distances[:size])
                yield values if queries.are_items else np.column_stack([values, back[query]])

    def _along_edges(self, queries: Queries, near: Array) -> Iterator[Array]:
        """Likewise with the lengths of the graph's edges, and infinity where there is none."""
        size = near.shape[1]
        if not queries.are_items:
            (_, lengths), kept = self.links(queries)
            links = np.where(kept, lengths, np.inf)[:, :size]
        for query, window in enumerate(np.column_stack([near, queries.own])):
            order = np.argsort(window)
            starts, columns, lengths = self.graph.rows(window[order])
            places = np.searchsorted(window[order], columns).clip(max=size)
            rows, inside = np.repeat(order, np.diff(starts)), window[order[places]] == columns
            values = np.full((size + 1, size + 1), np.inf, np.float32)
            values[rows[inside], order[places[inside]]] = lengths[inside]
            if not queries.are_items:
                values[: links.shape[1], size] = links[query]
            yield values[:size]
