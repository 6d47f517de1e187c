"""From the numbers that results hold to the ids that users gave, if they gave any."""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.names import Names

Prepared = TypeVar("Prepared")

_PREPARED_GROWTH = 4  # NumPy's text takes four bytes a character
_WORTHWHILE_IDS = 64  # for each id that a block asks for


@dataclass(frozen=True)
class Naming:
    names: Names | None
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # results can be replaced

    @property
    def is_text(self) -> bool:
        return self.names is not None and len(self.names.table.shape) > 1

    @property
    def width(self) -> int:
        """The bytes of the longest id."""
        return self.names.table.row_bytes if self.names else 8

    def of(self, numbers: Array) -> Array:
        return self.names.take(numbers) if self.names else numbers.astype(np.int64, copy=False)

    def coded(self, numbers: Array, prepare: Callable[[Array], Prepared]) -> tuple[Prepared, Array]:
        """Ids in a writer's own form, and where each number's id is among them; -1 stays -1.

        An item is in many lists, so if all the ids fit the cache, each is prepared only once.
        """
        assert self.names
        count = len(self.names.table)
        fits = count * (self.width + 16) * _PREPARED_GROWTH <= CACHE.capacity
        if fits and count <= _WORTHWHILE_IDS * numbers.size:
            whole = CACHE.get((self.token, prepare), lambda: prepare(self.of(np.arange(count))))
            return whole, numbers
        distinct, codes = np.unique(numbers, return_inverse=True)
        return prepare(self.of(distinct)), np.where(numbers < 0, -1, codes)
