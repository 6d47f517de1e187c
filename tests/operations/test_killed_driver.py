import random
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import psutil
import pytest

from dask_rerank import Index
from dask_rerank.errors import InputError

from .outputs import finished_tasks, index_bytes, result_bytes, reused, scratch
from .processes import PATIENCE_SECONDS, wait_until

# The command, with a line of progress for every task.
TALKATIVE = (
    "from dask_rerank.cli import main, progress; progress._LOG_SECONDS = -1; "
    "raise SystemExit(main.main())"
)


def interrupt(command, lines, delay=0.0, how=signal.SIGKILL):
    """Signal the driver after this many lines. Returns its exit code and its children."""
    arguments = [sys.executable, "-c", TALKATIVE, *map(str, command)]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL) as driver:
        for _ in range(lines):
            driver.stderr.readline()
        children = psutil.Process(driver.pid).children(recursive=True) if not delay else []
        time.sleep(delay)
        driver.send_signal(how)
        driver.communicate(timeout=PATIENCE_SECONDS)
    return driver.returncode, children


def visible_results(out):
    with suppress(InputError):
        return result_bytes(out)


def kill_and_rerun(cli, folder, job, old, new, rng):
    """False if the job was over before the signal came."""
    target, whole = folder / "target", folder / "unbroken"
    is_index = job in ("build", "update")
    stored, pruning = index_bytes if is_index else visible_results, ("--keep", 1, "--keep-hours", 0)

    def command(data, to):
        if job == "update" and data is new:
            return job, to, "--add", data.path, *pruning
        if is_index:
            return "build", data.path, "--index", to, *pruning
        return job, data.path.with_name("index") if job == "search" else data.path, "--out", to

    for place in (target, whole) if job == "update" else (target,):
        cli(*command(old, place))
    stages = cli(*command(new, whole))["stages"]
    before, after = (old.index, new.index) if is_index else (old.results, new.results)
    after = stored(whole) if job == "update" else after
    lines = sum(stage["tasks"] + 1 for stage in stages)
    moment = rng.randint(1, lines + len(stages)), rng.uniform(0.0001, 0.005)
    if interrupt(command(new, target), *moment)[0] != -signal.SIGKILL:
        return False

    found, finished = stored(target), finished_tasks(target)
    assert found in (before, after, None), moment
    record = cli(*command(new, target))
    assert (stored(target), scratch(target)) == (after, []), moment
    if found != after:
        assert reused(record) == finished, moment
    if is_index:
        assert len(list(target.glob("versions/*"))) == 1
        Index.open(target).verify()
    return True


@pytest.mark.parametrize("kills", [4, pytest.param(50, marks=pytest.mark.long)])
def test_a_driver_killed_at_random_moments(tmp_path, cli, old, new, kills):
    rng, landed = random.Random(kills), 0
    for attempt in range(10 * kills):
        job = ("build", "search", "run", "update")[landed % 4]
        landed += kill_and_rerun(cli, tmp_path / str(attempt), job, old, new, rng)
        if landed == kills:
            break
    assert landed == kills


@pytest.mark.parametrize(
    ("how", "code"),
    [(signal.SIGTERM, 130), pytest.param(signal.SIGKILL, -signal.SIGKILL, marks=pytest.mark.long)],
)
def test_local_workers_end_with_their_driver(tmp_path, cli, old, how, code):
    command = ("build", old.path, "--index", tmp_path)
    found, children = interrupt((*command, "--workers", 1), lines=8, how=how)
    assert found == code
    assert children

    def alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() != psutil.STATUS_ZOMBIE

    wait_until(lambda: not any(map(alive, children)), "the workers to end")
    assert reused(cli(*command)) > 0
    assert index_bytes(tmp_path) == old.index


def test_interrupted_work_is_not_reused_for_other_data(tmp_path, cli, old, new):
    path = tmp_path / "features.npy"
    np.save(path, np.load(old.path))
    command = ("run", path, "--out", tmp_path / "out")
    interrupt(command, lines=12)
    assert finished_tasks(tmp_path / "out")
    np.save(path, np.load(new.path))
    assert reused(cli(*command)) == 0
    assert result_bytes(tmp_path / "out") == new.results
