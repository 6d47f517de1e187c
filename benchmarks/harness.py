"""Running the real command in its own process, and printing tables."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

import psutil

_POLL_SECONDS = 0.1


def command(*arguments: object, disk: Path | None = None) -> dict:
    """The command's record, with its wall and CPU time and what was seen from outside.

    ``largest_process`` is the peak resident memory of any one process. With ``disk``,
    ``disk_bytes`` is the most by which that file system's use rose.
    """
    line = [sys.executable, "-m", "dask_rerank", *map(str, arguments), "--json"]
    started, peak, used = time.perf_counter(), 0, [psutil.disk_usage(str(disk or ".")).used]
    idle = _children_cpu()
    with tempfile.TemporaryFile("w+") as output:
        process = psutil.Popen(line, stdout=output, stderr=subprocess.DEVNULL)
        family, polls = [process], count()
        while process.poll() is None:
            with suppress(psutil.Error):
                if next(polls) % 10 == 0:  # listing processes would take a twentieth of a core
                    family = [process, *process.children()]
                peak = max(peak, *(member.memory_info().rss for member in family))
            used.append(psutil.disk_usage(str(disk or ".")).used)
            with suppress(psutil.TimeoutExpired):
                process.wait(_POLL_SECONDS)
        wall = time.perf_counter() - started
        output.seek(0)
        record = json.load(output)
    if record.get("status") == "failed":
        raise SystemExit(record["error"])
    seen = {"wall": wall, "cpu": _children_cpu() - idle, "largest_process": peak}
    return record | seen | {"disk_bytes": max(used) - used[0]}


def timed(call: Callable[[], object]) -> tuple[float, object]:
    started = time.perf_counter()
    found = call()
    return time.perf_counter() - started, found


def _children_cpu() -> float:
    times = os.times()
    return times.children_user + times.children_system


def table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, a row at a time."""

    def cell(value: object) -> str:
        if isinstance(value, float):
            return f"{value:,.2f}"
        return f"{value:,}" if isinstance(value, int) else str(value)

    print(f"\n{title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(cell, row))} |", flush=True)


def megabytes(size: float) -> int:
    return round(size / 1e6)


def stage_table(title: str, *records: dict) -> None:
    header = ("Stage", "Tasks", "Seconds", "Worker MB", "Driver MB", "Read MB", "Written MB")
    sizes = ("peak_bytes", "driver_peak_bytes", "bytes_read", "bytes_written")
    rows = (
        (stage["name"], stage["tasks"], stage["seconds"], *(megabytes(stage[s]) for s in sizes))
        for record in records
        for stage in record["stages"]
    )
    table(title, header, rows)
