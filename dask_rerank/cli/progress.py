"""Progress on standard error: bars on a terminal, and plain lines in a log."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dask_rerank.runtime.runner import Stage

_LOG_SECONDS = 30


@contextmanager
def show_progress() -> Iterator[Callable[["Stage"], None]]:
    with _bars() if sys.stderr.isatty() else _lines() as report:
        yield report


@contextmanager
def _bars() -> Iterator[Callable[["Stage"], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), "{task.fields[time]:.1f} s")
    bars: dict[str, TaskID] = {}
    with Progress(*columns, console=Console(stderr=True)) as display:

        def report(stage: "Stage") -> None:
            if stage.name not in bars:
                bars[stage.name] = display.add_task(stage.name, time=0.0)
            display.update(
                bars[stage.name], total=stage.tasks, completed=stage.done, time=stage.seconds
            )

        yield report


@contextmanager
def _lines() -> Iterator[Callable[["Stage"], None]]:
    """A line when a stage gives way to another, and one every so often while it runs."""
    latest: Stage | None = None
    written_at = time.monotonic()

    def write(stage: "Stage") -> None:
        reused = f" ({stage.reused} reused)" if stage.reused else ""
        counts = f"{stage.done}/{stage.tasks} tasks{reused}, {stage.seconds:.1f} s"
        print(f"{time.strftime('%H:%M:%S')} {stage.name}: {counts}", file=sys.stderr, flush=True)

    def report(stage: "Stage") -> None:
        nonlocal latest, written_at
        moved_on = latest is not None and latest is not stage
        if moved_on or time.monotonic() - written_at > _LOG_SECONDS:
            write(latest or stage)
            written_at = time.monotonic()
        latest = stage

    yield report
    if latest:
        write(latest)
