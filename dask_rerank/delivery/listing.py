"""Stored results as their readers see them: blocks of queries, under the users' own ids."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, indices_of, power_of_two, spans
from dask_rerank.delivery.naming import Naming
from dask_rerank.errors import ConflictError
from dask_rerank.evaluation.lookup import places_among
from dask_rerank.evaluation.rankings import Rankings
from dask_rerank.evaluation.truth import Scope
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.names import ITEM_NAMES, QUERY_NAMES, Names
from dask_rerank.storage.results import Output

BLOCK_BYTES = 64 * 2**20
_ENTRY_BYTES = 100  # of a result that is spelt out, besides its two ids
_NAME_ROWS = 2**16


@dataclass(frozen=True)
class Listing:
    """``top`` is how much of each stored list is wanted."""

    catalog: Catalog
    scope: Scope
    items: Naming
    queries: Naming
    top: int

    @classmethod
    def open(cls, location: Location, top: int | None = None) -> "Listing":
        catalog = Output(Folder.at(location), "results").open()
        stored = Rankings.stored(catalog)
        items = Naming(Names.of(catalog, ITEM_NAMES))
        queries = Naming(Names.of(catalog, QUERY_NAMES)) if stored.scope.is_new else items
        return cls(catalog, stored.scope, items, queries, min(top or stored.depth, stored.depth))

    def __len__(self) -> int:
        return len(self.catalog["indices"])

    @property
    def run(self) -> dict[str, Any]:
        return dict(self.catalog.facts["run"])

    @property
    def method(self) -> str:
        return str(self.run["settings"]["method"])

    @property
    def has_scores(self) -> bool:
        """The output of `neighbors` has only distances."""
        return "scores" in self.catalog.tables

    def blocks(self, rows: slice) -> Iterator["Block"]:
        """Cut at powers of two, as the chunks are, so that few chunks are read twice."""
        entry_bytes = _ENTRY_BYTES + self.items.width + self.queries.width
        depth = max(1, self.catalog["indices"].shape[1])
        step = power_of_two(BLOCK_BYTES / (depth * entry_bytes), 1, _NAME_ROWS)
        for span in spans(rows.stop, step, rows.start - rows.start % step):
            yield Block(self, indices_of(span)[max(0, rows.start - span.start) :])

    def named_queries(self) -> Iterator[tuple[slice, Array]]:
        """Every row of the results with its query's id, in pieces."""
        for span in spans(len(self), _NAME_ROWS):
            yield span, Block(self, indices_of(span)).query_names

    def text_ids(self) -> Iterator[str]:
        """The ids of the items and of any new queries, as far as they are text."""
        for ids in self.scope.all_ids() if self.items.is_text else ():
            for part in spans(len(ids), _NAME_ROWS):
                yield from self.items.of(ids[part]).tolist()
        if self.scope.is_new and self.queries.is_text:
            for _, names in self.named_queries():
                yield from names.tolist()

    def item_rows(self, ids: Array) -> Array:
        """Each item's place among all the items, which an update sets apart from its id."""
        table = self.scope.item_ids
        return places_among(CACHE.get((table, "all"), table.read), ids) if table else ids

    def item_ids(self, rows: Array) -> Array:
        table = self.scope.item_ids
        return np.where(rows < 0, -1, table.take(rows)) if table else rows

    def require_unchanged(self) -> None:
        """A job may replace the results while they are read, which would mix two runs."""
        if Output(self.catalog.folder, "results").open().facts != self.catalog.facts:
            raise ConflictError(f"another job replaced {self.catalog.folder}; run this again")


@dataclass(frozen=True)
class Block:
    """Ascending rows of the results. A table is read when it is first used."""

    listing: Listing
    rows: Array

    @cached_property
    def queries(self) -> Array:
        return self.listing.scope.query_ids(self.rows)

    @property
    def query_names(self) -> Array:
        return self.listing.queries.of(self.queries)

    @cached_property
    def items(self) -> Array:
        """A short list ends in -1."""
        return self._read("indices")

    @cached_property
    def distances(self) -> Array:
        if "distances" not in self.listing.catalog.tables:
            return np.full(self.items.shape, np.nan, np.float32)
        return self._read("distances")

    @cached_property
    def scores(self) -> Array:
        return self._read("scores") if self.listing.has_scores else -self.distances

    def _read(self, name: str) -> Array:
        table, rows = self.listing.catalog[name], self.rows
        span = slice(int(rows[0]), int(rows[-1]) + 1)
        is_run = span.stop - span.start == len(rows)
        values = table.read(span) if is_run else table.take(rows, cached=False)
        return np.ascontiguousarray(values[:, : self.listing.top])
