"""A few named arrays in one checksummed object."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.storage.checksums import checksum, verified
from dask_rerank.storage.folder import Folder

Bundle = dict[str, Array]


def write_bundle(folder: Folder, name: str, values: Mapping[str, Any]) -> Bundle:
    bundle = {key: np.asarray(value) for key, value in values.items()}
    buffer = io.BytesIO()
    for array in (np.array(list(bundle), str), *bundle.values()):
        np.lib.format.write_array(buffer, array, allow_pickle=False)
    with buffer.getbuffer() as written:  # Dask's profiler can keep a view alive, and bar the write
        ending = checksum(written)
    buffer.write(ending)
    folder.write(name, buffer.getbuffer())
    return bundle


def read_bundle(folder: Folder, name: str) -> Bundle:
    data = io.BytesIO(verified(folder.read(name), folder, name))
    return {key: np.lib.format.read_array(data) for key in np.lib.format.read_array(data).tolist()}
