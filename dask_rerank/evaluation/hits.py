"""Where the relevant items stand in a batch of rankings: all that any measure reads."""

from dataclasses import dataclass, replace

import numpy as np

from dask_rerank.arrays import Array, offsets_of


@dataclass(frozen=True)
class Hits:
    """``query``, ``place`` and ``order`` have an entry a hit, and the others one a query."""

    query: Array
    place: Array  # from 0, once junk is removed
    order: Array  # from 0, among the query's hits
    found: Array
    relevant: Array
    listed: Array  # results that are not junk

    @classmethod
    def of(cls, grades: Array, positives: tuple[int, ...], relevant: Array) -> "Hits":
        """Graded items that are not among the ``positives`` are junk."""
        count, depth = grades.shape
        graded = np.flatnonzero(grades != 0)
        found = np.diff(np.searchsorted(graded, np.arange(count + 1) * depth))
        query = np.repeat(np.arange(count), found)
        place, junk = graded - query * depth, np.zeros(count, np.int64)
        is_hit = np.isin(grades.ravel()[graded], positives, kind="sort")
        if not is_hit.all():
            junk = np.bincount(query[~is_hit], minlength=count)
            place -= np.cumsum(~is_hit) - offsets_of(junk)[query]
            query, place, found = query[is_hit], place[is_hit], found - junk
        order = np.arange(len(query)) - np.repeat(offsets_of(found)[:-1], found)
        return cls(query, place, order, found, relevant, depth - junk)

    def within(self, limits: Array) -> "Hits":
        """Only the hits among each query's first so many results."""
        if np.all(limits >= self.listed):
            return self
        kept = np.flatnonzero(self.place < np.repeat(limits, self.found))
        query = self.query[kept]
        found = np.bincount(query, minlength=len(limits))
        return replace(
            self, query=query, place=self.place[kept], order=self.order[kept], found=found
        )

    def total(self, terms: Array) -> Array:
        """Each query's sum of a term for each hit."""
        return np.bincount(self.query, terms, minlength=len(self.found))
