"""From what the user named to the reader of its format."""

import os
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from dask_rerank.errors import InputError
from dask_rerank.formats.archives import choose_array
from dask_rerank.formats.binary import pickles
from dask_rerank.formats.binary.zarr_arrays import read_zarr
from dask_rerank.formats.files import File, place_of
from dask_rerank.formats.objects import open_object
from dask_rerank.formats.roles import Wanted
from dask_rerank.formats.shards import is_pattern, open_shards
from dask_rerank.formats.sheets import choose_columns
from dask_rerank.formats.sources import Source, reading
from dask_rerank.formats.text.tables import TextSheet
from dask_rerank.formats.views import transposed
from dask_rerank.settings import MAX_ITEMS
from dask_rerank.storage.folder import Folder

_TRANSPOSED = ".T"
_LARGEST_ROW_BYTES = 8 * MAX_ITEMS  # of the widest matrix

# Readers are named and not imported, so that a job loads only the libraries that it needs.
# A reader takes a file, and returns its arrays by key or else a sheet.
_TEXT = "text"
_BY_OPENING = {
    b"\x93NUMPY": "binary.numpy_files.read_npy",
    b"PK\x03\x04": "binary.numpy_files.read_npz",
    b"\x89HDF": "binary.hdf5.read_hdf5",
    b"MATLAB 7.3": "binary.hdf5.read_hdf5",
    b"MATLAB 5.0": "binary.matlab.read_matlab",
}
_BY_SUFFIX = {
    ".npy": "binary.numpy_files.read_npy",
    ".npz": "binary.numpy_files.read_npz",
    ".safetensors": "binary.safetensors.read_safetensors",
    ".mat": "binary.matlab.read_matlab",
    ".matrix": "princeton.read_matrix",
    ".cla": "princeton.read_cla",
    **dict.fromkeys((".h5", ".hdf5"), "binary.hdf5.read_hdf5"),
    **dict.fromkeys((".parquet", ".pq"), "binary.parquet.ParquetSheet"),
    **dict.fromkeys((".fvecs", ".bvecs", ".ivecs"), "binary.vecs.read_vecs"),
    **dict.fromkeys((".csv", ".tsv"), _TEXT),
}
_HEAD_BYTES = 256
_is_printed = re.compile(rb"(\xef\xbb\xbf)?[\s -~]+").fullmatch
_is_pickle = re.compile(rb"\x80[\x02-\x05]").match


def open_source(
    data: Any, role: str, *, column: bool = False, beside: Iterable[Source] = ()
) -> Source:
    """Open a path, a pattern or a URL, each with or without ``:KEY``, or an array or data frame.

    Of a file with several arrays or columns, ``role`` picks the one that is meant. Labels,
    cameras and ids are one value a row, and so is any role with ``column``. The columns from
    which ``beside`` were taken do not become features.
    """
    source = _open_any(data, role, column, beside)
    if not source.shape:
        raise InputError(f"{source.name} has shape (); it needs rows")
    if len(source) > MAX_ITEMS:
        raise InputError(f"{source.name} has {len(source):,} rows; the limit is {MAX_ITEMS:,}")
    if source.row_bytes > _LARGEST_ROW_BYTES:
        raise InputError(f"{source.name} claims the impossible shape {source.shape}")
    return source


def _open_any(data: Any, role: str, column: bool, beside: Iterable[Source]) -> Source:
    if isinstance(data, Source):
        return data
    if not isinstance(data, str | os.PathLike):
        return open_object(data, Wanted(role, column=column))
    if not os.fspath(data):
        raise InputError(f"the path of the {role} is empty")
    location, key = _split_key(os.fspath(data))
    place, flip = place_of(location), _TRANSPOSED * key.endswith(_TRANSPOSED)
    taken = [f"-{name}" for other in beside if other.place == place for name in other.columns]
    key = ",".join(filter(None, [key.removesuffix(flip), *dict.fromkeys(taken)]))
    with reading(location):
        source, key = _open_place(location, place, Wanted(role, key, column), bool(flip))
    key += flip
    return replace(source, address=f"{place}:{key}" if key else str(place))


def flipped_address(address: str) -> str:
    location, key = _split_key(address)
    key = key.removesuffix(_TRANSPOSED) if key.endswith(_TRANSPOSED) else key + _TRANSPOSED
    return f"{location}:{key}" if key else location


def _split_key(text: str) -> tuple[str, str]:
    place_of(text)  # refuses a URL with a password, before its colon is taken for a key's
    if "://" in text:
        start = text.find("/", text.index("://") + 3)
        colon = text.rfind(":", start) if start >= 0 else -1
    elif Path(text).expanduser().exists():
        colon = -1
    else:
        colons = [found.start() for found in re.finditer(":", text)]
        known = [n for n in colons if n and Path(text[:n]).expanduser().exists()]
        colon = max(known or [n for n in colons if is_pattern(text[:n])], default=-1)
    return (text, "") if colon < 0 else (text[:colon], text[colon + 1 :].strip("/"))


def _open_place(name: str, place: Folder, wanted: Wanted, flip: bool) -> tuple[Source, str]:
    open_file = partial(_open_file, flip=flip)
    if file := None if place.path.endswith(".zarr") else File.at(name, place):
        return open_file(file, wanted)
    can_be_zarr = place.on_disk.is_dir() if place.on_disk else not is_pattern(place.path)
    if can_be_zarr and (arrays := read_zarr(name, place, wanted.key)) is not None:
        source, key = choose_array(name, arrays, wanted)
        return transposed(source) if flip else source, key
    return open_shards(name, place, wanted, open_file, _BY_SUFFIX)


def _open_file(file: File, wanted: Wanted, flip: bool) -> tuple[Source, str]:
    with reading(file.name):
        contents = _contents(file, wanted)
        if isinstance(contents, dict):
            source, key = choose_array(file.name, contents, wanted)
        else:
            source, key = choose_columns(contents, wanted)
    source = transposed(source) if flip else source
    if file.suffix == ".matrix":
        source = replace(source, metric="precomputed")
    return replace(source, streamed=source.streamed or file.body is not None), key


def _contents(file: File, wanted: Wanted) -> Any:
    reader = _reader_of(file)
    if reader == _TEXT:
        if wanted.noun != "lists" or wanted.key:
            return TextSheet(file, wanted)
        reader = "text.lists.read_lists"
    module, _, function = reader.rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), function)(file)


def _reader_of(file: File) -> str:
    head, by_suffix = file.read(0, _HEAD_BYTES), _BY_SUFFIX.get(file.suffix)
    if not head:
        raise InputError(f"{file.name} is empty")
    for opening, reader in _BY_OPENING.items():
        if head.startswith(opening):
            return reader
    if file.suffix == ".matrix" and _is_printed(head):
        return _TEXT
    if by_suffix:
        return by_suffix
    if file.suffix in pickles.SUFFIXES or _is_pickle(head):
        pickles.refuse_pickle(file)
    if head.startswith(b"PAR1") and b"\0" in head:
        return _BY_SUFFIX[".parquet"]
    if b"\0" in head and not file.place.path.lower().endswith(".gz"):
        raise InputError(f"{file.name} is neither UTF-8 text nor one of {' '.join(_BY_SUFFIX)}")
    return _TEXT
