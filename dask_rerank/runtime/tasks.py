"""What surrounds each task in a worker: its memory budget, retries, marker and measurements."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from dask_rerank.errors import DamagedError, StorageError
from dask_rerank.runtime.memory import Budget, peak_meter
from dask_rerank.storage import traffic
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.folder import Folder

_RETRY_SECONDS = (0.1, 1.0)


class Outcome(NamedTuple):
    value: Any
    reused: bool
    read: int
    written: int
    peak_bytes: int


@cache
def _slots(threads: int) -> threading.Semaphore:
    """Holds back those of a worker's threads for which the budget has no memory."""
    return threading.Semaphore(threads)


@dataclass(frozen=True)
class Task:
    """With ``markers``, its result is stored last of all, and a stored result is reused."""

    function: Callable[[Any], Any]
    item: Any
    number: int
    budget: Budget
    markers: Folder | None

    def __call__(self) -> Outcome:
        with _slots(self.budget.threads):
            return self.run()

    def run(self) -> Outcome:
        CACHE.capacity = self.budget.cache_bytes
        with peak_meter() as meter:
            meter.limit = self.budget.limit
            value, reused = self._with_retries()
            return Outcome(value, reused, *traffic.drain(), meter.drain())

    def _with_retries(self) -> tuple[Any, bool]:
        for pause in _RETRY_SECONDS:
            try:
                return self._attempt()
            except StorageError:
                time.sleep(pause)
        return self._attempt()

    def _attempt(self) -> tuple[Any, bool]:
        if self.markers is None:
            return self.function(self.item), False
        name = str(self.number)
        with suppress(DamagedError):
            return read_bundle(self.markers, name), True
        try:
            value = self.function(self.item)
        except DamagedError:
            # A twin of this job may have finished the task and deleted its inputs.
            if not self.markers.exists(name):
                raise
            return read_bundle(self.markers, name), True
        return write_bundle(self.markers, name, value or {}), False
