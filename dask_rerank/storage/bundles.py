"""A few named arrays in one checksummed object."""

import io
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import DamagedError
from dask_rerank.storage.folder import Folder

Bundle = dict[str, Array]


def write_bundle(folder: Folder, name: str, values: Mapping[str, Any]) -> Bundle:
    bundle = {key: np.asarray(value) for key, value in values.items()}
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **bundle)
    folder.write(name, buffer.getbuffer())
    return bundle


def read_bundle(folder: Folder, name: str) -> Bundle:
    data = io.BytesIO(folder.read(name))
    try:
        with np.load(data) as archive:
            return dict(archive)
    except (zipfile.BadZipFile, ValueError, EOFError, NotImplementedError) as error:
        raise DamagedError(f"{folder / name} fails its checksum") from error
