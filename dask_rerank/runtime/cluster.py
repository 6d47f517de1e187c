"""Running tasks on a `distributed` cluster: the caller's, one that is joined, or a local one."""

import logging
import os
import queue
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import dask.config
from distributed import Client, KilledWorker, LocalCluster, Security, get_client

from dask_rerank.errors import ClusterError, RerankError
from dask_rerank.runtime.memory import machine_cores, machine_limit, parse_limit
from dask_rerank.settings import Resources
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.folder import Folder

_WORKER_WAIT_SECONDS = 600
_POLL_SECONDS = 5
_MATCHED_PACKAGES = ("dask-rerank", "zarr", "numba", "numpy")
_LOCAL_CONFIG = {
    # Dask's default makes malloc return every large temporary to the system, 20 times slower.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # Tasks return next to nothing, so there is nothing to spill, and a pause would never end.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
}


class Cluster:
    in_process = False

    def __init__(self, client: Client, resources: Resources) -> None:
        self._client = client
        workers = self._wait_for_workers()
        self._check_versions()
        self.workers = len(workers)
        self.threads = min(worker["nthreads"] for worker in workers.values())
        limits = [worker["memory_limit"] for worker in workers.values() if worker["memory_limit"]]
        if resources.memory_limit is not None:
            limits.append(parse_limit(resources.memory_limit))
        self.memory_limit: int = min(limits, default=machine_limit() // self.workers)

    def run(
        self,
        name: str,
        calls: Sequence[Callable[[], Any]],
        done: Callable[[int, Any], None],
        threads: int,
        pin: bool,
    ) -> None:
        waiting = enumerate(calls)
        running: dict[tuple[str, int], tuple[int, Any]] = {}
        finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
        workers, token = sorted(self._workers()), uuid.uuid4().hex
        try:
            while True:
                # A window of tasks keeps the scheduler's memory flat however long the stage is.
                room = 4 * max(len(workers), 1) * self.threads - len(running)
                for number, call in islice(waiting, max(room, 0)):
                    key = (f"{name}-{token}", number)
                    home = [workers[number % len(workers)]] if pin and workers else None
                    future = self._client.submit(
                        call, key=key, workers=home, allow_other_workers=bool(home)
                    )
                    running[key] = number, future
                    future.add_done_callback(lambda future: finished.put(future.key))
                if not running:
                    return
                try:
                    number, future = running.pop(finished.get(timeout=_POLL_SECONDS))
                except queue.Empty:
                    workers = sorted(self._wait_for_workers())
                else:
                    done(number, future.result())
        except KilledWorker as error:
            raise ClusterError(
                f"workers died each time they ran one task of the stage {name!r}; "
                "see their logs, and check --memory-limit"
            ) from error
        except (CancelledError, OSError) as error:
            raise ClusterError(f"lost the scheduler during the stage {name!r}") from error
        finally:
            with suppress(Exception):
                self._client.cancel([future for _, future in running.values()])

    def check_shared(self, folder: Folder, name: str) -> None:
        for address, seen in self._on_workers(folder.exists, name).items():
            if seen is not True:
                cause = f" ({seen})" if isinstance(seen, Exception) else ""
                raise ClusterError(
                    f"the worker {address} cannot see {folder}{cause}; "
                    "use a shared disk or S3, with credentials in each worker's environment"
                )

    def release_caches(self) -> None:
        with suppress(Exception):
            self._on_workers(_clear_cache)

    def _on_workers(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        answers = self._client.run(function, *args, on_error="return")
        # A worker that has just died is not a misconfigured one.
        return {at: answer for at, answer in answers.items() if not isinstance(answer, OSError)}

    def _workers(self) -> dict[str, Any]:
        scheduler: Any = self._client.scheduler
        return dict(self._client.sync(scheduler.identity, n_workers=-1)["workers"])

    def _wait_for_workers(self) -> dict[str, Any]:
        deadline = time.monotonic() + _WORKER_WAIT_SECONDS
        while True:
            if self._client.status != "running":
                raise ClusterError("lost the connection to the scheduler")
            if workers := self._workers():
                return workers
            if time.monotonic() > deadline:
                raise ClusterError(f"the cluster had no workers for {_WORKER_WAIT_SECONDS} s")
            time.sleep(0.2)

    def _check_versions(self) -> None:
        from importlib.metadata import version

        # Only the standard library is sent, so that a worker without this package can answer.
        for package in _MATCHED_PACKAGES:
            for address, found in self._on_workers(version, package).items():
                if found != version(package):
                    has = "lacks it" if isinstance(found, Exception) else f"has {found}"
                    raise ClusterError(
                        f"the driver has {package} {version(package)}, "
                        f"but the worker {address} {has}"
                    )


def _clear_cache() -> None:
    CACHE.clear()


@contextmanager
def open_cluster(resources: Resources) -> Iterator[Cluster]:
    if resources.workers:
        with _local_client(resources, resources.workers) as client:
            yield Cluster(client, resources)
        return
    with _joined_client(resources) as client:
        cluster = Cluster(client, resources)
        try:
            yield cluster
        finally:
            cluster.release_caches()


@contextmanager
def _joined_client(resources: Resources) -> Iterator[Client]:
    address = resources.scheduler
    if address is None:
        yield get_client()
        return
    options: dict[str, Any] = {"set_as_default": False}
    if resources.tls_ca and resources.tls_cert:
        options["security"] = Security(
            require_encryption=True,
            tls_ca_file=os.fspath(resources.tls_ca),
            tls_client_cert=os.fspath(resources.tls_cert),
            tls_client_key=resources.tls_key and os.fspath(resources.tls_key),
        )
    options["address" if ":" in address else "scheduler_file"] = address
    try:
        client = Client(**options)
    except (OSError, ValueError, RuntimeError, TypeError, RerankError) as error:
        cause = " ".join(str(error.__cause__ or error).split()) or "timed out"
        raise ClusterError(f"cannot join the scheduler {address}: {cause}") from error
    with client:
        yield client


@contextmanager
def _local_client(resources: Resources, workers: int) -> Iterator[Client]:
    limit = resources.memory_limit
    environment = dict(os.environ)  # Dask leaks its workers' thread limits into ours
    try:
        with (
            dask.config.set(_LOCAL_CONFIG),
            LocalCluster(
                n_workers=workers,
                threads_per_worker=resources.threads or max(1, machine_cores() // workers),
                memory_limit=machine_limit() // workers if limit is None else parse_limit(limit),
                host="127.0.0.1",
                protocol="tcp://",
                dashboard_address="127.0.0.1:0",  # the default listens on every interface
                scheduler_kwargs={"dashboard": False},
                silence_logs=logging.CRITICAL,
            ) as cluster,
            Client(cluster, set_as_default=False) as client,
        ):
            yield client
    finally:
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        os.environ.update(environment)
