"""A checksummed Zarr array that is chunked by rows, and in which a missing chunk is an error."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import ByteRequest
from zarr.codecs import Crc32cCodec
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import ObjectStore, StorePath

from dask_rerank.arrays import Array, ceil_div, spans
from dask_rerank.errors import DamagedError
from dask_rerank.storage import traffic
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.folder import Folder

METADATA = "zarr.json"
_GATHER_BYTES = 8 * 2**20


class _StrictStore(ObjectStore):  # type: ignore[type-arg]
    """Zarr would read a missing chunk as fill values, and a backslash in a path as a slash."""

    def __init__(self, folder: Folder) -> None:
        super().__init__(folder.backend)
        self._folder = folder

    async def set(self, key: str, value: Buffer) -> None:
        await super().set(self._folder.key(key), value)

    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer:
        data = await super().get(self._folder.key(key), prototype, byte_range)
        if data is None:
            raise DamagedError(f"{self._folder / key} is missing")
        traffic.count(read=len(data))
        return data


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
        return int(np.prod(self.shape[1:])) * np.dtype(self.dtype).itemsize

    @property
    def chunk_count(self) -> int:
        return ceil_div(len(self), self.chunk_rows) if self.row_bytes else 0

    def chunk_span(self, number: int) -> slice:
        return slice(number * self.chunk_rows, min((number + 1) * self.chunk_rows, len(self)))

    def read(self, rows: slice = slice(None)) -> Array:
        if not self.row_bytes:
            return np.zeros(self.shape, self.dtype)[rows]
        with self._reporting("read"):
            return np.ascontiguousarray(_open(self)[rows])

    def write(self, first: int, values: Array) -> None:
        """Write whole chunks, starting at row ``first``. Only the last may be partial."""
        assert first % self.chunk_rows == 0
        if not values.size:
            return
        # Zarr reads a chunk before it writes part of it, so pad and write it whole.
        chunk_rows = _chunk_shape(self)[0]
        padding = -len(values) % chunk_rows
        if padding:
            values = np.concatenate([values, np.zeros((padding, *self.shape[1:]), values.dtype)])
        padded_shape = (len(self) + -len(self) % chunk_rows, *self.shape[1:])
        padded = Table(self.folder, padded_shape, self.dtype, chunk_rows)
        with self.folder.reporting("write"):
            _open(padded)[first : first + len(values)] = values
        traffic.count(written=len(values) * self.row_bytes)

    def chunk(self, number: int) -> Array:
        """One chunk through the cache. The caller must not change it."""
        return CACHE.get((self, number), lambda: self.read(self.chunk_span(number)))

    def take(self, rows: Array, *, cached: bool = True) -> Array:
        """These rows, in any order and shape, reading each chunk once. Row -1 gives zeros."""
        if cached and len(self) <= min(8 * rows.size, _GATHER_BYTES // max(1, self.row_bytes)):
            whole = CACHE.get((self, "whole"), lambda: self._stack([self.read()]))
            return whole.take(rows, axis=0)
        wanted = rows.ravel()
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

    @contextmanager
    def _reporting(self, verb: str) -> Iterator[None]:
        try:
            with self.folder.reporting(verb):
                yield
        except ValueError as error:
            raise DamagedError(f"a chunk of {self.folder} fails its checksum") from error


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
    store: dict[str, Buffer] = {}
    zarr.create_array(store, shape=shape, dtype=dtype, chunks=chunks, compressors=[Crc32cCodec()])
    return store[METADATA].to_bytes()


@lru_cache(maxsize=256)
def _open(table: Table) -> "zarr.Array[Any]":
    path = StorePath(_StrictStore(table.folder))
    return zarr.Array.from_dict(path, table.metadata()).with_config({"write_empty_chunks": True})
