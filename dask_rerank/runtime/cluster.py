"""Running tasks on a `distributed` cluster: the caller's, one that is joined, or a local one."""

import asyncio
import logging
import os
import queue
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

import dask.config
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, LocalCluster, Security, get_client
from distributed.client import ClosedClientError

from dask_rerank.errors import ClusterError, DamagedError
from dask_rerank.runtime.memory import machine_cores, machine_limit, parse_limit
from dask_rerank.settings import Resources
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.folder import Folder

_WORKER_WAIT_SECONDS = 600
_POLL_SECONDS = 5
_MATCHED_PACKAGES = ("dask-rerank", "distributed", "numba", "numpy", "zarr")
_LOCAL_CONFIG: dict[str, Any] = {
    # Dask's default makes malloc return every large temporary to the system, 20 times slower.
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    # Tasks return next to nothing, so there is nothing to spill, and a pause would never end.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    "distributed.worker.profile.enabled": False,
    # Dask always opens these HTTP ports, so let them serve nothing.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


class Cluster:
    in_process = False

    def __init__(self, client: Client, resources: Resources) -> None:
        self._client = client
        workers = self._describe_workers()
        self._check_versions()
        self.workers = len(workers)
        self.threads = min(worker["nthreads"] for worker in workers)
        limits = [worker["memory_limit"] for worker in workers if worker["memory_limit"]]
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
        token, next_poll = uuid.uuid4().hex, 0.0
        try:
            while True:
                if time.monotonic() >= next_poll:  # workers come and go during a long stage
                    workers, next_poll = self._wait_for_workers(), time.monotonic() + _POLL_SECONDS
                # A window of tasks keeps the scheduler's memory flat however long the stage is.
                room = 4 * len(workers) * self.threads - len(running)
                for number, call in islice(waiting, max(room, 0)):
                    key = (f"{name}-{token}", number)
                    home = [workers[number % len(workers)]] if pin else None
                    with self._connected():
                        future = self._client.submit(
                            partial(_run_if_matched, _versions(), call),
                            key=key,
                            workers=home,
                            allow_other_workers=pin,
                        )
                    running[key] = number, future
                    future.add_done_callback(lambda future: finished.put(future.key))
                if not running:
                    return
                try:
                    number, future = running.pop(finished.get(timeout=_POLL_SECONDS))
                except queue.Empty:
                    continue
                done(number, self._result(name, future))
        finally:
            if running:
                with suppress(ClusterError), self._connected():
                    self._client.cancel([future for _, future in running.values()])

    def check_shared(self, folder: Folder, name: str) -> None:
        # In a thread, because a store that does not answer would stop the worker's heartbeat.
        for address, seen in self._on_workers(asyncio.to_thread, folder.exists, name).items():
            if seen is True:
                continue
            if not folder.exists(name):
                raise DamagedError(f"{folder / name} is missing")
            cause = f" ({seen})" if isinstance(seen, Exception) else ""
            raise ClusterError(
                f"the worker {address} cannot see {folder}{cause}; inputs, outputs and --work-dir "
                "need a shared disk, or S3 with credentials in each worker's environment"
            )

    def release_caches(self) -> None:
        with suppress(ClusterError):
            self._on_workers(_clear_cache)

    def _result(self, stage: str, future: Any) -> Any:
        with self._connected():
            try:
                return future.result()
            except Exception as error:
                if future.status != "error":
                    raise
                failure = error
        if isinstance(failure, KilledWorker):
            raise ClusterError(
                f"workers died each time they ran one task of the stage {stage!r}; "
                "see their logs, and check --memory-limit"
            ) from failure
        self._check_versions()  # a worker that joined late may be the cause
        raise failure

    @contextmanager
    def _connected(self) -> Iterator[None]:
        lost = ClusterError("lost the connection to the scheduler; run the same command to resume")
        if self._client.status != "running":
            raise lost
        try:
            yield
        except (CancelledError, ClosedClientError, OSError) as error:
            raise lost from error

    def _on_workers(self, function: Callable[..., Any], *args: Any) -> dict[str, Any]:
        with self._connected():
            answers = self._client.run(function, *args, on_error="return")
        # A worker that has just died is not a misconfigured one.
        return {at: answer for at, answer in answers.items() if not isinstance(answer, OSError)}

    def _describe_workers(self) -> list[dict[str, Any]]:
        scheduler: Any = self._client.scheduler
        while True:
            self._wait_for_workers()
            with self._connected():
                if found := self._client.sync(scheduler.identity, n_workers=-1)["workers"]:
                    return list(found.values())

    def _wait_for_workers(self) -> list[str]:
        deadline = time.monotonic() + _WORKER_WAIT_SECONDS
        while time.monotonic() < deadline:
            with self._connected():
                if workers := self._client.nthreads():
                    return sorted(workers)
            time.sleep(0.2)
        raise ClusterError(f"the cluster had no workers for {_WORKER_WAIT_SECONDS} s")

    def _check_versions(self) -> None:
        # Only the standard library is sent, so that a worker without this package can answer.
        for package, wanted in _versions().items():
            for address, found in self._on_workers(version, package).items():
                if found != wanted:
                    has = "lacks it" if isinstance(found, Exception) else f"has {found}"
                    raise ClusterError(
                        f"the driver has {package} {wanted}, but the worker {address} {has}"
                    )


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in _MATCHED_PACKAGES}


def _run_if_matched(versions: dict[str, str], call: Callable[[], Any]) -> Any:
    """A worker that joins after the first check must leave no work for a rerun to reuse."""
    if versions != _versions():
        raise ClusterError(f"the driver has {versions}, but a worker has {_versions()}")
    return call()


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
        if "scheduler_file" in options:
            _wait_for_file(Path(address))
        client = Client(**options)
    except (OSError, ValueError, RuntimeError, TypeError) as error:
        cause = " ".join(str(error.__cause__ or error).split()) or "timed out"
        raise ClusterError(f"cannot join the scheduler {address}: {cause}") from error
    with client:
        yield client


def _wait_for_file(path: Path) -> None:
    """Dask would wait for a mistyped one for ever."""
    timeout = parse_timedelta(dask.config.get("distributed.comm.timeouts.connect"))
    deadline = time.monotonic() + timeout
    while not path.exists():
        if time.monotonic() > deadline:
            raise FileNotFoundError(f"no such scheduler file after {timeout:g} s")
        time.sleep(0.1)


@contextmanager
def _local_client(resources: Resources, workers: int) -> Iterator[Client]:
    limit = resources.memory_limit
    share = machine_limit() // (workers + 1)  # the driver needs one too
    environment = dict(os.environ)  # Dask leaks its workers' thread limits into ours
    try:
        with (
            dask.config.set(_LOCAL_CONFIG),
            LocalCluster(
                n_workers=workers,
                threads_per_worker=resources.threads or max(1, machine_cores() // workers),
                memory_limit=share if limit is None else parse_limit(limit),
                host="127.0.0.1",
                protocol="tcp://",  # under new builds of OpenSSL, TLS loses workers as they start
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
