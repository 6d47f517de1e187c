"""What every normalisation provides."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.knn import geometry
from dask_rerank.knn.space import Space
from dask_rerank.ranking.queries import Queries
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.table import Table

CHECKED_ITEMS = 128  # whose whole rows show how good an estimate is
_BATCH_ROWS = 128  # times a chunk of items, they stay near the L2 cache


@dataclass(frozen=True)
class Affinity:
    """A normalisation bound to an index. As it stands, Z is plain distance.

    A row of Z follows from its plain distances and its *profile*: the little that the
    normalisation must know of that item or query. So any part of Z can be computed alone.
    """

    space: Space
    catalog: Catalog
    settings: Settings

    has_units: ClassVar[bool] = True  # Z grows in proportion to the distances
    reorders: ClassVar[bool] = False  # a row's order by Z may differ from the plain order
    keeps_symmetry: ClassVar[bool] = True

    @classmethod
    def extra_bytes(cls, count: int) -> tuple[int, int]:
        """What a task holds besides a batch, and what the index stores besides lists."""
        return 0, 8 * count

    @property
    def is_exact(self) -> bool:
        """Whole rows are affordable wherever the neighbour search has measured them all."""
        return self.space.items.facts["effort"]["probes"] is None

    @property
    def is_symmetric(self) -> bool:
        return self.keeps_symmetry and not self.space.is_matrix

    @property
    def unit(self) -> float:
        """The stored value of a Z that is 1 in the user's units."""
        return self.space.encoding.to_stored_units(1.0) if self.has_units else 1.0

    def batches(self, count: int) -> list[slice]:
        return spans(count, min(_BATCH_ROWS, self.space.batch_rows))

    def fit(self, job: Job) -> None:
        """Store what the items' profiles need."""

    def of_items(self, positions: Array) -> Array:
        return np.empty((len(positions), 0))

    def of_new(self, queries: Queries, chosen: Array) -> Array:
        return np.empty((len(chosen), 0))

    def between(self, profiles: Array, positions: Array, distances: Array) -> Array:
        """Z from each profile to its row of items. One row of positions may serve all."""
        return distances

    def back(self, profiles: Array, positions: Array, distances: Array) -> Array:
        """Z from the items to the queries that have these profiles."""
        return self.between(profiles, positions, distances)

    def profiles(self, queries: Queries, chosen: Array) -> Array:
        if queries.are_items:
            return self.of_items(queries.own[chosen])
        return self.of_new(queries, chosen)

    def to_queries(self, queries: Queries, positions: Array) -> Array:
        """Z from the items of each query's list to the query."""
        if self.space.is_matrix and queries.are_items:
            return self._from_rows(positions, queries.own)
        # The way back is as long, or for a new query of a matrix it is taken to be.
        found = np.empty(positions.shape, np.float32)
        for chosen in map(indices_of, spans(len(queries), self.space.batch_rows)):
            near = positions[chosen]
            distances = self.space.distances_to(queries.encoded(chosen), near)
            for part in self.batches(len(near)):
                profiles = self.profiles(queries, chosen[part])
                found[chosen[part]] = self.back(profiles, near[part], distances[part])
        return found

    def create(self, name: str, *width: int) -> Table:
        """A table with a row for each item, chunked as lists of that width are."""
        count = len(self.space)
        chunk_rows = geometry.list_chunk_rows(count, max(width, default=1))
        return self.catalog.create(name, (count, *width), "float32", chunk_rows)

    def note_estimate(self, part: str, **errors: Any) -> None:
        noted = self.catalog.facts.setdefault("estimated", {"parts": []})
        noted["parts"].append(part)
        noted |= errors

    def _from_rows(self, positions: Array, own: Array) -> Array:
        found = np.empty(positions.shape, np.float32)
        order = np.argsort(positions, axis=None)  # so that each stored row is read once
        for pairs in map(order.__getitem__, self.batches(len(order))):
            rows, columns = positions.take(pairs), own[pairs // positions.shape[1], None]
            distances = self.space.distances_to(self.space.items["features"].take(rows), columns)
            found.put(pairs, self.between(self.of_items(rows), columns, distances))
        return found
