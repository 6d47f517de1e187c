"""The ids that users give to items and queries, which may be text or whole numbers."""

from dataclasses import dataclass

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.table import Table

ITEM_NAMES, QUERY_NAMES = "item_names", "query_names"


@dataclass(frozen=True)
class Names:
    """Text is stored as rows of UTF-8 bytes, padded with zeros, and numbers as int64."""

    table: Table

    @classmethod
    def of(cls, catalog: Catalog, name: str) -> "Names | None":
        return cls(catalog[name]) if name in catalog.tables else None

    def take(self, numbers: Array) -> Array:
        stored = self.table.take(numbers)
        if len(self.table.shape) == 1:
            return stored
        return stored.view(f"S{self.table.shape[1]}")[..., 0].astype(np.dtypes.StringDType())
