"""Users' arrays, read by rows wherever they live."""

import csv
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from tokenize import TokenError
from typing import Any, Protocol
from zipfile import BadZipFile

import numpy as np
import zarr

from dask_rerank.arrays import Array, ceil_div, spans
from dask_rerank.errors import InputError, RerankError
from dask_rerank.settings import MetricName
from dask_rerank.storage.folder import Folder

PIECE_BYTES = 16 * 2**20
TEXT: np.dtype[Any] = np.dtypes.StringDType()
_LARGEST_READ_BYTES = 256 * 2**20
_SIGNS_OF_DAMAGE = (
    *(ValueError, TypeError, LookupError, OverflowError, RuntimeError, OSError, EOFError),
    *(zlib.error, csv.Error, BadZipFile, TokenError),
)


class Reader(Protocol):
    def __getitem__(self, rows: slice, /) -> Any: ...


@dataclass(frozen=True)
class Source:
    """An array that tasks read by rows.

    Attributes
    ----------
    chunks
        The shape of what must be decoded to read any one value.
    place
        Where it is stored, or None if only this process holds it.
    address
        Opens it again from anywhere.
    streamed
        It is cheap to read only in order, so a session copies it for its tasks.
    metric
        What its file says or implies.
    columns
        The columns of a table that it was taken from.
    find_ids, ids_place
        Reads the ids of its rows, and where they are if they were given apart from it.
    by_class
        Its rows are in the order of a Princeton ``.cla`` file.
    """

    name: str
    reader: Reader
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    place: Folder | None
    address: str | None = None
    streamed: bool = False
    metric: MetricName | None = None
    columns: tuple[str, ...] = ()
    find_ids: Callable[[], Array | None] | None = None
    ids_place: Folder | None = None
    by_class: bool = False

    @classmethod
    def in_rows(
        cls, name: str, reader: Reader, shape: tuple[int, ...], dtype: Any, place: Folder | None
    ) -> "Source":
        """For a reader that can read any row alone."""
        chunks = tuple(max(size, 1) for size in (1, *shape[1:]))
        return cls(name, reader, shape, np.dtype(dtype), chunks, place)

    @classmethod
    def holding(cls, name: str, array: Array, place: Folder | None = None) -> "Source":
        return cls.in_rows(name, array, array.shape, array.dtype, place)

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, rows: slice = slice(None)) -> Array:
        where = f"rows {rows.start or 0} to {rows.stop - 1} of " if rows.stop else ""
        with reading(where + self.name):
            return np.asarray(self.reader[rows])

    @property
    def is_held(self) -> bool:
        """Only this process has its values."""
        return self.place is None or isinstance(self.reader, np.ndarray) or self.sparse is not None

    @property
    def sparse(self) -> Any:
        """Its values as a SciPy matrix, if they came as one."""
        return getattr(self.reader, "matrix", None)

    def ids(self) -> Array | None:
        with reading(self.name):
            return self.find_ids() if self.find_ids else None

    @property
    def piece_rows(self) -> int:
        """Rows that one task reads: whole chunks, unless they are huge."""
        wanted = self.working_rows
        if self.chunks[0] <= wanted:
            return wanted - wanted % self.chunks[0]
        return min(self.chunks[0], max(1, _LARGEST_READ_BYTES // self.row_bytes))

    @property
    def working_rows(self) -> int:
        """Rows that a task converts at once."""
        fitting = PIECE_BYTES // max(self.row_bytes, 4 * prod(self.shape[1:]))
        return max(1, min(fitting, ceil_div(len(self), self.chunks[0]) * self.chunks[0]))

    def pieces(self) -> list[slice]:
        return spans(len(self), self.piece_rows)

    @property
    def read_bytes(self) -> int:
        """The memory that reading one piece takes: the piece, and chunks coded and decoded."""
        piece = min(self.piece_rows, len(self)) * self.row_bytes
        chunk = prod(self.chunks) * self.dtype.itemsize
        at_once = min(
            zarr.config.get("async.concurrency"), ceil_div(self.shape[-1], self.chunks[-1])
        )
        return piece + int(2 * max(piece, at_once * chunk))

    @property
    def row_bytes(self) -> int:
        return max(1, prod(self.shape[1:]) * self.dtype.itemsize)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn whatever a library raises at a damaged file into one line."""
    try:
        yield
    except RerankError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(f"cannot read {what}: {' '.join(str(error).split())}") from error
