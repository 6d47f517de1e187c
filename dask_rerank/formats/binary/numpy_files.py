"""NumPy's ``.npy`` and ``.npz``."""

import struct
from collections.abc import Iterator
from functools import partial
from math import prod
from typing import IO, Any, NamedTuple
from zipfile import ZIP_STORED, ZipFile, ZipInfo

import numpy as np
from numpy.lib import format as npy

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.binary.pickles import refuse_pickle, unread_objects
from dask_rerank.formats.binary.raw import check_claim, raw_array
from dask_rerank.formats.files import File
from dask_rerank.formats.sources import Source
from dask_rerank.formats.sparse import sparse_source
from dask_rerank.formats.streams import loaded_whole, streamed
from dask_rerank.formats.views import transposed

_BLOCK_BYTES = 2**20
_ZIP_ENTRY = struct.Struct("<26xHH")  # ends with the lengths of the name and the extra field


class _Header(NamedTuple):
    shape: tuple[int, ...]
    by_columns: bool
    dtype: np.dtype[Any]
    length: int


def read_npy(file: File) -> dict[str, Source]:
    with file.open() as stream:
        return {"": _stored(file.name, file, 0, _header(stream))}


def read_npz(file: File) -> dict[str, Source]:
    with file.open() as stream, ZipFile(stream) as archive:
        names = archive.namelist()
        if any(name.endswith("data.pkl") for name in names):
            refuse_pickle(file, is_torch=True)
        if {"format.npy", "shape.npy", "data.npy"} <= set(names):
            from scipy.sparse import load_npz

            for entry in archive.infolist():  # checks what each header claims
                _member(file, archive, entry)
            stream.seek(0)
            return {"": sparse_source(file.name, load_npz(stream), file.place)}
        entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
        if not entries:
            raise InputError(f"{file.name} is a zip file without arrays; unpack it, or save as CSV")
        return {entry.filename[:-4]: _member(file, archive, entry) for entry in entries}


def _header(stream: IO[bytes]) -> _Header:
    is_first = npy.read_magic(stream) == (1, 0)
    read = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
    shape, by_columns, dtype = read(stream)
    return _Header(shape, by_columns and len(shape) > 1, dtype, stream.tell())


def _stored(name: str, file: File, start: int, header: _Header) -> Source:
    offset = start + header.length
    if header.dtype.hasobject:
        return unread_objects(name, header.shape, file)
    if header.by_columns and len(header.shape) == 2:
        return transposed(raw_array(name, file, offset, header.shape[::-1], header.dtype))
    return raw_array(name, file, offset, header.shape, header.dtype)


def _member(file: File, archive: ZipFile, entry: ZipInfo) -> Source:
    name = f"{file.name}:{entry.filename[:-4]}"
    with archive.open(entry) as stream:
        header = shape, by_columns, dtype, length = _header(stream)
    if dtype.hasobject:
        return unread_objects(name, shape, file)
    check_claim(name, shape, dtype, entry.file_size - length)
    if entry.compress_type == ZIP_STORED:
        lengths = _ZIP_ENTRY.unpack(file.read(entry.header_offset, _ZIP_ENTRY.size))
        return _stored(name, file, entry.header_offset + _ZIP_ENTRY.size + sum(lengths), header)
    if by_columns or not shape:
        load = partial(_inflate_whole, file, entry.filename)
        return loaded_whole(name, load, shape or (1,), dtype, file.place)
    return streamed(name, partial(_inflate, file, entry.filename), shape, dtype, file.place)


def _inflate(file: File, member: str) -> Iterator[Array]:
    with file.open() as stream, ZipFile(stream) as archive, archive.open(member) as values:
        shape, _, dtype, _ = _header(values)
        row_bytes = max(1, prod(shape[1:]) * dtype.itemsize)
        while block := values.read(max(1, _BLOCK_BYTES // row_bytes) * row_bytes):
            yield np.frombuffer(block, dtype).reshape(-1, *shape[1:])


def _inflate_whole(file: File, member: str) -> Array:
    with file.open() as stream, ZipFile(stream) as archive, archive.open(member) as values:
        return np.atleast_1d(npy.read_array(values, allow_pickle=False))
