"""Who the rows of an input are, and joining other files to them by id."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats.histograms import check_vocabulary
from dask_rerank.formats.ids import alike, are_same, encoded, rows_of, shown
from dask_rerank.formats.opening import flipped_address
from dask_rerank.formats.princeton import model_numbers
from dask_rerank.formats.sources import Source
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.names import Names, decoded
from dask_rerank.storage.table import Table

LabelOrder = Literal["file", "id"]


@dataclass(frozen=True)
class Roster:
    """``ids`` holds the user's id for each row, if there are any. It stays on the driver.

    After an update it has a place for every item that there ever was, and ``present`` lists
    those that remain. ``source`` is the input whose rows these are, if it is at hand.
    """

    ids: Array | None = None
    source: Source | None = None
    present: Table | None = None

    @classmethod
    def of(cls, sources: Sequence[Source]) -> "Roster":
        """Of fused inputs, any one may give the ids."""
        found = [(source, ids) for source in sources if (ids := source.ids()) is not None]
        for source, ids in found[1:]:
            if not are_same(found[0][1], ids):
                raise InputError(
                    f"fused inputs need the same rows, but {found[0][0].name} and {source.name} "
                    "have different ids, or another order of them"
                )
        return cls(found[0][1] if found else None, sources[0] if sources else None)

    @classmethod
    def stored(cls, names: Table | None, present: Table | None = None) -> "Roster":
        return cls(None if names is None else Names(names).read(), present=present)

    @cached_property
    def fingerprint(self) -> str | None:
        if self.ids is None:
            return None
        return f"{self.ids.dtype} {hashlib.sha256(np.ascontiguousarray(self.ids).data).hexdigest()}"

    def store(self, catalog: Catalog, name: str) -> None:
        if self.ids is not None:
            Names.write(catalog, name, self.ids)

    def names_of(self, numbers: Array) -> Array:
        """The user's ids for these values of ``indices``."""
        if self.ids is None:
            return numbers
        names = self.ids[numbers]
        names[numbers < 0] = b"" if names.dtype.kind == "S" else -1  # past the end of a short list
        return decoded(names)

    def listed(self, count: int) -> Array:
        """The id of each of the ``count`` rows that are present."""
        return self.names_of(self.present.read() if self.present else np.arange(count))

    def numbers_of(self, ids: Array, name: str) -> Array:
        """The values of ``indices`` for these ids. Without ids, rows are known by number."""
        if self.ids is None:
            if ids.dtype.kind == "S":
                raise InputError(
                    f"{name} has ids such as {shown(ids[0])}, so the items and queries need ids "
                    "too: give --ids and --query-ids"
                )
            return ids
        numbers = rows_of(ids, self.ids)
        for unknown in ids[numbers < 0][:1]:
            raise InputError(f"{name} names the id {shown(unknown)}, which no item has")
        return numbers

    def join(
        self, column: Source, order: LabelOrder | None = None, *, may_lack: bool = False
    ) -> Source:
        """A column in the order of these rows: by id if both sides have ids, and else as it is.

        With ``may_lack``, rows that the column lacks get -1 or empty text.
        """
        if self.source and self.ids is None:
            check_orientation(self.source, len(column), column.name)
        is_same_file = self.source and column.place and column.place == self.source.place
        if order == "file" or (is_same_file and order is None):
            rows = None
        elif self.ids is None:
            rows = self._rows_by_order(column, order)
        else:
            rows = self._rows_by_id(column, self.ids, may_lack)
        if rows is None:
            return column
        values = column.read()[rows]
        if may_lack:
            is_text = values.dtype.kind in "OSTU"
            values = values.astype(object if is_text else np.result_type(values, np.int8))
            values[rows < 0] = "" if is_text else -1
        return Source.holding(column.name, values, column.place)

    def _rows_by_id(self, column: Source, ids: Array, may_lack: bool) -> Array | None:
        theirs = column.ids()
        if theirs is None:
            return None
        rows = rows_of(model_numbers(ids, theirs) if column.by_class else ids, theirs)
        needed = self.present.read() if self.present else np.arange(len(ids))
        lacking = needed[rows[needed] < 0]
        if len(lacking) and (not may_lack or len(lacking) == len(needed)):
            raise InputError(
                f"{column.name} lacks {len(lacking):,} of {len(needed):,} ids, such as "
                f"{shown(ids[lacking[0]])}; to match by position instead, give --label-order file"
            )
        return rows

    def _rows_by_order(self, column: Source, order: LabelOrder | None) -> Array | None:
        """These rows have no ids, so they are in the column's order or in that of its ids."""
        if order == "id":
            if (ids := column.ids()) is None:
                raise SettingsError(f"{column.name} has no ids for --label-order id to sort")
            return np.argsort(ids)
        if not (self.source and self.source.by_class and column.by_class) and _is_unclear(column):
            raise SettingsError(
                f"{column.name} does not list its ids in order, and the rows that it describes "
                "have no ids; say which order those are in with --label-order id or "
                "--label-order file"
            )
        return None


def _is_unclear(column: Source) -> bool:
    """Whether its ids might be row numbers, in another order than its rows."""
    ids = None
    with suppress(InputError):  # ids that nothing is joined by may have faults
        ids = column.ids()
    if ids is None or ids.dtype.kind == "S" or np.all(ids[1:] > ids[:-1]):
        return False
    return column.by_class or (ids.min() in (0, 1) and np.ptp(ids) == len(ids) - 1)


def check_orientation(source: Source, count: int, name: str) -> None:
    """``name`` has ``count`` values that should be one for each of the source's rows."""
    if len(source.shape) == 2 and len(source) != count == source.shape[1]:
        flipped = flipped_address(source.address) if source.address else "its transpose"
        raise InputError(
            f"{source.name} is {len(source)} x {count}, but {name} has {count} values; if its "
            f"columns are the items, give {flipped}; if it is "
            "a queries x targets matrix, give it as --queries, or to `evaluate`"
        )


def check_columns(source: Source, expected: Sequence[str] | Array | None) -> None:
    """Columns are read by position, so the same names in another order would be misread."""
    if expected is None or len(expected) != len(source.columns) or not source.columns:
        return
    check_vocabulary(source, expected)
    ours, theirs = alike(encoded(np.asarray(n), source.name) for n in (source.columns, expected))
    if not np.array_equal(ours, theirs) and np.array_equal(np.sort(ours), np.sort(theirs)):
        first = int(np.argmax(ours != theirs))
        raise InputError(
            f"the columns of {source.name} are in another order than expected: it has "
            f"{shown(ours[first])} in the place of {shown(theirs[first])}"
        )
