"""Parquet: a column of lists, or columns of numbers."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, ceil_div
from dask_rerank.errors import InputError
from dask_rerank.formats.extras import import_extra
from dask_rerank.formats.files import File
from dask_rerank.formats.sheets import Kind
from dask_rerank.formats.sources import TEXT, Source
from dask_rerank.formats.streams import streamed
from dask_rerank.storage.folder import Folder

_LARGEST_GROUP_BYTES = 32 * 2**20  # larger row groups are streamed
_BATCH_BYTES = 4 * 2**20
_BUFFER_BYTES = 2**16  # for each column


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    parquet = import_extra("pyarrow.parquet", "parquet", f"reading {file.name}")
    with file.path_or_stream() as handle:
        options = {"buffer_size": _BUFFER_BYTES, "pre_buffer": False}
        with parquet.ParquetFile(handle, page_checksum_verification=True, **options) as opened:
            yield opened


@dataclass(frozen=True)
class _Rows:
    """``group_rows`` is the length of every row group but the last."""

    file: File
    columns: list[str]
    are_lists: bool
    shape: tuple[int, int]
    dtype: np.dtype[Any]
    group_rows: int

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(self.shape[0])
        groups = range(first // self.group_rows, ceil_div(stop, self.group_rows))
        start = groups.start * self.group_rows
        blocks = list(self.blocks(groups, start)) if first < stop else []
        if len(blocks) != 1:
            blocks = [np.concatenate([np.empty((0, self.shape[1]), self.dtype), *blocks])]
        return blocks[0][first - start : stop - start]

    def blocks(self, groups: range | None = None, start: int = 0) -> Iterator[Array]:
        size = max(1, _BATCH_BYTES // (self.shape[1] * self.dtype.itemsize))
        with _opened(self.file) as opened:
            for batch in opened.iter_batches(size, groups, self.columns, use_threads=False):
                yield self._lists(batch[0], start) if self.are_lists else self._table(batch, start)
                start += len(batch)

    def _lists(self, lists: Any, start: int) -> Array:
        self._check_given(lists, start, 1)
        width = self.shape[1]
        if hasattr(lists, "offsets"):
            lengths = np.diff(lists.offsets.to_numpy())
            for row in np.flatnonzero(lengths != width)[:1]:
                raise InputError(
                    f"row {start + row} of {self.file.name} has {lengths[row]} values, "
                    f"and the first has {width}"
                )
        values = lists.flatten()
        self._check_given(values, start, width)
        return np.asarray(values.to_numpy(zero_copy_only=False)).reshape(-1, width)

    def _table(self, batch: Any, start: int) -> Array:
        columns = np.empty((len(self.columns), len(batch)), self.dtype)
        for values, name in zip(columns, self.columns, strict=True):
            self._check_given(batch[name], start, 1)
            values[:] = batch[name].to_numpy(zero_copy_only=False)
        return columns.T

    def _check_given(self, values: Any, start: int, width: int) -> None:
        if values.null_count:
            row = start + values.is_null().index(True).as_py() // width
            raise InputError(f"row {row} of {self.file.name} lacks a value")


class ParquetSheet:
    has_header = True

    def __init__(self, file: File) -> None:
        self.file, self.name = file, file.name
        self.place: Folder | None = file.place
        with _opened(file) as opened:
            self._schema, metadata = opened.schema_arrow, opened.metadata
            self._groups = [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)]
        self.kinds = {field.name: _kind(field.type) for field in self._schema}
        indexes = (self._schema.pandas_metadata or {}).get("index_columns", [])
        self.index: str | None = next((name for name in indexes if isinstance(name, str)), None)

    def numbers(self, columns: list[str]) -> Source:
        dtype = np.result_type(*{_dtype(self._schema.field(name).type) for name in columns})
        return self._source(columns, False, len(columns), dtype)

    def vectors(self, column: str) -> Source:
        with _opened(self.file) as opened:
            first = next(opened.iter_batches(1, columns=[column], use_threads=False), None)
        width = len(first[0].flatten()) if first else 0
        if not width:
            raise InputError(f"{self.name}:{column} has no vector in its first row")
        dtype = _dtype(self._schema.field(column).type.value_type)
        return self._source([column], True, width, dtype)

    def column(self, column: str) -> Array:
        with _opened(self.file) as opened:
            values = opened.read([column], use_threads=False)[0]
        if self.kinds[column] != "text":
            return np.asarray(values.to_numpy())  # with NaN where a value is missing
        return np.array(values.cast("large_string").fill_null("").to_pylist(), TEXT)

    def _source(self, columns: list[str], are_lists: bool, width: int, dtype: Any) -> Source:
        shape, group_rows = (sum(self._groups), width), max([1, *self._groups])
        rows = _Rows(self.file, columns, are_lists, shape, dtype, group_rows)
        are_even = set(self._groups[:-1]) <= {group_rows}
        if not are_even or group_rows * width * dtype.itemsize > _LARGEST_GROUP_BYTES:
            return streamed(self.name, rows.blocks, shape, dtype, self.place)
        source = Source.in_rows(self.name, rows, shape, dtype, self.place)
        return replace(source, chunks=(group_rows, width))


def _kind(kind: Any) -> Kind:
    from pyarrow import types

    is_list = types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)
    if is_list and _kind(kind.value_type) in ("real", "whole"):
        return "vector"
    if types.is_floating(kind) or types.is_decimal(kind):
        return "real"
    return "whole" if types.is_integer(kind) or types.is_boolean(kind) else "text"


def _dtype(kind: Any) -> np.dtype[Any]:
    from pyarrow import types

    return np.dtype(float if types.is_decimal(kind) else kind.to_pandas_dtype())
