"""A checksummed Zarr array that is chunked by rows, and in which a missing chunk is an error.

A chunk is its values followed by their checksum, so it is read and written directly. Zarr's own
pipeline takes four to twelve times as long for that, and reads a missing chunk as fill values.
"""

import json
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec

from dask_rerank.arrays import Array, aligned_empty, ceil_div, is_run, spans
from dask_rerank.errors import DamagedError
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.checksums import CHECKSUM_BYTES, ZARR_START, checksum, verified
from dask_rerank.storage.folder import Folder

METADATA = "zarr.json"
_GATHER_BYTES = 8 * 2**20


@dataclass(frozen=True)
class Table:
    """It carries its own description, so a task reads and writes nothing but chunks."""

    folder: Folder
    shape: tuple[int, ...]
    dtype: str
    chunk_rows: int

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Array:
        return self.read(rows)

    def __setitem__(self, where: tuple[slice, ...], values: Array) -> None:
        """The form in which a Dask array stores itself."""
        self.write(where[0].start, values)

    @property
    def row_bytes(self) -> int:
        return prod(self.shape[1:]) * np.dtype(self.dtype).itemsize

    @property
    def chunk_count(self) -> int:
        return ceil_div(len(self), self.chunk_rows) if self.row_bytes else 0

    def chunk_span(self, number: int) -> slice:
        return slice(number * self.chunk_rows, min((number + 1) * self.chunk_rows, len(self)))

    def read(self, rows: slice = slice(None)) -> Array:
        first, last, _ = rows.indices(len(self))
        values = aligned_empty((max(last - first, 0), *self.shape[1:]), self.dtype)
        if not values.size:
            return values
        numbers = range(first // self.chunk_rows, ceil_div(last, self.chunk_rows))
        for number, stored in zip(numbers, self.folder.each(self._load, numbers), strict=True):
            start = number * self.chunk_rows - first
            part = stored[max(-start, 0) : len(values) - start]
            values[max(start, 0) :][: len(part)] = part
        return values

    def write(self, first: int, values: Array) -> None:
        """Write whole chunks, starting at row ``first``. Only the last may be partial."""
        assert first % self.chunk_rows == 0

        def store(part: slice) -> None:
            data = np.empty(self._chunk_bytes + CHECKSUM_BYTES, np.uint8)
            body = data[:-CHECKSUM_BYTES]
            rows, count = self._as_rows(body), part.stop - part.start
            rows[:count], rows[count:] = values[part], 0
            data[-CHECKSUM_BYTES:] = list(checksum(body, ZARR_START))
            self.folder.write(self.chunk_name((first + part.start) // self.chunk_rows), data.data)

        list(self.folder.each(store, spans(len(values) * bool(values.size), self.chunk_rows)))

    @property
    def _chunk_bytes(self) -> int:
        return _chunk_shape(self)[0] * self.row_bytes

    def _as_rows(self, body: Any) -> Array:
        return np.frombuffer(body, np.dtype(self.dtype).newbyteorder("<")).reshape(
            -1, *self.shape[1:]
        )

    def _load(self, number: int) -> Array:
        name = self.chunk_name(number)
        body = verified(self.folder.read(name), self.folder, name, ZARR_START)
        if len(body) != self._chunk_bytes:
            raise DamagedError(f"{self.folder / name} has the wrong size")
        return self._as_rows(body)

    def chunk(self, number: int) -> Array:
        """One chunk through the cache. The caller must not change it."""
        return CACHE.get((self, number), lambda: self.read(self.chunk_span(number)))

    def take(self, rows: Array, *, cached: bool = True) -> Array:
        """These rows, in any order and shape, reading each chunk once. Row -1 gives zeros."""
        if cached and len(self) <= min(8 * rows.size, _GATHER_BYTES // max(1, self.row_bytes)):
            whole = CACHE.get((self, "whole"), lambda: self._stack([self.read()]))
            return whole.take(rows, axis=0)
        wanted = rows.ravel()
        if not cached and rows.ndim == 1 and is_run(rows):
            return self.read(slice(int(rows[0]), int(rows[-1]) + 1))
        chunks = wanted // self.chunk_rows
        needed = np.flatnonzero(np.bincount(chunks + 1)[1:])
        step = max(1, _GATHER_BYTES // max(1, self.row_bytes * self.chunk_rows))
        if len(needed) <= step:
            found = self._gather(needed, wanted, chunks, cached)
        else:
            found = np.zeros((len(wanted), *self.shape[1:]), self.dtype)
            for batch in (needed[part] for part in spans(len(needed), step)):
                inside = np.flatnonzero((chunks >= batch[0]) & (chunks <= batch[-1]))
                found[inside] = self._gather(batch, wanted[inside], chunks[inside], cached)
        return found.reshape(*rows.shape, *self.shape[1:])

    def _gather(self, batch: Array, rows: Array, chunks: Array, cached: bool) -> Array:
        shift = np.zeros(batch.max(initial=0) + 2, rows.dtype)  # the last is for row -1
        shift[batch] = (batch - np.arange(len(batch))) * self.chunk_rows
        loaded = [
            self.chunk(n) if cached else self.read(self.chunk_span(n)) for n in batch.tolist()
        ]
        return self._stack(loaded).take(rows - shift.take(chunks), axis=0)

    def _stack(self, parts: list[Array]) -> Array:
        """The parts, followed by the zeros that row -1 selects."""
        return np.concatenate([*parts, np.zeros((1, *self.shape[1:]), self.dtype)])

    def chunk_name(self, number: int) -> str:
        return "/".join(["c", str(number), *"0" * (len(self.shape) - 1)])

    def metadata(self) -> dict[str, Any]:
        """The contents of its ``zarr.json``."""
        described: dict[str, Any] = json.loads(
            _metadata(self.shape, self.dtype, _chunk_shape(self))
        )
        return described

    def write_metadata(self) -> None:
        self.folder.write_json(METADATA, self.metadata())


def group_metadata(attributes: dict[str, Any]) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": "group", "attributes": attributes}


def write_group(folder: Folder, attributes: dict[str, Any]) -> None:
    folder.write_json(METADATA, group_metadata(attributes))


def _chunk_shape(table: Table) -> tuple[int, ...]:
    rows = min(table.chunk_rows, len(table))
    return tuple(max(1, size) for size in (rows, *table.shape[1:]))


@lru_cache(maxsize=256)
def _metadata(shape: tuple[int, ...], dtype: str, chunks: tuple[int, ...]) -> bytes:
    # A checksum and no compression: zstd saves little on floats and reads at a third of the speed.
    store: dict[str, Any] = {}
    zarr.create_array(store, shape=shape, dtype=dtype, chunks=chunks, compressors=[Crc32cCodec()])
    return bytes(store[METADATA].to_bytes())
