from pathlib import Path

import dask.config
import numpy as np
import pytest
import zarr

import dask_rerank
from dask_rerank import Index, Resources
from dask_rerank.errors import ClusterError

from .clusters import Cluster
from .namespaces import on_tmpfs
from .outputs import at_stage, finished_tasks, index_bytes, result_bytes, reused
from .processes import kill
from .stores import KEY_ID, SECRET, Proxy


def doomed_cluster(processes, workers):
    """The cluster, and the folder that says in which stages its workers die."""
    cluster, orders = Cluster(processes), processes.folder / "orders"
    orders.mkdir()
    for _ in range(workers):
        preload = Path(__file__).with_name("die_in_stages.py")
        cluster.add_worker("--preload", preload, env={"DIE_IN": str(orders)})
    return cluster, orders


def test_workers_killed_during_a_build(tmp_path, processes, cli, old):
    cluster, orders = doomed_cluster(processes, workers=1)
    for order in ("partition.executing", "publish.memory"):
        (orders / order).touch()
    cli("build", old.path, "--index", tmp_path, "--scheduler", cluster.file)
    assert not list(orders.iterdir())
    assert index_bytes(tmp_path) == old.index


@pytest.mark.long
@pytest.mark.parametrize(
    ("moment", "method"), [("executing", "auto"), ("memory", "auto"), ("memory", "mr")]
)
def test_a_worker_killed_in_each_stage(tmp_path, processes, cli, old, new, moment, method):
    cluster, orders = doomed_cluster(processes, workers=2)
    labels = tmp_path / "labels.npy"
    np.save(labels, np.arange(400) % 7)
    command = ("run", old.path, "--queries", new.path, "--method", method, "--approximate")
    command += ("--labels", labels, "--query-labels", labels)
    unbroken = cli(*command, "--out", tmp_path / "unbroken")
    for stage in unbroken["stages"]:
        (orders / f"{stage['name']}.{moment}").touch()
    record = cli(*command, "--out", tmp_path / "out", "--scheduler", cluster.file)
    assert not list(orders.iterdir())
    assert result_bytes(tmp_path / "out") == result_bytes(tmp_path / "unbroken")
    assert record["after"] == unbroken["after"]


def test_a_task_that_keeps_killing_workers_fails_the_run(
    tmp_path, processes, cli, old, monkeypatch
):
    monkeypatch.setenv("DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "0")
    cluster, orders = doomed_cluster(processes, workers=1)
    (orders / "check input.executing").touch()
    failure = cli("build", old.path, "--index", tmp_path, "--scheduler", cluster.file, code=8)
    assert "one task of the stage 'check input'" in failure["error"]


@pytest.mark.parametrize(
    ("stage", "done"), [("find neighbors", 1), pytest.param("publish", 0, marks=pytest.mark.long)]
)
def test_a_lost_scheduler(tmp_path, processes, old, new, stage, done):
    Index.build(old.path, tmp_path)
    cluster = Cluster(processes)
    worker = cluster.add_worker("--no-nanny")
    progress = at_stage(stage, lambda: kill(cluster.scheduler), done)
    with (
        dask.config.set({"distributed.comm.timeouts.connect": "3s"}),
        pytest.raises(ClusterError, match="lost the connection to the scheduler"),
    ):
        Index.build(
            new.path, tmp_path, resources=Resources(scheduler=cluster.address), progress=progress
        )
    kill(worker)
    assert index_bytes(tmp_path) == old.index
    finished = finished_tasks(tmp_path)
    assert reused(Index.build(new.path, tmp_path).record) == finished > 0
    assert index_bytes(tmp_path) == new.index


def test_a_worker_with_another_version_does_no_work(tmp_path, processes, cli, old):
    installed = tmp_path / "site" / "dask_rerank-99.dist-info"
    installed.mkdir(parents=True)
    (installed / "METADATA").write_text("Metadata-Version: 2.1\nName: dask-rerank\nVersion: 99\n")
    cluster, index = Cluster(processes), tmp_path / "index"
    matching = cluster.add_worker("--no-nanny")

    def replace_worker():
        kill(matching)
        cluster.add_worker("--no-nanny", env={"PYTHONPATH": str(installed.parent)})

    message = f"the driver has dask-rerank {dask_rerank.__version__}, but the worker .* has 99"
    resources, late = Resources(scheduler=cluster.address), at_stage("partition", replace_worker)
    with pytest.raises(ClusterError, match=message):
        Index.build(old.path, index, resources=resources, progress=late)
    assert finished_tasks(index) == 0
    failure = cli("build", old.path, "--index", index, "--scheduler", cluster.file, code=8)
    assert failure["error"].endswith("has 99")


def test_a_worker_that_cannot_see_the_disk(tmp_path, processes, cli, old):
    hidden, cluster = tmp_path / "hidden", Cluster(processes)
    zarr.create_array(hidden / "features", data=np.load(old.path))
    Index.build(old.path, hidden / "index")
    cluster.add_worker("--no-nanny", shell=on_tmpfs(hidden, "16m"))
    for command in (
        ("build", old.path, "--index", hidden / "other"),
        ("build", hidden / "features", "--index", tmp_path / "index"),
        ("search", hidden / "index", "--out", tmp_path / "out"),
        ("verify", hidden / "index"),
    ):
        failure = cli(*command, "--scheduler", cluster.file, code=8)
        assert f"cannot see {hidden}" in failure["error"]


def test_a_worker_that_s3_refuses(bucket, s3_port, processes, cli, old):
    with Proxy(s3_port) as refusing:
        refusing.fault = lambda method, path: 403
        cluster = Cluster(processes)
        endpoint = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{refusing.server_port}"}
        cluster.add_worker("--no-nanny", env=endpoint)
        command = ("build", old.path, "--index", f"{bucket}/index", "--scheduler", cluster.file)
        error = cli(*command, code=8)["error"]
        assert f"cannot see {bucket}/index" in error
        assert "403" in error

        refusing.fault = lambda method, path: 403 if method == "PUT" else None
        error += cli(*command, code=7)["error"]
        assert "Compute Failed" in processes.logs()
        assert KEY_ID not in error + processes.logs()
        assert SECRET not in error + processes.logs()

        refusing.fault = lambda method, path: None
        cli(*command)
    assert index_bytes(f"{bucket}/index") == old.index
