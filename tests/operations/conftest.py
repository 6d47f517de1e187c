import json
import os
import uuid
from dataclasses import dataclass
from pathlib import Path

import boto3
import numpy as np
import pytest

from dask_rerank import Index
from dask_rerank.cli.main import main
from dask_rerank.storage import lease

from .outputs import index_bytes, result_bytes
from .processes import BIN, Processes, listens, wait_until
from .stores import Proxy, s3_environment, start_moto, start_seaweedfs

S3_SERVERS = ["moto", pytest.param("seaweedfs", marks=pytest.mark.long)]


@dataclass(frozen=True)
class Data:
    """Features, with what unbroken runs on threads store for them with the default settings."""

    path: Path
    index: dict
    results: dict


def _make_data(factory, seed):
    folder = factory.mktemp("data")
    path = folder / "features.npy"
    np.save(path, np.random.default_rng(seed).normal(size=(400, 6)).astype("float32"))
    Index.build(path, folder / "index").write_results(folder / "results")
    return Data(path, index_bytes(folder / "index"), result_bytes(folder / "results"))


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    return _make_data(tmp_path_factory, 0)


@pytest.fixture(scope="session")
def new(tmp_path_factory):
    return _make_data(tmp_path_factory, 1)


@pytest.fixture(autouse=True)
def own_environment(monkeypatch):
    """No test may use the developer's AWS account, cluster or SLURM job."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "DASK_SCHEDULER", "SLURM_", "SBATCH_")):
            monkeypatch.delenv(name)
    nowhere = dict.fromkeys(("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE"), os.devnull)
    for name, value in (s3_environment(port=1) | nowhere).items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("PATH", str(BIN), prepend=os.pathsep)


@pytest.fixture
def processes(tmp_path_factory):
    with Processes(tmp_path_factory.mktemp("processes")) as started:
        yield started


def _serve(factory, start):
    with Processes(factory.mktemp("s3")) as started:
        port = start(started)
        wait_until(lambda: listens(port), "the S3 server")
        yield port


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    yield from _serve(tmp_path_factory, start_moto)


@pytest.fixture(scope="session")
def seaweedfs(tmp_path_factory):
    yield from _serve(tmp_path_factory, start_seaweedfs)


def _new_bucket(port, monkeypatch):
    # A process keeps one connection for each bucket, so each endpoint needs a new name.
    bucket = uuid.uuid4().hex
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
    boto3.Session().client("s3").create_bucket(Bucket=bucket)
    return f"s3://{bucket}"


@pytest.fixture(params=S3_SERVERS)
def s3_port(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def bucket(s3_port, monkeypatch):
    return _new_bucket(s3_port, monkeypatch)


@pytest.fixture
def proxy(bucket, s3_port, monkeypatch):
    with Proxy(s3_port) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server


@pytest.fixture(params=["disk", *S3_SERVERS])
def place(request, tmp_path, monkeypatch):
    """An empty folder or bucket."""
    if request.param == "disk":
        return str(tmp_path)
    return _new_bucket(request.getfixturevalue(request.param), monkeypatch)


@pytest.fixture
def short_lease(monkeypatch):
    monkeypatch.setattr(lease, "EXPIRY_SECONDS", 3.0)


@pytest.fixture
def cli(capsys):
    """Run a command with --json, check its exit code, and return what it printed."""

    def call(*arguments, code=0):
        capsys.readouterr()
        found = main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        assert found == code, err
        record = json.loads(out)
        if code:
            assert record == {"status": "failed", "error": record["error"], "exit_code": code}
            assert f"error: {record['error']}\n" in err
        return record

    return call
