"""What every kind of ground truth provides: a grade for each pair of a query and an item."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.names import ITEM_NAMES
from dask_rerank.storage.table import Table

# Only the revisited protocol has hard items, and it calls the other relevant ones easy.
GRADES = IRRELEVANT, RELEVANT, HARD, JUNK = range(4)
_ID_ROWS = 2**20


@dataclass(frozen=True)
class Scope:
    """What is ranked. After an update, ``item_ids`` lists the ids, all below ``id_limit``.

    ``item_names`` and ``query_names`` hold the user's own ids, where those are stored.
    ``chosen`` holds the ids of the queries, if they are only some of the items.
    """

    items: int
    new_queries: int | None = None  # None if the items are the queries
    item_ids: Table | None = None
    id_limit: int | None = None
    item_names: Table | None = None
    query_names: Table | None = None
    chosen: Array | None = None

    @classmethod
    def of_index(cls, index: Catalog, new_queries: int | None) -> "Scope":
        items = index.children["items"]
        ids = items.tables.get("row_ids")
        limit = items.facts["id_limit"] if ids else None
        return cls(len(items["rows"]), new_queries, ids, limit, index.tables.get(ITEM_NAMES))

    @property
    def is_new(self) -> bool:
        return self.new_queries is not None

    @property
    def queries(self) -> int:
        if self.chosen is not None:
            return len(self.chosen)
        return self.items if self.new_queries is None else self.new_queries

    @property
    def candidates(self) -> int:
        return self.items - (not self.is_new)

    @property
    def id_count(self) -> int:
        return self.id_limit or self.items

    def query_ids(self, rows: Array) -> Array:
        """Where the ground truth keeps the queries of these rows of the results."""
        if self.chosen is not None:
            return np.asarray(self.chosen[rows])
        return self.item_ids.take(rows) if self.item_ids and not self.is_new else rows

    def all_ids(self) -> Iterator[Array]:
        """The items' ids, ascending, in pieces."""
        if self.item_ids:
            return map(self.item_ids.chunk, range(self.item_ids.chunk_count))
        return map(indices_of, spans(self.items, _ID_ROWS))

    def __str__(self) -> str:
        queries = f"{self.queries:,} new queries" if self.is_new else "each item"
        return f"{self.items:,} items for {queries}"


class Truth(Protocol):
    """Queries are named by `Scope.query_ids`. An item has no grade for itself."""

    @property
    def width(self) -> int:
        """Values that are read for each query, which limits a batch."""

    def check(self) -> None:
        """Refuse ground truth that does not fit the scope."""

    def counts(self, queries: Array) -> Array:
        """Queries x `GRADES`: how many items have each grade other than irrelevant."""

    def grades(self, queries: Array, ids: Array) -> Array:
        """The grade of each of ``ids[q]`` for ``queries[q]``."""

    def why_none(self) -> str:
        """What to say if no query has a relevant item."""
