"""MATLAB files up to version 7, and the Oxford ground truth that comes in them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, BinaryIO

import numpy as np
from scipy.io import matlab

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.binary.raw import check_claim
from dask_rerank.formats.files import File
from dask_rerank.formats.id_lists import from_lists
from dask_rerank.formats.ids import read_ids
from dask_rerank.formats.sources import TEXT, Source
from dask_rerank.formats.sparse import sparse_source
from dask_rerank.formats.streams import loaded_whole
from dask_rerank.settings import MAX_DIMENSIONS

_BEST_COMPRESSION = 1032  # of deflate
_TYPES: dict[str, Any] = {"double": "f8", "single": "f4", "logical": "?", "cell": TEXT} | {
    f"{sign}int{bits}": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)
}
_GROUND_TRUTH, _IMAGES = "gnd", "imlist"


@contextmanager
def _opened(file: File) -> Iterator[BinaryIO]:
    try:
        with file.open() as stream:
            yield stream
    except matlab.MatReadError as error:
        raise ValueError(error) from error


def read_matlab(file: File) -> dict[str, Source]:
    with _opened(file) as stream:
        variables = matlab.whosmat(stream)
    arrays: dict[str, Source] = {}
    for key, shape, kind in variables:
        name = f"{file.name}:{key}"
        if kind != "sparse":
            check_claim(name, shape, np.uint8, _BEST_COMPRESSION * file.size)
        if (key, kind) == (_GROUND_TRUTH, "struct"):
            arrays |= _ground_truth(file)
        elif kind == "sparse" and shape[1] <= MAX_DIMENSIONS:
            arrays[key] = sparse_source(name, _variable(file, key), file.place)
        elif kind != "struct":
            dtype = _TYPES.get(kind, TEXT if kind == "char" else "f8")
            arrays[key] = loaded_whole(
                name, partial(_load, file, key, dtype), shape, dtype, file.place
            )
    if _IMAGES in arrays:
        images = partial(read_ids, arrays[_IMAGES])
        for key in [key for key in arrays if key.startswith(f"{_GROUND_TRUTH}/")]:
            arrays[key] = replace(arrays[key], find_ids=images)
    return arrays


def _variable(file: File, key: str) -> Any:
    with _opened(file) as stream:
        return matlab.loadmat(stream, variable_names=[key], spmatrix=False)[key]


def _load(file: File, key: str, dtype: Any) -> Array:
    values = _variable(file, key)
    if not isinstance(values, np.ndarray):
        raise ValueError(f"it is sparse, with more than {MAX_DIMENSIONS:,} columns")
    if values.dtype.kind == "c":
        raise ValueError("it holds complex numbers")
    if values.dtype.kind == "O":
        if any(cell.size > 1 for cell in values.flat):
            raise ValueError("its cells hold arrays; save one of them as a variable")
        texts = [str(cell.item()) if cell.size else "" for cell in values.flat]
        return np.array(texts, TEXT).reshape(values.shape)
    return np.strings.rstrip(values).astype(TEXT) if dtype is TEXT else np.asarray(values, dtype)


def _ground_truth(file: File) -> dict[str, Source]:
    """Each kind of list, with MATLAB's numbers from 1 turned into rows from 0."""
    queries, lists = _variable(file, _GROUND_TRUTH).ravel(), {}
    for field in {"ok", "easy", "hard", "junk"} & set(queries.dtype.names or ()):
        key = f"{_GROUND_TRUTH}/{field}"
        rows = [numbers.ravel().astype(np.int64) - 1 for numbers in queries[field]]
        if any(row.min(initial=0) < 0 for row in rows):
            raise InputError(f"{file.name}:{key} names image 0, but MATLAB counts from 1")
        lists[key] = replace(from_lists(rows, f"{file.name}:{key}"), place=file.place)
    return lists
