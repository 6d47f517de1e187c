"""A batch of queries: items of the index, or new vectors."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.knn.lists import neighbor_tables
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
    def _search(self, depth: int, chosen: Array | slice) -> Lists: ...


@dataclass
class ItemQueries(Queries):
    @cached_property
    def neighbors(self) -> Lists:
        return neighbor_tables(self.space.items).take(self.own)

    def _search(self, depth: int, chosen: Array | slice) -> Lists:
        return self.space.nearest_to_items(self.own[chosen], depth)


class NewQueries(Queries):
    def __init__(self, space: Space, vectors: Array) -> None:
        super().__init__(space, np.full(len(vectors), -1, np.int32))
        self.vectors = np.ascontiguousarray(vectors)

    @cached_property
    def neighbors(self) -> Lists:
        stored = self.space.items.facts["effort"]["length"]
        # In a small index every item lists all the others, and a new query has one more.
        return self._search(stored + (stored == len(self.space) - 1), slice(None))

    def _search(self, depth: int, chosen: Array | slice) -> Lists:
        return self.space.nearest(self.vectors[chosen], self.own[chosen], depth)
