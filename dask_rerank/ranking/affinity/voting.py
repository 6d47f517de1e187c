"""Normalisation VII: A^2 / sigma^2, where the items past j in i's list vote on sigma.

Item l's vote is 2 A[l, i] over i's rank in l's list. Sigma is A / 2 plus the *cross term*: the
votes from j on, the n-th of them divided by n (equation 9 of the paper).
"""

from collections.abc import Iterator

import numpy as np
from scipy.special import digamma

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.kernels.ranks import count_nearer
from dask_rerank.knn import geometry
from dask_rerank.knn.lists import create_lists
from dask_rerank.ranking.affinity.base import Affinity
from dask_rerank.ranking.queries import Queries
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.lists import ListTables, lists_of
from dask_rerank.storage.table import Table

# Exact ranks need every item's whole sorted row in the store.
EXACT_ITEMS = 4096
_STEP_ENTRIES = 2**18


class Voting(Affinity):
    """A profile is a row's ascending distances, and the cross term at each of them."""

    has_units = False
    reorders = True
    keeps_symmetry = False

    @classmethod
    def extra_bytes(cls, count: int) -> tuple[int, int]:
        return 200 * _STEP_ENTRIES, 12 * count * (count if count <= EXACT_ITEMS else 100)

    @property
    def is_exact(self) -> bool:
        return super().is_exact and len(self.space) <= EXACT_ITEMS

    @property
    def _lists(self) -> ListTables:
        return lists_of(self.catalog.children["sorted"]) if self.is_exact else self.space.neighbors

    def fit(self, job: Job) -> None:
        count = len(self.space)
        if self.is_exact:
            create_lists(self.catalog.child("sorted"), count, count - 1)
            job.map("normalize/sort", self._store_sorted, geometry.task_spans(count, count - 1))
        else:
            self.note_estimate("votes")
        self.create("cross", self._lists.length)
        job.map("normalize/vote", self._store_cross, geometry.task_spans(count, self._lists.length))

    def of_items(self, positions: Array) -> Array:
        ascending = self._lists.values.take(positions)[:, : self._lists.length]
        return np.stack([ascending, self.catalog["cross"].take(positions)], axis=1)

    def of_new(self, queries: Queries, chosen: Array) -> Array:
        near = queries.plain(queries.list_length(self._lists.length), chosen)
        cross = self._cross(near.positions, near.values, queries.candidates)
        return np.stack([near.values, cross], axis=1)

    def between(self, profiles: Array, positions: Array, distances: Array) -> Array:
        ascending, cross = np.ascontiguousarray(profiles[:, 0]), profiles[:, 1]
        distances, last = np.ascontiguousarray(distances), cross.shape[1] - 1
        places = count_nearer(ascending, np.arange(len(cross)), distances, len(self.space) - 1)
        terms = np.take_along_axis(cross, np.minimum(places, last).astype(int), axis=1)
        terms *= (last + 1) / np.maximum(places + 1, last + 1)  # past the list, as votes fall
        sigmas = np.maximum(distances / 2 + terms, np.finfo(np.float32).tiny)
        return np.asarray(np.square(distances / sigmas))

    def back(self, profiles: Array, positions: Array, distances: Array) -> Array:
        """A query takes the sigma of the item whose place it would take."""
        rows, found = positions.ravel(), distances.reshape(-1, 1).copy()
        order = np.argsort(rows)
        for part in spans(len(rows), max(1, _STEP_ENTRIES // self._lists.length)):
            pairs = order[part]
            found[pairs] = self.between(self.of_items(rows[pairs]), rows[pairs, None], found[pairs])
        return found.reshape(positions.shape)

    def _store_sorted(self, span: slice) -> None:
        self._lists.write(
            span.start, self.space.nearest_to_items(indices_of(span), self._lists.length)
        )

    def _store_cross(self, span: slice) -> None:
        (near, distances), own = self._lists.read(span), indices_of(span)
        if self.space.is_matrix and self.is_exact:  # a voter's own distance may differ
            for chunk, rows, entries in _by_chunk(self.space.items["features"], near):
                columns = own[entries // near.shape[1]]
                distances.put(entries, self.space.encoding.distances(chunk[rows, columns]))
        self.catalog["cross"].write(span.start, self._cross(near, distances, len(self.space) - 1))

    def _cross(self, near: Array, distances: Array, candidates: int) -> Array:
        """``distances`` run from the listed items to the list's owner."""
        steps = spans(len(near), max(1, _STEP_ENTRIES // near.shape[1]))
        votes = (self._votes(near[part], distances[part]) for part in steps)
        return np.concatenate([_summed(part, candidates) for part in votes])

    def _votes(self, near: Array, distances: Array) -> Array:
        lists, nearer = self._lists, np.empty(near.shape)
        near, distances = np.ascontiguousarray(near), np.ascontiguousarray(distances)
        for chunk, rows, entries in _by_chunk(lists.values, near):
            ascending = np.ascontiguousarray(chunk[:, : lists.length])
            sought = distances.take(entries)[:, None]
            nearer.put(entries, count_nearer(ascending, rows, sought, len(self.space) - 1))
        return np.asarray(2 * distances / (nearer + 2))  # a voter is the first of its own list


def _summed(votes: Array, candidates: int) -> Array:
    """The cross term at every place at once: it is a correlation with 1, 1/2, 1/3, ..."""
    length = votes.shape[1]
    size = 1 << (2 * length - 1).bit_length()
    fading = np.fft.rfft(1 / np.arange(1, length + 1), size).conj()
    cross = np.fft.irfft(np.fft.rfft(votes, size) * fading, size)[:, :length]
    return np.asarray(np.maximum(cross + _unlisted(votes, candidates), 0), np.float32)


def _unlisted(votes: Array, candidates: int) -> Array:
    """What the items past the list add, if votes go on falling as one over their place."""
    length = votes.shape[1]
    places = np.arange(length)
    level = np.mean((votes * (places + 2))[:, length * 3 // 4 :], axis=1, keepdims=True)
    # The sum of 1 / ((l + 2)(l - p + 1)) over the unlisted places l, by partial fractions.
    own = digamma(candidates - places + 1) - digamma(length - places + 1)
    shared = digamma(candidates + 2) - digamma(length + 2)
    return np.asarray(level * (own - shared) / (places + 1))


def _by_chunk(table: Table, positions: Array) -> Iterator[tuple[Array, Array, Array]]:
    """Each chunk that is named, with its named rows and their flat places in ``positions``."""
    order = np.argsort(positions, axis=None)
    ascending = positions.take(order)
    firsts = np.searchsorted(ascending, np.arange(table.chunk_count + 1) * table.chunk_rows)
    for number in np.flatnonzero(np.diff(firsts)).tolist():
        part = slice(firsts[number], firsts[number + 1])
        yield table.chunk(number), ascending[part] % np.int64(table.chunk_rows), order[part]
