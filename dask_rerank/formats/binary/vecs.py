"""fvecs, bvecs and ivecs: each vector is its length as an int32, then its values."""

from functools import partial

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.binary.raw import raw_array
from dask_rerank.formats.files import File
from dask_rerank.formats.sources import Source
from dask_rerank.formats.views import converted

_TYPES = {".fvecs": "<f4", ".bvecs": "u1", ".ivecs": "<i4"}


def read_vecs(file: File) -> dict[str, Source]:
    dtype, width = _TYPES[file.suffix], int.from_bytes(file.read(0, 4), "little", signed=True)
    row_bytes = 4 + width * np.dtype(dtype).itemsize
    if width < 1 or file.size % row_bytes:
        raise InputError(
            f"{file.name} is cut short or damaged: its {file.size:,} bytes are not whole vectors "
            f"of the {width:,} values that it claims"
        )
    rows = raw_array(file.name, file, 0, (file.size // row_bytes, row_bytes), np.uint8)
    return {"": converted(rows, partial(_values, dtype, width))}


def _values(dtype: str, width: int, rows: Array) -> Array:
    if np.any(rows[:, :4].view("<i4") != width):
        raise ValueError(f"not every vector has the first one's {width} values")
    return rows[:, 4:].view(dtype)
