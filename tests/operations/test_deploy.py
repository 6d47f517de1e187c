import json
import shlex
import shutil
import sys
from importlib.metadata import distribution

import jsonschema
import kubernetes_validate
import numpy as np
import pytest
import yaml
import zarr

import dask_rerank
from dask_rerank import errors

from .manifests import DEPLOY, command_of, containers, manifests
from .namespaces import Machine, on_tmpfs
from .outputs import index_bytes, upload
from .processes import BIN, free_port, run, wait_until
from .stores import s3_environment, start_seaweedfs

CRDS = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"


def closed(schema):
    """The schema, made to refuse keys that it does not list."""
    if not isinstance(schema, dict):
        return schema
    strict = schema.get("type") == "object" and "properties" in schema
    return {key: closed(value) for key, value in schema.items()} | (
        {"additionalProperties": False} if strict else {}
    )


def test_the_dask_job_fits_the_operators_schema():
    crd = yaml.safe_load(
        distribution("dask-kubernetes").locate_file(f"{CRDS}/daskjob.yaml").read_text()
    )
    [version], [job] = crd["spec"]["versions"], manifests("daskjob.yaml")
    assert job["apiVersion"] == f"{crd['spec']['group']}/{version['name']}"
    assert job["kind"] == crd["spec"]["names"]["kind"]
    schema = version["schema"]["openAPIV3Schema"]["properties"]["spec"]
    validator = jsonschema.Draft4Validator(closed(schema))
    validator.validate(job["spec"])
    job["spec"]["job"]["spec"]["containers"][0]["comand"] = []
    assert not validator.is_valid(job["spec"])


@pytest.mark.parametrize("name", ["cronjob.yaml", "networkpolicy.yaml"])
def test_built_in_kinds_fit_the_kubernetes_schemas(name):
    release = kubernetes_validate.latest_version()
    for manifest in manifests(name):
        kubernetes_validate.validate(manifest, release, strict=True)
        manifest["spec"]["misspelt"] = True
        with pytest.raises(kubernetes_validate.ValidationError):
            kubernetes_validate.validate(manifest, release, strict=True)


def test_the_manifests_agree_with_each_other_and_with_the_package():
    [job], [cron] = manifests("daskjob.yaml"), manifests("cronjob.yaml")
    nightly = cron["spec"]["jobTemplate"]["spec"]
    cluster = {"dask.org/cluster-name": job["metadata"]["name"]}
    guarded = [p["spec"]["podSelector"]["matchLabels"] for p in manifests("networkpolicy.yaml")]
    assert guarded == [cluster, nightly["template"]["metadata"]["labels"]]
    selector = job["spec"]["cluster"]["spec"]["scheduler"]["service"]["selector"]
    assert selector == cluster | {"dask.org/component": "scheduler"}
    assert {c["image"] for c in containers().values()} == {f"dask-rerank:{dask_rerank.__version__}"}
    final = nightly["podFailurePolicy"]["rules"][0]["onExitCodes"]["values"]
    retried = {
        error for error in errors.RerankError.__subclasses__() if error.exit_code not in final
    }
    assert retried == {errors.ClusterError, errors.DamagedError, errors.StorageError}


def run_dask_job(processes, bucket, port, pods):
    """``pods`` gives each container's name, address and shell prefix. The driver is last."""
    variables = {"DASK_SCHEDULER_ADDRESS": f"tcp://{pods[0][1]}:{port}"}
    for number, (name, address, shell) in enumerate(pods):
        variables |= {"POD_IP": address, "DASK_WORKER_NAME": f"worker-{number}"}
        command = command_of(name, variables, {"s3://my-bucket": bucket, "8786": port})
        if name == "driver":
            wait_until(lambda: processes.logs().count("Registered to") == len(pods) - 2, "workers")
            return json.loads(run(*shell, *command, env=variables).stdout)
        processes.start(name, *shell, *command, env=variables)
    raise AssertionError("there is no driver")


def test_the_manifests_commands_build_an_index(bucket, processes, old):
    upload(old, f"{bucket}/features.zarr")
    pods = [(name, "127.0.0.1", ()) for name in ("scheduler", "worker", "driver")]
    record = run_dask_job(processes, bucket, free_port(), pods)
    assert (record["status"], record["threads"]) == ("published", 4)
    assert index_bytes(f"{bucket}/index") == old.index
    nightly = json.loads(run(*command_of("build", {}, {"s3://my-bucket": bucket})).stdout)
    assert (nightly["status"], nightly["version"]) == ("unchanged", record["version"])


@pytest.mark.long
def test_machines_that_share_only_s3(tmp_path, processes, old, monkeypatch):
    hub, host = Machine(processes), "10.77.0.1"
    hub.add_switch(host)
    for name, value in s3_environment(start_seaweedfs(processes, host, hub.shell), host).items():
        monkeypatch.setenv(name, value)
    zarr.create_array(tmp_path / "features.zarr", data=np.load(old.path))
    transfer = (*hub.shell, sys.executable, DEPLOY.parent / "tests/operations/transfer.py")
    wait_until(lambda: not run(*transfer, "up", "shared", tmp_path, check=False).returncode, "S3")

    # Each pod also gets an empty disk of its own, over the input and as its temporary folder.
    own_disk, pods = (*on_tmpfs(tmp_path, "64m"), "env", f"TMPDIR={tmp_path}"), []
    for number, name in enumerate(("scheduler", "worker", "worker", "driver"), start=2):
        machine = Machine(processes)
        machine.plug_into(hub, f"10.77.0.{number}")
        pods.append((name, f"10.77.0.{number}", (*machine.shell, *own_disk)))
    assert run_dask_job(processes, "s3://shared", 8786, pods)["workers"] == 2
    run(*transfer, "down", "shared", tmp_path)
    assert index_bytes(tmp_path / "index") == old.index


def test_the_cron_line_is_silent_unless_it_fails(tmp_path, old):
    def localized(name):
        text = (DEPLOY / "cron" / name).read_text()
        return text.replace("/srv/rerank", str(tmp_path)).replace("/opt/dask-rerank/bin", str(BIN))

    (tmp_path / "nightly.toml").write_text(localized("nightly.toml"))
    line = localized("crontab").split(maxsplit=5)[5]
    assert run("sh", "-c", line).stdout == "dask-rerank exited with 3\n"
    zarr.create_array(tmp_path / "features.zarr", data=np.load(old.path))
    done = run("sh", "-c", line)
    assert done.stdout + done.stderr == ""
    records = map(json.loads, (tmp_path / "runs.jsonl").read_text().splitlines())
    assert [record["status"] for record in records] == ["failed", "published"]
    assert index_bytes(tmp_path / "index") == old.index


@pytest.mark.long
def test_what_the_dockerfile_copies_builds_and_warms_up(tmp_path):
    for line in (DEPLOY / "docker/Dockerfile").read_text().splitlines():
        if line.startswith("COPY"):
            *sources, target = shlex.split(line)[1:]
            (tmp_path / "src").mkdir(exist_ok=True)
            for source in (DEPLOY.parent / name for name in sources):
                copy = shutil.copytree if source.is_dir() else shutil.copy
                copy(source, tmp_path / target.lstrip("/"))
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", tmp_path / "src")
    run(sys.executable, tmp_path / "src/warm_up.py", env={"NUMBA_CACHE_DIR": f"{tmp_path}/cache"})
    assert list(tmp_path.glob("cache/*/*.nbc"))
