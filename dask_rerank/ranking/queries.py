"""A batch of queries: items of the index, or new vectors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dask_rerank.arrays import Array, Lists, spans
from dask_rerank.knn.space import Space


@dataclass
class Queries(ABC):
    """``own`` holds each query's position in the index, or -1 for a new one."""

    space: Space
    own: Array

    def __len__(self) -> int:
        return len(self.own)

    @property
    def are_items(self) -> bool:
        return bool(np.all(self.own >= 0))

    @property
    def candidates(self) -> int:
        return len(self.space) - self.are_items

    @property
    def unnormalized(self) -> "Queries":
        return self

    def list_length(self, stored: int) -> int:
        """In a small index every item lists all the others, and a new query has one more."""
        return self.candidates if stored == len(self.space) - 1 else stored

    def to_user_units(self, distances: Array) -> Array:
        return self.space.encoding.to_user_units(distances)

    @property
    @abstractmethod
    def neighbors(self) -> Lists:
        """The nearest items, as many as the index stores for each of its own."""

    def plain(self, depth: int, chosen: Array | slice = slice(None)) -> Lists:
        """The ``depth`` nearest items of the chosen queries, with their distances."""
        if depth <= self.neighbors.positions.shape[1]:
            return self.neighbors.select(chosen).first(depth)
        return self._search(depth, chosen)

    def distances(self, positions: Array) -> Array:
        """The plain distance to each query's own list of items, in the user's units."""
        found = np.empty(positions.shape, np.float32)
        for part in spans(len(self), self.space.batch_rows):
            found[part] = self.space.distances_to(self.encoded(part), positions[part])
        return self.space.encoding.to_user_units(np.where(positions >= 0, found, np.float32("nan")))

    def select(self, chosen: Array) -> "Queries":
        return ItemQueries(self.space, self.own[chosen])

    @abstractmethod
    def encoded(self, chosen: Array | slice) -> Array:
        """The chosen queries' features, or their rows of the matrix."""

    @abstractmethod
    def _search(self, depth: int, chosen: Array | slice) -> Lists: ...


@dataclass
class ItemQueries(Queries):
    @cached_property
    def neighbors(self) -> Lists:
        return self.space.neighbors.take(self.own)

    def encoded(self, chosen: Array | slice) -> Array:
        return self.space.encoded(self.own[chosen])

    def _search(self, depth: int, chosen: Array | slice) -> Lists:
        return self.space.nearest_to_items(self.own[chosen], depth)


class NewQueries(Queries):
    """``columns`` holds the encoded rows of each of the index's descriptors, side by side."""

    def __init__(self, space: Space, columns: Array) -> None:
        super().__init__(space, np.full(len(columns), -1, np.int32))
        self._columns = columns
        self.vectors = np.ascontiguousarray(columns[:, : space.encoding.stored_width])

    def encoded(self, chosen: Array | slice) -> Array:
        return self.vectors[chosen]

    def select(self, chosen: Array) -> "NewQueries":
        return NewQueries(self.space, self._columns[chosen])

    def in_next(self, space: Space) -> "NewQueries":
        """The same queries as the next descriptor sees them."""
        return NewQueries(space, self._columns[:, self.vectors.shape[1] :])

    @cached_property
    def neighbors(self) -> Lists:
        return self._search(self.list_length(self.space.neighbors.length), slice(None))

    def _search(self, depth: int, chosen: Array | slice) -> Lists:
        return self.space.nearest(self.vectors[chosen], self.own[chosen], depth)
