"""Each query's smallest Z: over its whole row, or else among its nearest by plain distance."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of, spans
from dask_rerank.kernels.ordering import Smallest
from dask_rerank.knn import geometry
from dask_rerank.knn.lists import create_lists
from dask_rerank.knn.measure import whole_rows
from dask_rerank.ranking.affinity.base import CHECKED_ITEMS, Affinity
from dask_rerank.ranking.queries import ItemQueries, Queries
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.lists import ListTables, lists_of

_STEP_ENTRIES = 2**20
_TIE = 1 + 1e-6


def candidates_for(depth: int) -> int:
    """How far down the plain list to look for this many by Z."""
    return max(64, min(4 * depth, depth + 200))


def stored_lists(affinity: Affinity) -> ListTables:
    return lists_of(affinity.catalog.children["neighbors"])


def store_lists(job: Job, affinity: Affinity, length: int) -> None:
    space = affinity.space
    lists = create_lists(affinity.catalog.child("neighbors"), len(space), length)
    ranges = geometry.task_spans(len(space), length)
    job.map("normalize/select", partial(_store_span, affinity), ranges)
    if affinity.reorders and not affinity.is_exact:
        checked = space.sample(affinity.settings.seed + 1, CHECKED_ITEMS)
        [found] = job.map("normalize/check lists", partial(_recall, affinity, lists), [checked])
        affinity.note_estimate("selection", selection_recall=float(found["recall"]))


@dataclass
class NormalizedQueries(Queries):
    """The queries of ``source``, with Z in the place of plain distance."""

    source: Queries
    affinity: Affinity

    @cached_property
    def neighbors(self) -> Lists:
        stored = stored_lists(self.affinity)
        if self.are_items:
            return stored.take(self.own)
        return self._search(self.list_length(stored.length), slice(None))

    @property
    def unnormalized(self) -> Queries:
        return self.source

    def encoded(self, chosen: Array | slice) -> Array:
        return self.source.encoded(chosen)

    def to_user_units(self, distances: Array) -> Array:
        return super().to_user_units(distances) if self.affinity.has_units else distances

    def _search(self, depth: int, chosen: Array | slice) -> Lists:
        return _select(self.affinity, self.source, np.arange(len(self))[chosen], depth)


def _select(affinity: Affinity, queries: Queries, chosen: Array, depth: int) -> Lists:
    if affinity.reorders and affinity.is_exact:
        return _over_whole_rows(affinity, queries, chosen, depth)
    found, ids = Lists.empty(len(chosen), depth), affinity.space.items["rows"]
    reach = min(candidates_for(depth) if affinity.reorders else depth, queries.candidates)
    for part in spans(len(chosen), max(1, _STEP_ENTRIES // reach)):
        near, distances = queries.plain(reach, chosen[part])
        values = affinity.between(affinity.profiles(queries, chosen[part]), near, distances)
        smallest = Smallest.empty(len(near), depth)
        smallest.offer(values, distances, ids.take(near), near, queries.own[chosen[part]])
        found.assign(part, smallest.sorted())
    return found


def _over_whole_rows(affinity: Affinity, queries: Queries, chosen: Array, depth: int) -> Lists:
    space, found = affinity.space, Lists.empty(len(chosen), depth)
    for part in affinity.batches(len(chosen)):
        own, profiles = queries.own[chosen[part]], affinity.profiles(queries, chosen[part])
        smallest = Smallest.empty(len(own), depth)
        for span, distances in whole_rows(space, queries.encoded(chosen[part]), own):
            positions = indices_of(span)[None]
            values = affinity.between(profiles, positions, distances)
            smallest.offer(values, distances, space.items["rows"].take(positions), positions, own)
        found.assign(part, smallest.sorted())
    return found


def _store_span(affinity: Affinity, span: slice) -> None:
    lists, space, found = stored_lists(affinity), affinity.space, []
    # The plain lists are longer, so they are read a chunk at a time.
    for part in spans(span.stop, space.neighbors.values.chunk_rows, span.start):
        queries = ItemQueries(space, indices_of(part))
        found.append(_select(affinity, queries, np.arange(len(queries)), lists.length))
    lists.write(span.start, Lists(*map(np.concatenate, zip(*found, strict=True))))


def _recall(affinity: Affinity, lists: ListTables, checked: Array) -> dict[str, Any]:
    queries = ItemQueries(affinity.space, checked)
    truth = _over_whole_rows(affinity, queries, np.arange(len(checked)), lists.length)
    return {"recall": np.mean(lists.take(checked).values <= truth.values[:, -1:] * _TIE)}
