import resource
from contextlib import contextmanager
from pathlib import Path

import pytest

from dask_rerank import Index

from .namespaces import on_tmpfs
from .outputs import finished_tasks, index_bytes, result_bytes, reused
from .processes import run, wait_until


@contextmanager
def files_of_at_most(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_writes_that_fail_halfway_leave_the_old_index_and_results(tmp_path, cli, old, new):
    index, out = tmp_path / "index", tmp_path / "out"
    Index.build(old.path, index).write_results(out)
    for command, target in (("build", ("--index", index)), ("run", ("--out", out))):
        with files_of_at_most(20_000):
            assert "File too large" in cli(command, new.path, *target, code=7)["error"]
    assert (index_bytes(index), result_bytes(out)) == (old.index, old.results)
    finished = finished_tasks(index)
    assert reused(cli("build", new.path, "--index", index)) == finished > 0
    cli("run", new.path, "--out", out)
    assert (index_bytes(index), result_bytes(out)) == (new.index, new.results)


@pytest.mark.parametrize("free", [2**18, pytest.param(0, marks=pytest.mark.long)])
def test_a_full_disk(tmp_path, processes, old, new, free):
    holder = processes.start("disk", *on_tmpfs(tmp_path, "16m"), "sleep", "infinity")
    wait_until(lambda: Path(f"/proc/{holder.pid}/comm").read_text() == "sleep\n", "the mount")
    inside = ("nsenter", "--target", holder.pid, "--user", "--mount", "--preserve-credentials")
    index, disk = tmp_path / "index", Path(f"/proc/{holder.pid}/root{tmp_path}")

    def stored(name):
        run("cp", "-r", disk / "index", processes.folder / name)
        return index_bytes(processes.folder / name)

    run("cp", "-r", old.path.with_name("index"), disk)
    run("dd", "if=/dev/zero", f"of={disk}/filler", "bs=64k", check=False)
    run("truncate", f"--size=-{free}", disk / "filler")
    build = (*inside, "dask-rerank", "build", new.path, "--index", index)
    failed = run(*build, check=False)
    assert failed.returncode == 7
    assert "No space left on device" in failed.stderr.splitlines()[-1]
    assert stored("failed") == old.index
    (disk / "filler").unlink()
    run(*build)
    assert stored("rerun") == new.index
