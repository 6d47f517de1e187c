"""Users' arrays, read by rows wherever they live."""

import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import zarr
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore, ObjectStore

from dask_rerank.arrays import Array, ceil_div, spans
from dask_rerank.errors import InputError, RerankError
from dask_rerank.storage.folder import Folder

PIECE_BYTES = 16 * 2**20
_LARGEST_READ_BYTES = 256 * 2**20


class Reader(Protocol):
    def __getitem__(self, rows: slice, /) -> Any: ...


@dataclass(frozen=True)
class Source:
    """An array that tasks read by rows.

    ``place`` is where it is stored, or None if only this process holds it. ``chunks`` is the
    shape of what must be decoded to read any one value. ``address`` opens it again from anywhere.
    """

    name: str
    reader: Reader
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    chunks: tuple[int, ...]
    place: Folder | None
    address: str | None = None

    def __len__(self) -> int:
        return self.shape[0]

    def read(self, rows: slice = slice(None)) -> Array:
        try:
            return np.asarray(self.reader[rows])
        except RerankError:
            raise
        except (ValueError, RuntimeError, OSError, EOFError, zlib.error) as error:
            where = f"rows {rows.start} to {rows.stop - 1} of " if rows.stop else ""
            raise InputError(f"cannot read {where}{self.name}: {error}") from error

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
        fitting = PIECE_BYTES // max(self.row_bytes, 4 * int(np.prod(self.shape[1:])))
        return max(1, min(fitting, ceil_div(len(self), self.chunks[0]) * self.chunks[0]))

    def pieces(self) -> list[slice]:
        return spans(len(self), self.piece_rows)

    @property
    def read_bytes(self) -> int:
        """The memory that reading one piece takes: the piece, and chunks coded and decoded."""
        piece = min(self.piece_rows, len(self)) * self.row_bytes
        chunk = int(np.prod(self.chunks)) * self.dtype.itemsize
        at_once = min(
            zarr.config.get("async.concurrency"), ceil_div(self.shape[-1], self.chunks[-1])
        )
        return piece + int(2 * max(piece, at_once * chunk))

    @property
    def row_bytes(self) -> int:
        return max(1, int(np.prod(self.shape[1:])) * self.dtype.itemsize)


@dataclass(frozen=True)
class _NpyFile:
    path: Path

    def __getitem__(self, rows: slice) -> Array:
        # Mapped afresh each time, because pages of a lasting map count against a worker's limit.
        return np.array(np.load(self.path, mmap_mode="r")[rows], order="C")


def open_source(data: Any, role: str) -> Source:
    """Open a path, ``FILE:KEY``, an ``s3://`` URL, or a NumPy, Zarr or Dask array."""
    source = _open(data, role)
    if not source.shape:
        raise InputError(f"{source.name} has shape (); it needs rows")
    return source


def _open(data: Any, role: str) -> Source:
    if isinstance(data, Source):
        return data
    if isinstance(data, str | os.PathLike):
        if not os.fspath(data):
            raise InputError(f"the path of the {role} is empty")
        return _open_path(os.fspath(data))
    name = f"the {role}"
    if isinstance(data, zarr.Array):
        place = Folder.at(data.store.root / data.path) if type(data.store) is LocalStore else None
        return _from_zarr(name, data, place)
    if isinstance(data, zarr.Group):
        raise InputError(f"pass one array of the group as {name}: {_listed(dict(data.arrays()))}")
    if hasattr(data, "__dask_graph__") and hasattr(data, "chunksize"):
        known = data.compute_chunk_sizes() if np.isnan(data.shape).any() else data
        chunks = tuple(max(size, 1) for size in known.chunksize)
        return Source(name, known, known.shape, known.dtype, chunks, None)
    if hasattr(data, "toarray"):
        raise InputError(f"{name} are a sparse matrix; pass a dense array")
    if np.ma.is_masked(data):
        raise InputError(f"row {np.nonzero(np.atleast_1d(data.mask))[0][0]} of {name} is masked")
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise InputError(f"{name} are not a rectangular array: {error}") from error
    return _in_rows(name, array, array, None)


def _in_rows(name: str, reader: Reader, array: Array, place: Folder | None) -> Source:
    chunks = tuple(max(size, 1) for size in (1, *array.shape[1:]))
    return Source(name, reader, array.shape, array.dtype, chunks, place)


def _from_zarr(name: str, array: "zarr.Array[Any]", place: Folder | None) -> Source:
    return Source(name, array, array.shape, array.dtype, array.chunks, place)


def _open_path(text: str) -> Source:
    Folder.at(text)  # refuses a URL with a password, before its colon is taken for a key's
    location, key = _split_key(text)
    place = Folder.at(location)
    if place.on_disk and not place.on_disk.exists():
        raise InputError(f"{text} does not exist")
    if place.on_disk and place.on_disk.is_file():
        if key:
            raise InputError(f"{location} holds one array, so it takes no :{key}")
        source = _open_npy(text, place, place.on_disk)
    else:
        source = _open_zarr(text, place, key)
    return replace(source, address=f"{place}:{key}" if key else str(place))


def _split_key(text: str) -> tuple[str, str]:
    location, colon, key = text.rpartition(":")
    if not colon or key.startswith("//") or Path(text).expanduser().exists():
        return text, ""
    return location, key.strip("/")


def _open_npy(name: str, place: Folder, path: Path) -> Source:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except (ValueError, OSError, OverflowError, EOFError) as error:
        raise InputError(
            f"{name} is neither a Zarr array nor a whole .npy file: {error}"
        ) from error
    return _in_rows(name, _NpyFile(path), array, place)


def _open_zarr(name: str, place: Folder, key: str) -> Source:
    node = _find_node(place, key)
    if isinstance(node, zarr.Array):
        return _from_zarr(name, node, place / key)
    if node is None:
        group = _find_node(place, "") if key else None
        if not isinstance(group, zarr.Group):
            raise InputError(f"{name} is not a Zarr array or group")
        raise InputError(f"{place} has no array {key!r}; it holds {_listed(dict(group.arrays()))}")
    arrays = dict(node.arrays())
    if len(arrays) != 1:
        raise InputError(f"{name} holds {_listed(arrays)}; name one array as {name}:KEY")
    [(only, array)] = arrays.items()
    return _from_zarr(name, array, place / key / only)


def _find_node(place: Folder, key: str) -> "zarr.Array[Any] | zarr.Group | None":
    store: Any = LocalStore(place.on_disk, read_only=True) if place.on_disk else None
    path = key if store else place.key(key)
    store = store or ObjectStore(place.backend, read_only=True)
    try:
        with place.reporting("open"), suppress(NodeNotFoundError):
            return zarr.open(store, path=path, mode="r")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{place / key} is not a Zarr array that can be read: {error}") from error
    return None


def _listed(arrays: "dict[str, zarr.Array[Any]]") -> str:
    return ", ".join(f"{key} {arrays[key].shape}" for key in sorted(arrays)) or "no arrays"
