"""What the methods that work on one of the four graphs have in common."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of, power_of_two, spans
from dask_rerank.errors import SettingsError
from dask_rerank.graph.build import EdgeRule, build_graph
from dask_rerank.graph.rules import Linking
from dask_rerank.graph.stored import Graph
from dask_rerank.kernels.edges import Pairs
from dask_rerank.knn import geometry
from dask_rerank.knn.lists import create_lists
from dask_rerank.ranking.methods.normalized import Normalized
from dask_rerank.ranking.queries import ItemQueries, Queries
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import MAX_EPSILON_NEIGHBORS
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables
from dask_rerank.storage.table import Table

_STEP_ENTRIES = 2**20
_USUAL_K = 10  # sets the width of weights where a graph has no k


class Linked(Normalized):
    @property
    def depth(self) -> int:
        return max(self.graph_depth, self.settings.graph_k or 0, self.settings.window or 0)

    @property
    def graph_depth(self) -> int:
        return Linking.of(self.settings).depth

    @property
    def stored_per_item(self) -> int:
        return 2 * Linking.of(self.settings).linked

    @property
    def linking(self) -> Linking:
        return Linking.of(self.settings, self.affinity.unit)

    def link(
        self, job: Job, catalog: Catalog, weigh: Callable[[slice, Pairs], Array] | None = None
    ) -> Graph:
        """Store the graph: S for these logarithms of weights, or else the edges' lengths."""
        lists, linking = self.lists, self.linking
        if linking.longest is not None:
            linking = replace(linking, linked=self._most_within(job, linking.longest))
        linked, depth = min(linking.linked, lists.length), min(linking.depth, lists.length)
        if not linking.is_one_sided:
            rule = EdgeRule(linked, depth, weigh, keeps=linking.keeps)
            return build_graph(job, catalog, lists, rule)
        if not self.affinity.is_symmetric:
            lists = self._shortened(job, linked)
        graph = build_graph(job, catalog, lists, EdgeRule(linked, depth, weigh))
        job.scratch("shortened").delete_all()
        return graph

    def links(self, queries: Queries) -> tuple[Lists, Array]:
        """New queries' nearest items with the lengths of their edges, and which edges exist."""
        linking, lists = self.linking, self.lists
        near, lengths = queries.neighbors.first(linking.depth)
        back, ranks = lengths, np.ones(near.shape, int)
        if not self.affinity.is_symmetric and self.settings.affinity:
            back = self.affinity.to_queries(queries.unnormalized, near)
        if linking.returned:
            for part in spans(len(near), max(1, _STEP_ENTRIES // (near.shape[1] * lists.length))):
                theirs = lists.values.take(near[part])[..., : min(linking.depth, lists.length)]
                ranks[part] += np.sum(theirs < back[part, :, None], axis=2)
        lengths = np.minimum(lengths, back)
        return Lists(near, lengths), linking.keeps_new(lengths, ranks)

    def width(self, job: Job) -> float:
        """Sigma, or under a normalisation what Z is divided by: the mean k-th smallest."""
        if self.settings.sigma is not None:
            return self.space.encoding.to_stored_units(self.settings.sigma)
        values, k = self.lists.values, min(self.settings.graph_k or _USUAL_K, self.lists.length)
        ranges = geometry.task_spans(len(values), self.lists.length)
        sums = job.map("build graph/sigma", partial(_sum_kth, values, k), ranges)
        # The mean is zero only if every edge has length zero, and then any width serves.
        return float(sum(part["sum"] for part in sums) / len(values)) or 1.0

    def log_weights(self, width: float, lengths: Array) -> Array:
        """Of exp(-Z / width), or without a normalisation of exp(-d^2 / 2 width^2)."""
        with np.errstate(over="ignore"):
            relative = lengths / np.float64(width)
            return np.asarray(-relative if self.settings.affinity else -0.5 * np.square(relative))

    def _most_within(self, job: Job, longest: float) -> int:
        ranges = geometry.task_spans(len(self.space), self.lists.length)
        parts = job.map("build graph/count", partial(_count_within, self.lists, longest), ranges)
        most = max(int(part["most"]) for part in parts)
        if most > MAX_EPSILON_NEIGHBORS:
            limit = min(float(part["limit"]) for part in parts) / self.affinity.unit
            remedy = f"it must be below {limit:.6g}" if limit else "so many copies need --graph knn"
            raise SettingsError(
                f"--epsilon {self.settings.epsilon:g} gives an item more than "
                f"{MAX_EPSILON_NEIGHBORS} neighbours; {remedy}"
            )
        return max(most, 1)

    def _shortened(self, job: Job, k: int) -> ListTables:
        """The lists' first ``k``, each with the smaller of its two directions."""
        count = len(self.space)
        shortened = create_lists(Catalog(job.scratch("shortened")), count, k)
        # Few and large tasks, since each may read every row of a matrix.
        step = power_of_two(_STEP_ENTRIES / k, shortened.values.chunk_rows, _STEP_ENTRIES)
        job.map("build graph/shorten", partial(self._shorten, shortened), spans(count, step))
        return shortened

    def _shorten(self, shortened: ListTables, span: slice) -> None:
        lists, k = self.lists, shortened.length
        pieces = spans(span.stop, lists.values.chunk_rows, span.start)
        firsts = ([field.copy() for field in lists.read(piece).first(k)] for piece in pieces)
        near, values = map(np.concatenate, zip(*firsts, strict=True))
        back = self.affinity.to_queries(ItemQueries(self.space, indices_of(span)), near)
        shortened.write(span.start, Lists(near, np.minimum(values, back)))


def _sum_kth(values: Table, k: int, span: slice) -> dict[str, Array]:
    return {"sum": values.read(span)[:, k - 1].sum(dtype=float)}


def _count_within(lists: ListTables, longest: float, span: slice) -> dict[str, Array]:
    values = lists.read(span).first(MAX_EPSILON_NEIGHBORS + 1).values
    return {"most": np.sum(values <= longest, axis=1).max(), "limit": values[:, -1].min()}
