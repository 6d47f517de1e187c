import itertools
import os
import pickle
import traceback
import uuid

import pytest

from dask_rerank import Index
from dask_rerank.errors import StorageError
from dask_rerank.formats.opening import open_source
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.versions import POINTER

from .outputs import finished_tasks, index_bytes, objects, result_bytes, reused, upload
from .stores import KEY_ID, SECRET, TOKEN


def test_passing_errors_go_unnoticed(bucket, proxy, cli, old):
    source = upload(old, f"{bucket}/features")
    faults = itertools.cycle(
        [f for fault in (503, 500, "lose reply") for f in (*[None] * 24, fault)]
    )
    proxy.fault = lambda method, path: next(faults)
    cli("build", source, "--index", f"{bucket}/index")
    cli("search", f"{bucket}/index", "--out", f"{bucket}/out")
    assert set(proxy.injected) == {500, 503, "lose reply"}
    assert index_bytes(f"{bucket}/index") == old.index
    assert result_bytes(f"{bucket}/out") == old.results


@pytest.mark.parametrize("fault", ["lose reply", 409, 503])
def test_a_swap_that_seems_to_fail_publishes_once(bucket, proxy, old, fault):
    faults = []
    proxy.fault = lambda method, path: (
        faults.pop() if faults and method == "PUT" and path.endswith(POINTER) else None
    )
    for generation in (1, 2):
        faults.append(fault)
        index = Index.build(old.path, f"{bucket}/index", method="plain", seed=generation)
        assert (index.record["status"], int(index.version[:6])) == ("published", generation)
    assert proxy.injected == [fault, fault]
    assert index.verify()


def test_a_lasting_refusal_fails_cleanly_and_the_rerun_resumes(bucket, proxy, cli, old, new):
    index = f"{bucket}/index"
    first = Index.build(old.path, index, method="plain")
    proxy.fault = lambda method, path: 403 if method == "PUT" and "/graph/" in path else None
    assert "cannot write" in cli("build", new.path, "--index", index, code=7)["error"]
    assert cli("verify", index)["version"] == first.version
    proxy.fault, finished = lambda method, path: None, finished_tasks(index)
    assert reused(cli("build", new.path, "--index", index)) == finished > 0
    assert index_bytes(index) == new.index


@pytest.mark.parametrize("status", [400, 403])
def test_errors_do_not_repeat_credentials_that_s3_echoes(bucket, proxy, monkeypatch, status):
    monkeypatch.setenv("AWS_SESSION_TOKEN", TOKEN)
    proxy.fault = lambda method, path: status
    with pytest.raises(StorageError, match="Injected") as caught:
        Folder.at(bucket).read("object")
    shown = "".join(traceback.format_exception(caught.value))
    assert KEY_ID not in shown
    assert TOKEN not in shown


def test_credentials_in_a_url_are_refused_and_not_repeated(cli, old):
    for arguments in (
        (old.path, "--index", f"s3://{KEY_ID}:{SECRET}@bucket/index"),
        (f"s3://{KEY_ID}:{SECRET}@bucket/features", "--index", "s3://bucket/index"),
    ):
        assert SECRET not in cli("build", *arguments, code=3)["error"]


@pytest.mark.parametrize("profile", [False, True])
def test_credentials_are_neither_stored_nor_sent_with_tasks(
    bucket, tmp_path, monkeypatch, cli, old, profile
):
    if profile:
        name = bucket.removeprefix("s3://")
        keys = tmp_path / "credentials"
        keys.write_text(f"[{name}]\naws_access_key_id={KEY_ID}\naws_secret_access_key={SECRET}\n")
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.fspath(keys))
        monkeypatch.setenv("AWS_PROFILE", name)
        monkeypatch.delenv("AWS_ACCESS_KEY_ID")
        monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
        assert Folder.at(bucket).backend.credential_provider()["secret_access_key"] == SECRET
    source = upload(old, f"{bucket}/features")
    record = cli("build", source, "--index", f"{bucket}/index", "--method", "plain")
    stored = [bytes(Folder.at(bucket).read(name)) for name in objects(bucket)]
    for data in (*stored, str(record).encode(), pickle.dumps(open_source(source, "data"))):
        assert KEY_ID.encode() not in data
        assert SECRET.encode() not in data


def test_an_unknown_profile_is_named(cli, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", "mistyped")
    assert "mistyped" in cli("inspect", "s3://never-opened/index", code=7)["error"]


def test_a_missing_bucket_is_reported(bucket, cli, old):
    assert f"{bucket}-x" in cli("inspect", f"{bucket}-x/index", code=3)["error"]


@pytest.mark.parametrize("may_ask", [False, True])
def test_a_lack_of_credentials_is_named(proxy, cli, monkeypatch, may_ask):
    proxy.fault = lambda method, path: 403
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", os.environ["AWS_ENDPOINT_URL"])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", str(not may_ask))
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    error = cli("inspect", f"s3://{uuid.uuid4().hex}/index", code=7)["error"]
    assert "no credentials; set AWS_ACCESS_KEY_ID" in error
    assert bool(proxy.injected) == may_ask
