"""The ids that users give to items and queries, which may be text or whole numbers."""

from dataclasses import dataclass

import numpy as np

from dask_rerank.arrays import Array, power_of_two
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.table import Table

ITEM_NAMES, QUERY_NAMES = "item_names", "query_names"
_CHUNK_BYTES = 2**20


@dataclass(frozen=True)
class Names:
    """Text is stored as rows of UTF-8 bytes, padded with zeros, and numbers as int64."""

    table: Table

    @classmethod
    def of(cls, catalog: Catalog, name: str) -> "Names | None":
        return cls(catalog[name]) if name in catalog.tables else None

    @staticmethod
    def write(catalog: Catalog, name: str, ids: Array) -> None:
        """``ids`` holds numbers, or UTF-8 bytes of one width."""
        chunk_rows = power_of_two(_CHUNK_BYTES / ids.itemsize, 1, _CHUNK_BYTES)
        rows = np.ascontiguousarray(ids)[:, None].view(np.uint8) if ids.dtype.kind == "S" else ids
        catalog.create(name, rows.shape, rows.dtype.name, chunk_rows).write(0, rows)

    def read(self) -> Array:
        """All of them, in the form that `write` takes."""
        return unpacked(self.table.read())

    def take(self, numbers: Array) -> Array:
        stored = self.table.take(numbers.ravel())
        return decoded(unpacked(stored)).reshape(numbers.shape)


def unpacked(rows: Array) -> Array:
    return rows.view(f"S{rows.shape[1]}")[:, 0] if rows.ndim == 2 else rows


def decoded(ids: Array) -> Array:
    return ids.astype(np.dtypes.StringDType()) if ids.dtype.kind == "S" else ids
