"""Two tables that hold a list for each item: positions, and distances or scores."""

from typing import NamedTuple

from dask_rerank.arrays import Array, Lists
from dask_rerank.storage.table import Table


class ListTables(NamedTuple):
    positions: Table
    values: Table

    @property
    def length(self) -> int:
        return self.positions.shape[1]

    def read(self, span: slice) -> Lists:
        return Lists(self.positions.read(span), self.values.read(span))

    def take(self, rows: Array) -> Lists:
        return Lists(self.positions.take(rows, cached=False), self.values.take(rows, cached=False))

    def write(self, first: int, lists: Lists) -> None:
        self.positions.write(first, lists.positions)
        self.values.write(first, lists.values)
