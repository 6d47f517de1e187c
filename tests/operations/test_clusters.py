import os
import tempfile

import dask.config
import numpy as np
import pytest
from distributed import Security

import dask_rerank
from dask_rerank import Index, Resources

from .clusters import Cluster
from .outputs import index_bytes, result_bytes
from .processes import free_port


def certificate(path):
    """A self-signed certificate and its key, in one file."""
    security = Security.temporary()
    path.write_text(security.tls_client_key + security.tls_client_cert)
    return path


def test_local_workers_share_a_slurm_jobs_limits_with_the_driver(tmp_path, old, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3000")
    environment = dict(os.environ)
    record = Index.build(old.path, tmp_path, resources=Resources(workers=2)).record
    assert (record["workers"], record["threads"], record["memory_limit"]) == (2, 1, 1000 * 2**20)
    assert index_bytes(tmp_path) == old.index
    assert dict(os.environ) == environment


def test_a_tls_scheduler_admits_only_its_own_certificates(tmp_path, processes, cli, old):
    ours, theirs = certificate(tmp_path / "ours.pem"), certificate(tmp_path / "theirs.pem")
    cluster = Cluster(processes, "--protocol", "tls", "--tls-ca-file", ours, "--tls-cert", ours)
    cluster.add_worker("--no-nanny")
    assert cluster.address.startswith("tls://")
    command = ("run", old.path, "--out", tmp_path / "out", "--scheduler")
    for scheduler in (cluster.address, cluster.file):
        cli(*command, scheduler, "--tls-ca", ours, "--tls-cert", ours, "--tls-key", ours)
        assert result_bytes(tmp_path / "out") == old.results
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        for options in (
            (),
            ("--tls-ca", ours, "--tls-cert", theirs),
            ("--tls-ca", theirs, "--tls-cert", ours),
            ("--tls-ca", ours, "--tls-cert", tmp_path / "absent.pem"),
        ):
            assert "cannot join" in cli(*command, cluster.address, *options, code=8)["error"]


def test_arrays_reach_a_cluster_through_the_work_dir(tmp_path, processes, old, monkeypatch):
    cluster, features = Cluster(processes), np.load(old.path)
    cluster.add_worker("--no-nanny")
    expected = dask_rerank.rerank(features)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "not shared"))
    resources = Resources(scheduler=cluster.address, work_dir=tmp_path)
    np.testing.assert_array_equal(dask_rerank.rerank(features, resources=resources), expected)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("scheduler", ["tcp://127.0.0.1:{port}", "{folder}/mistyped.json"])
def test_an_absent_scheduler_is_reported(tmp_path, cli, old, scheduler):
    scheduler = scheduler.format(port=free_port(), folder=tmp_path)
    with dask.config.set({"distributed.comm.timeouts.connect": "500ms"}):
        failure = cli("build", old.path, "--index", tmp_path, "--scheduler", scheduler, code=8)
    assert f"cannot join the scheduler {scheduler}" in failure["error"]
