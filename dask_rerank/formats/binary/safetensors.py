"""Safetensors: a JSON header, then raw arrays. Its own library opens only local paths."""

import json

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.binary.raw import check_claim, raw_array
from dask_rerank.formats.files import File
from dask_rerank.formats.sources import Source
from dask_rerank.formats.views import converted

_LARGEST_HEADER = 100_000_000  # the format's own limit
_TYPES = {"BOOL": "?", "BF16": "<u2", "F16": "<f2", "F32": "<f4", "F64": "<f8"} | {
    f"{kind.upper()}{8 * size}": f"<{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)
}


def read_safetensors(file: File) -> dict[str, Source]:
    length = int.from_bytes(file.read(0, 8), "little")
    if length > min(file.size - 8, _LARGEST_HEADER):
        raise InputError(f"{file.name} is damaged: it claims a header of {length:,} bytes")
    header, arrays = dict(json.loads(file.read(8, length))), {}
    header.pop("__metadata__", None)
    for key, tensor in header.items():
        name, shape, kind = f"{file.name}:{key}", tuple(tensor["shape"]), tensor["dtype"]
        if kind not in _TYPES:
            raise InputError(f"{name} has the type {kind}; save it as F16, BF16 or F32")
        start, stop = tensor["data_offsets"]
        check_claim(name, shape, _TYPES[kind], stop - max(start, 0))
        source = raw_array(name, file, 8 + length + start, shape, _TYPES[kind])
        arrays[key] = converted(source, _widened) if kind == "BF16" and shape else source
    return arrays


def _widened(halves: Array) -> Array:
    """A bfloat16 is the upper half of a float32."""
    return np.asarray(np.left_shift(halves, 16, dtype=np.uint32).view(np.float32))
