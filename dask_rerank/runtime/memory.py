"""The memory limit, how a job shares it out, and what the job really used."""

import ctypes
import os
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil
from dask.utils import parse_bytes

from dask_rerank.errors import MemoryLimitError, SettingsError

MB = 10**6
_PROCESS_BYTES = 270 * MB  # Python, the libraries and the compiled kernels
_USABLE = 0.85  # the rest is for the allocator's slack
_TRIM_ABOVE = 0.7  # of the limit
_MIN_CACHE, _MAX_CACHE = 32 * MB, 2000 * MB


def parse_limit(limit: int | str) -> int:
    try:
        return int(parse_bytes(limit))
    except (ValueError, TypeError, OverflowError):
        raise SettingsError(f"--memory-limit must be a size such as 2GB, not {limit!r}") from None


def machine_limit() -> int:
    """The least of the machine's memory, the container's and the SLURM job's."""
    limits = [psutil.virtual_memory().total]
    for path in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", path).read_text()))
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0)) * machine_cores()
    if mebibytes := int(os.environ.get("SLURM_MEM_PER_NODE", per_cpu)):
        limits.append(mebibytes * 2**20)
    return min(limits)


def machine_cores() -> int:
    from dask.system import cpu_count

    cores: int = cpu_count()
    granted = os.environ.get("SLURM_CPUS_PER_TASK") or os.environ.get("SLURM_CPUS_ON_NODE")
    return min(cores, int(granted or cores))


def format_size(size: float) -> str:
    for unit, scale in (("PB", 1e15), ("TB", 1e12), ("GB", 1e9)):
        if size >= scale:
            return f"{size / scale:.3g}{unit}"
    return f"{size / MB:.0f}MB"


def limit_for(task_bytes: int, threads: int = 1) -> int:
    """The smallest limit, rounded up, under which this many such tasks can run at once."""
    needed = (_PROCESS_BYTES + threads * task_bytes + _MIN_CACHE) / _USABLE
    step = 10 ** (len(str(int(needed))) - 2)
    return int((needed // step + 1) * step)


@dataclass(frozen=True)
class Budget:
    """How one process shares its limit between running tasks and its cache."""

    limit: int
    threads: int
    task_bytes: int
    cache_bytes: int

    @classmethod
    def share(cls, limit: int, threads: int, task_bytes: int, reason: str) -> "Budget":
        """Run as many of the threads as fit. ``reason`` names the task that needs the most."""
        free = int(limit * _USABLE) - _PROCESS_BYTES
        threads = min(threads, (free - _MIN_CACHE) // task_bytes)
        if threads < 1:
            raise MemoryLimitError(
                f"{reason} needs --memory-limit {format_size(limit_for(task_bytes))}, "
                f"and the limit is {format_size(limit)}"
            )
        cache_bytes = min(max((free - threads * task_bytes) // 2, _MIN_CACHE), _MAX_CACHE)
        return cls(limit, threads, (free - cache_bytes) // threads, cache_bytes)


class PeakMeter:
    """Samples this process's resident memory from a thread, for as long as it is being asked.

    Near ``limit`` it makes glibc return what it keeps of freed arrays.
    """

    _INTERVAL, _TRIM_INTERVAL = 0.02, 0.25

    def __init__(self) -> None:
        self._process = psutil.Process()
        self.limit = 0
        self._peak = 0
        self._watchers = 0
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None

    def __enter__(self) -> "PeakMeter":
        with self._lock:
            self._watchers += 1
            if self._thread is None:
                self._thread = threading.Thread(target=self._sample, daemon=True)
                self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._watchers -= 1

    def drain(self) -> int:
        """The peak since the last call."""
        peak, self._peak = max(self._peak, self._process.memory_info().rss), 0
        return peak

    def _sample(self) -> None:
        trimmed = 0.0
        while True:
            resident = self._process.memory_info().rss
            self._peak = max(self._peak, resident)
            due = time.monotonic() > trimmed + self._TRIM_INTERVAL
            if due and 0 < _TRIM_ABOVE * self.limit < resident:
                with suppress(AttributeError, TypeError):  # another C library
                    ctypes.CDLL(None).malloc_trim(0)
                trimmed = time.monotonic()
            time.sleep(self._INTERVAL)
            with self._lock:
                if not self._watchers:
                    self._thread = None
                    return


@cache
def peak_meter() -> PeakMeter:
    return PeakMeter()
