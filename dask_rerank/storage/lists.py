"""Two tables that hold a list for each item: positions, and distances or scores."""

from typing import NamedTuple

from dask_rerank.arrays import Array, Lists
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.table import Table


class ListTables(NamedTuple):
    """Readers see the first ``length`` entries. Any others are spares for updates."""

    positions: Table
    values: Table
    length: int

    def read(self, span: slice) -> Lists:
        return Lists(self.positions.read(span), self.values.read(span)).first(self.length)

    def take(self, rows: Array, *, cached: bool = False) -> Lists:
        tables = (self.positions, self.values)
        return Lists(*(table.take(rows, cached=cached) for table in tables)).first(self.length)

    def write(self, first: int, lists: Lists) -> None:
        self.positions.write(first, lists.positions)
        self.values.write(first, lists.values)

    def with_spares(self) -> "ListTables":
        return self._replace(length=self.positions.shape[1])


def lists_of(catalog: Catalog) -> ListTables:
    return ListTables(catalog["positions"], catalog["values"], catalog.facts["length"])
