"""A batch of queries: items of the index, or new vectors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.knn.space import Space


@dataclass
class Queries(ABC):
    """``own`` holds each query's position in the index, or -1 for a new one."""

    space: Space
    own: Array

    def __len__(self) -> int:
        return len(self.own)

    @property
    @abstractmethod
    def neighbors(self) -> Lists:
        """The nearest items, as many as the index stores for each of its own."""

    def plain(self, depth: int, chosen: Array | slice = slice(None)) -> Lists:
        """The ``depth`` nearest items of the chosen queries, with their distances."""
        if depth <= self.neighbors.positions.shape[1]:
            return self.neighbors.select(chosen).first(depth)
        return self._search(depth, chosen)

    @abstractmethod
    def encoded(self, chosen: slice) -> Array:
        """The chosen queries' features, or their rows of the matrix."""

    @abstractmethod
    def _search(self, depth: int, chosen: Array | slice) -> Lists: ...


@dataclass
class ItemQueries(Queries):
    @cached_property
    def neighbors(self) -> Lists:
        return self.space.neighbors.take(self.own)

    def encoded(self, chosen: slice) -> Array:
        return self.space.items["features"].take(self.own[chosen])

    def _search(self, depth: int, chosen: Array | slice) -> Lists:
        return self.space.nearest_to_items(self.own[chosen], depth)


class NewQueries(Queries):
    """``columns`` holds the encoded rows of each of the index's descriptors, side by side."""

    def __init__(self, space: Space, columns: Array) -> None:
        super().__init__(space, np.full(len(columns), -1, np.int32))
        self._columns = columns
        self.vectors = np.ascontiguousarray(columns[:, : space.encoding.stored_width])

    def encoded(self, chosen: slice) -> Array:
        return self.vectors[chosen]

    def in_next(self, space: Space) -> "NewQueries":
        """The same queries as the next descriptor sees them."""
        return NewQueries(space, self._columns[:, self.vectors.shape[1] :])

    @cached_property
    def neighbors(self) -> Lists:
        stored = self.space.neighbors.length
        # In a small index every item lists all the others, and a new query has one more.
        return self._search(stored + (stored == len(self.space) - 1), slice(None))

    def _search(self, depth: int, chosen: Array | slice) -> Lists:
        return self.space.nearest(self.vectors[chosen], self.own[chosen], depth)
