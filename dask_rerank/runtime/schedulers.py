"""What a job needs from Dask, and the threaded scheduler that provides it by default."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

import dask.config
import dask.threaded

from dask_rerank.runtime.memory import machine_cores, machine_limit, parse_limit
from dask_rerank.settings import Resources
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.folder import Folder

Done = Callable[[int, Any], None]


class Scheduler(Protocol):
    in_process: bool
    workers: int
    threads: int  # in each worker
    memory_limit: int  # of each worker

    def run(
        self, name: str, calls: Sequence[Callable[[], Any]], done: Done, threads: int, pin: bool
    ) -> None:
        """Run every call, ``threads`` at a time in each worker, and report each by its number.

        With ``pin``, calls with the same number go to the same worker while it lives.
        """

    def check_shared(self, folder: Folder, name: str) -> None:
        """Fail unless every worker can read this object."""

    def release_caches(self) -> None:
        """Free what the workers hold of earlier stages."""


class Threads:
    in_process = True
    workers = 1

    def __init__(self, resources: Resources) -> None:
        self.threads = resources.threads or machine_cores()
        limit = resources.memory_limit
        self.memory_limit = machine_limit() if limit is None else parse_limit(limit)

    def run(
        self, name: str, calls: Sequence[Callable[[], Any]], done: Done, threads: int, pin: bool
    ) -> None:
        # Dask's local scheduler starts with the last key, and neighbouring tasks share reads.
        graph = {(name, f"{len(calls) - n:012d}"): (call,) for n, call in enumerate(calls)}
        numbers = {key: number for number, key in enumerate(graph)}

        def finished(key: Any, result: Any, *_: Any) -> None:
            done(numbers[key], result)

        # A pool of our own lets a failed job wait for its other tasks before it cleans up.
        with ThreadPoolExecutor(threads) as pool:
            callbacks = [(None, None, None, finished, None)]
            dask.threaded.get(graph, list(graph), pool=pool, callbacks=callbacks, chunksize=1)

    def check_shared(self, folder: Folder, name: str) -> None:
        return

    def release_caches(self) -> None:
        CACHE.clear()


class CallingThread(Threads):
    """For work that takes less time than starting a pool would."""

    def __init__(self, resources: Resources) -> None:
        super().__init__(replace(resources, threads=1))

    def run(
        self, name: str, calls: Sequence[Callable[[], Any]], done: Done, threads: int, pin: bool
    ) -> None:
        for number, call in enumerate(calls):
            done(number, call())


def uses_cluster(resources: Resources) -> bool:
    # A Client makes itself the default scheduler. Asking so spares importing distributed.
    default = dask.config.get("scheduler", None)
    has_client = default in ("dask.distributed", "distributed") or hasattr(default, "submit")
    return bool(resources.workers or resources.scheduler or has_client)


@contextmanager
def connect(resources: Resources) -> Iterator[Scheduler]:
    if uses_cluster(resources):
        from dask_rerank.runtime.cluster import open_cluster

        with open_cluster(resources) as cluster:
            yield cluster
    else:
        yield Threads(resources)
