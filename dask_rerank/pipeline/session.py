"""What every job stands on: a scheduler, scratch space, resuming, and the record of the run."""

import platform
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any, TypeVar, cast

from dask_rerank.errors import DamagedError, InputError, SettingsError
from dask_rerank.formats.sources import Source
from dask_rerank.runtime.memory import peak_meter
from dask_rerank.runtime.runner import Job, Progress, Runner
from dask_rerank.runtime.schedulers import connect
from dask_rerank.settings import Resources
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.table import Table

Value = TypeVar("Value")
Record = dict[str, Any]

_RECORDED_PACKAGES = ("dask-rerank", "dask", "numba", "numpy", "zarr")
_SIGNS_OF_INPUT = ("zarr.json", ".zarray")
_IN_MEMORY_SHARE = 16  # scratch data may take this fraction of the limit


@dataclass
class Session:
    runner: Runner
    resources: Resources
    cleanup: ExitStack
    started: datetime = field(default_factory=lambda: datetime.now(UTC))
    clock: float = field(default_factory=time.perf_counter)

    def temporary(self, size: int) -> Folder:
        """Scratch space for about this many bytes, deleted when the session ends."""
        scheduler, parent = self.runner.scheduler, self.resources.work_dir
        if parent is not None:
            folder = Folder.at(parent) / f"dask-rerank-{uuid.uuid4().hex}"
        elif scheduler.in_process and size < min(scheduler.memory_limit // _IN_MEMORY_SHARE, 2**29):
            folder = Folder.in_memory()
        else:
            folder = Folder.at(tempfile.mkdtemp(prefix="dask-rerank-"))
        self.cleanup.callback(folder.delete_all)
        self.check_shared(folder)
        return folder

    def check_shared(self, folder: Folder) -> None:
        """Fail at once if a worker does not see what the driver writes there."""
        if not self.runner.scheduler.in_process:
            name = f"probe-{uuid.uuid4().hex}"
            folder.write(name, b"probe")
            try:
                self.runner.scheduler.check_shared(folder, name)
            finally:
                folder.delete(name)

    def adopt(self, source: Source) -> Source:
        """The source in a form that tasks can read, copied to scratch space if need be."""
        source, is_apart = replace(source, find_ids=None), not self.runner.scheduler.in_process
        if source.place and is_apart and not source.streamed:
            # Zarr would give a worker that cannot see the array its fill values.
            for name in filter(source.place.exists, _SIGNS_OF_INPUT):
                self.runner.scheduler.check_shared(source.place, name)
        lazy = hasattr(source.reader, "__dask_graph__")
        if not source.shape or not (lazy or source.streamed or (is_apart and source.is_held)):
            return source
        if source.dtype.kind not in "biuf":  # text labels, which travel with the tasks
            return replace(source, reader=source.read(), streamed=False)
        folder = self.temporary(int(len(source) * source.row_bytes))
        table = Table(folder, source.shape, source.dtype.name, source.working_rows)
        chunks = (table.chunk_rows, *source.shape[1:])
        if lazy:
            cast(Any, source.reader).rechunk(chunks).store(table, lock=False)
        else:
            for span in map(table.chunk_span, range(table.chunk_count)):
                table.write(span.start, source.read(span))
        return replace(source, reader=table, chunks=chunks, place=folder, streamed=False)

    def resume(self, work: Folder, run: Callable[[Job], Value]) -> Value:
        """Run a job on whatever an interrupted run left in ``work``."""
        job, had_work = Job(self.runner, work), bool(work.names())
        try:
            self.check_shared(work)
            try:
                return run(job)
            except DamagedError:
                self.check_shared(work)  # a worker that joined late may be the cause
                if not had_work:
                    raise
                work.delete_all()  # a crash can leave scratch data cut short
                return run(job)
        except (InputError, SettingsError):
            work.delete_all()
            raise

    @property
    def resumed(self) -> bool:
        return any(stage.reused for stage in self.runner.stages.values())

    def record(self, **facts: Any) -> Record:
        scheduler, stages = self.runner.scheduler, self.runner.stages.values()
        return facts | {
            "started": self.started.isoformat(timespec="seconds"),
            "seconds": round(time.perf_counter() - self.clock, 3),
            "workers": scheduler.workers,
            "threads": self.runner.budget.threads,
            "memory_limit": scheduler.memory_limit,
            "peak_bytes": max((max(s.peak_bytes, s.driver_peak_bytes) for s in stages), default=0),
            "versions": {"python": platform.python_version()}
            | {name: version(name) for name in _RECORDED_PACKAGES},
            "stages": [asdict(stage) | {"seconds": round(stage.seconds, 3)} for stage in stages],
        }


@contextmanager
def open_session(resources: Resources | None, progress: Progress | None) -> Iterator[Session]:
    resources = resources or Resources()
    with ExitStack() as cleanup, connect(resources) as scheduler, peak_meter():
        cleanup.callback(CACHE.clear)
        yield Session(Runner(scheduler, progress), resources, cleanup)
