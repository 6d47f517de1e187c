"""The checksum that ends each piece of scratch data."""

import zlib
from typing import Any

from dask_rerank.errors import DamagedError
from dask_rerank.storage.folder import Folder

CHECKSUM_BYTES = 4


def checksum(data: Any) -> bytes:
    # Not from 0, or a file that a crash left as four zero bytes would pass.
    return zlib.crc32(data, 1).to_bytes(CHECKSUM_BYTES, "little")


def verified(data: memoryview, folder: Folder, name: str) -> memoryview:
    """The data without its checksum."""
    body = data[:-CHECKSUM_BYTES]
    if checksum(body) != data[-CHECKSUM_BYTES:]:
        raise DamagedError(f"{folder / name} fails its checksum")
    return body
