"""An uncompressed array at some offset in a file: what most binary formats come down to."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.files import File
from dask_rerank.formats.sources import Source
from dask_rerank.formats.views import Grid


@dataclass(frozen=True)
class _Raw(Grid):
    file: File
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def __getitem__(self, where: slice | tuple[slice, slice]) -> Array:
        if isinstance(where, tuple):
            return self._columns(where[1])
        rows, width = range(self.shape[0])[where], prod(self.shape[1:])
        start, count = self.offset + rows.start * width * self.dtype.itemsize, len(rows) * width
        if path := self.file.place.on_disk:
            values = np.fromfile(path, self.dtype, count, offset=start)
        else:
            values = np.frombuffer(self.file.read(start, count * self.dtype.itemsize), self.dtype)
        return values.reshape(len(rows), *self.shape[1:])

    def _columns(self, where: slice) -> Array:
        if path := self.file.place.on_disk:
            # Mapped afresh each time, because pages of a lasting map count against a limit.
            return np.asarray(np.memmap(path, self.dtype, "r", self.offset, self.shape)[:, where])
        (rows, width), size = self.shape, self.dtype.itemsize
        columns = range(width)[where]
        starts = [self.offset + (row * width + columns.start) * size for row in range(rows)]
        parts = self.file.read_ranges(starts, len(columns) * size)
        return np.stack([np.frombuffer(part, self.dtype) for part in parts])


def check_claim(name: str, shape: tuple[int, ...], dtype: Any, available: int) -> None:
    """Refuse a header that promises more than the file can hold."""
    if min(shape, default=0) < 0 or prod(shape) * np.dtype(dtype).itemsize > available:
        raise InputError(
            f"{name} is cut short or damaged: it is too small for the {np.dtype(dtype).name} "
            f"array of shape {shape} that its header claims"
        )


def raw_array(name: str, file: File, offset: int, shape: tuple[int, ...], dtype: Any) -> Source:
    check_claim(name, shape, dtype, file.size - offset)
    reader = _Raw(file, offset, shape, np.dtype(dtype))
    return Source.in_rows(name, reader, shape, dtype, file.place)
