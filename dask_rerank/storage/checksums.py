"""The CRC-32C that ends each chunk and each piece of scratch data."""

from typing import Any

import google_crc32c
import numpy as np

from dask_rerank.errors import DamagedError
from dask_rerank.storage.folder import Folder

CHECKSUM_BYTES = 4
# Scratch data has no known length. From 0, a file that a crash left as four zeros would pass.
_SCRATCH_START, ZARR_START = 1, 0


def checksum(data: Any, start: int = _SCRATCH_START) -> bytes:
    value: int = google_crc32c.extend(start, np.frombuffer(data, np.uint8))
    return value.to_bytes(CHECKSUM_BYTES, "little")


def verified(
    data: memoryview, folder: Folder, name: str, start: int = _SCRATCH_START
) -> memoryview:
    """The data without its checksum."""
    body = data[:-CHECKSUM_BYTES]
    if checksum(body, start) != data[-CHECKSUM_BYTES:]:
        raise DamagedError(f"{folder / name} fails its checksum")
    return body
