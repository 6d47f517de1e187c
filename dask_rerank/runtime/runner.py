"""Stages: named batches of tasks, with progress and a record of what each one cost."""

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from dask_rerank.runtime.memory import MB, Budget, peak_meter
from dask_rerank.runtime.schedulers import Scheduler
from dask_rerank.runtime.tasks import Outcome, Task
from dask_rerank.storage.bundles import Bundle
from dask_rerank.storage.folder import Folder

Item = TypeVar("Item")
Value = TypeVar("Value")


@dataclass
class Stage:
    """Steps that share a name add up. ``peak_bytes`` is of the largest worker process."""

    name: str
    tasks: int = 0
    done: int = 0
    reused: int = 0
    seconds: float = 0.0
    bytes_read: int = 0
    bytes_written: int = 0
    peak_bytes: int = 0
    driver_peak_bytes: int = 0


Progress = Callable[[Stage], None]


@dataclass
class Runner:
    scheduler: Scheduler
    progress: Progress | None = None
    stages: dict[str, Stage] = field(default_factory=dict)
    budget: Budget = field(default_factory=lambda: Budget(0, 1, 64 * MB, 64 * MB))

    def reserve(self, task_bytes: int, reason: str) -> None:
        """Share out memory for tasks of this size, or refuse the job."""
        scheduler = self.scheduler
        self.budget = Budget.share(scheduler.memory_limit, scheduler.threads, task_bytes, reason)

    def map(
        self,
        name: str,
        function: Callable[[Item], Value],
        items: Iterable[Item],
        *,
        markers: Folder | None = None,
        pin: bool = False,
        on_driver: bool = False,
    ) -> list[Value]:
        tasks = [Task(function, item, n, self.budget, markers) for n, item in enumerate(items)]
        values: list[Any] = [None] * len(tasks)
        if not tasks:
            return values
        stage = self.stages.setdefault(name, Stage(name))
        stage.tasks += len(tasks)
        started = time.perf_counter() - stage.seconds

        def report() -> None:
            stage.seconds = time.perf_counter() - started
            if self.progress:
                self.progress(stage)

        def done(number: int, outcome: Outcome) -> None:
            values[number] = outcome.value
            stage.done += 1
            stage.reused += outcome.reused
            stage.bytes_read += outcome.read
            stage.bytes_written += outcome.written
            stage.peak_bytes = max(stage.peak_bytes, outcome.peak_bytes)
            driver = outcome.peak_bytes if self.scheduler.in_process else peak_meter().drain()
            stage.driver_peak_bytes = max(stage.driver_peak_bytes, driver)
            report()

        report()
        if on_driver:
            for number, task in enumerate(tasks):
                done(number, task.run())
        else:
            self.scheduler.run(name, tasks, done, self.budget.threads, pin)
        return values


@dataclass(frozen=True)
class Job:
    """A runner with a scratch folder, in which finished tasks leave their markers.

    A step is named ``stage`` or ``stage/step``. The folder must be this job's alone: its name
    stands for the data and the settings. ``on_driver`` is for tasks that run stages themselves.
    """

    runner: Runner
    work: Folder
    on_driver: bool = False

    def within(self, name: str) -> "Job":
        return replace(self, work=self.work / name)

    def scratch(self, name: str) -> Folder:
        return self.work / "data" / name

    def map(
        self,
        step: str,
        function: Callable[[Item], Mapping[str, Any] | None],
        items: Iterable[Item],
    ) -> list[Bundle]:
        """Run the tasks that have not finished before. Each returns named arrays, or nothing."""
        stage, markers = step.partition("/")[0], self.work / "done" / step
        bundles: list[Any] = self.runner.map(
            stage, function, items, markers=markers, on_driver=self.on_driver
        )
        return bundles
