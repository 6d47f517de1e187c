"""Near-copies count once, so that they cannot take all of each other's edges.

Each group has a leader. It alone is in the graphs, and the others share its score.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of
from dask_rerank.kernels.places import places_in
from dask_rerank.knn import geometry
from dask_rerank.knn.lists import create_lists
from dask_rerank.knn.space import Space
from dask_rerank.ranking.finish import settle_ties
from dask_rerank.ranking.queries import Queries
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables, lists_of
from dask_rerank.storage.table import Table

GAP = 0.2  # copies are this much nearer than whatever follows them in a list
FEWEST = 5  # fewer do no harm


@dataclass(frozen=True)
class Copies:
    space: Space
    catalog: Catalog

    def __bool__(self) -> bool:
        return "leaders" in self.catalog.tables

    @property
    def distinct_lists(self) -> ListTables:
        """Each leader's nearest other leaders. The lists of the other items are empty."""
        return lists_of(self.catalog.children["lists"]) if self else self.space.neighbors

    def find(self, job: Job) -> None:
        count, length = len(self.space), self.space.neighbors.length
        ranges, block_rows = geometry.task_spans(count, length), geometry.block_rows(count)
        proposed = Table(job.work / "proposed", (count,), "int32", block_rows)
        found = job.map("find copies/gaps", partial(self._propose, proposed), ranges)
        if not any(part["followers"] for part in found):
            return
        self.catalog.create("leaders", (count,), "int32", block_rows)
        self.catalog.create("sizes", (count,), "int32", block_rows)
        create_lists(self.catalog.child("lists"), count, length)
        job.map("find copies/leaders", partial(self._confirm, proposed), ranges)
        job.map("find copies/lists", self._store_lists, ranges)

    def leaders(self, positions: Array) -> Array:
        return np.where(positions >= 0, self.catalog["leaders"].take(positions), -1)

    def distinct(self, lists: Lists, own: Array) -> Lists:
        """Lists of leaders, each at its nearest member's distance, padded with infinity."""
        if not self:
            return lists
        leaders = self.leaders(lists.positions)
        kept = (places_in(leaders, leaders) == np.arange(leaders.shape[1])) & (
            leaders != own[:, None]
        )
        distances = np.where(kept, lists.values, np.float32(np.inf))
        return Lists(np.where(kept, leaders, -1), distances).compacted()

    def expand(self, leaders: Lists, queries: Queries, top: int) -> Lists:
        """The first ``top`` items once each leader is joined by its followers."""
        # A group is ordered by distance to the query, so the last one must be expanded whole.
        length, own = top + 1 + self.space.neighbors.length, queries.own
        ranked = Lists.empty(len(own), length)
        ranked.first(leaders.positions.shape[1]).assign(slice(None), leaders)
        sizes = np.maximum(self.catalog["sizes"].take(ranked.positions), 1)
        ends = np.minimum(np.cumsum(sizes, axis=1), length)
        counts = np.diff(ends, prepend=0).ravel()
        positions, scores, firsts = (
            np.repeat(field.ravel(), counts).reshape(-1, length)
            for field in (*ranked, ends - counts.reshape(ends.shape))
        )
        member = np.arange(length) - firsts
        groups, numbers = np.unique(positions[member > 0], return_inverse=True)
        near = self.space.neighbors.take(groups).positions
        order = np.argsort(self.leaders(near) != groups[:, None], axis=1, kind="stable")
        positions[member > 0] = np.take_along_axis(near, order, axis=1)[
            numbers, member[member > 0] - 1
        ]
        positions[positions == own[:, None]] = -1
        expanded = Lists(positions, scores * (positions >= 0)).compacted()
        return settle_ties(expanded, queries).first(top)

    def _propose(self, proposed: Table, span: slice) -> dict[str, bool]:
        """The lowest row among an item and its copies, which end at its list's last wide gap."""
        own, distances = indices_of(span), self.space.neighbors.values.read(span)
        distances = distances[:, FEWEST - 1 : self.space.neighbors.length]
        gaps = distances[:, :-1] < GAP * distances[:, 1:]
        rows, chosen = np.flatnonzero(gaps.any(axis=1)), own.copy()
        if len(rows):
            counts = FEWEST - 1 + gaps.shape[1] - gaps[rows, ::-1].argmax(axis=1)
            group = np.column_stack([own[rows], self.space.neighbors.read(span).positions[rows]])
            inside = np.arange(group.shape[1]) <= counts[:, None]
            lowest = np.where(inside, self.space.items["rows"].take(group), len(self.space)).argmin(
                1
            )
            chosen[rows] = group[np.arange(len(rows)), lowest]
        proposed.write(span.start, chosen)
        return {"followers": bool(np.any(chosen != own))}

    def _confirm(self, proposed: Table, span: slice) -> None:
        """An item follows a leader that follows nobody and that lists it."""
        own, leaders = indices_of(span), proposed.read(span)
        rows = np.flatnonzero(leaders != own)
        listed = np.any(
            self.space.neighbors.take(leaders[rows]).positions == own[rows, None], axis=1
        )
        refused = rows[~listed | (proposed.take(leaders[rows]) != leaders[rows])]
        leaders = leaders.copy()
        leaders[refused] = own[refused]
        self.catalog["leaders"].write(span.start, leaders)

    def _store_lists(self, span: slice) -> None:
        own, lists = indices_of(span), self.space.neighbors.read(span)
        followers = np.sum(self.leaders(lists.positions) == own[:, None], axis=1, dtype=np.int32)
        self.catalog["sizes"].write(span.start, np.asarray(1 + followers))
        distinct, follows = self.distinct(lists, own), self.leaders(own) != own
        distinct.positions[follows], distinct.values[follows] = -1, np.inf
        self.distinct_lists.write(span.start, distinct)
