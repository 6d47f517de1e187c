"""The SLURM recipes, on a real one-node Slurm that has only a loopback interface."""

import json
import os
import socket
import sys

import pytest

from .manifests import DEPLOY
from .namespaces import Machine
from .outputs import index_bytes
from .processes import require, run, wait_until

pytestmark = pytest.mark.long

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
NodeName={host} NodeAddr=127.0.0.1 CPUs=2 RealMemory=4000
PartitionName=main Nodes=ALL Default=YES
"""


@pytest.fixture
def slurm(processes, monkeypatch):
    """Runs a command on the node."""
    require("munged", "slurmctld", "slurmd", "sbatch")
    node, folder = Machine(processes), processes.folder
    node.ip("address add 127.0.0.2/8 dev lo")  # or Slurm's address lookup fails
    host = socket.gethostname().partition(".")[0]
    (folder / "slurm.conf").write_text(CONFIG.format(host=host, folder=folder))
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    (folder / "munge.key").write_bytes(os.urandom(128))
    (folder / "munge.key").chmod(0o600)
    monkeypatch.setenv("SLURM_CONF", str(folder / "slurm.conf"))

    def on_node(*command, **options):
        return run(*node.shell, *command, cwd=folder, **options)

    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    munged = ("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
    processes.start("munged", *node.shell, *munged)
    wait_until((folder / "munge.socket").exists, "munged")
    for daemon in ("slurmctld", "slurmd"):
        processes.start(daemon, *node.shell, daemon, "-D")
    wait_until(lambda: on_node("sinfo", "-ho", "%t", check=False).stdout == "idle\n", "the node")
    yield on_node
    try:
        wait_until(lambda: not on_node("squeue", "--noheader").stdout, "the jobs to end")
    finally:
        on_node("scancel", "--partition=main")


def test_one_node_keeps_to_its_allocation(slurm, tmp_path, old):
    output = tmp_path / "record.json"
    job = (
        "--wait",
        "--cpus-per-task=1",
        "--mem=900M",
        f"--output={output}",
        f"--error={tmp_path}/log",
    )
    command = ("build", old.path, "--index", tmp_path / "index", "--json")
    slurm("sbatch", *job, DEPLOY / "slurm/one-node.sbatch", *command)
    record = json.loads(output.read_text())
    assert (record["threads"], record["memory_limit"]) == (1, 900 * 2**20)
    assert record["peak_bytes"] < record["memory_limit"]
    assert index_bytes(tmp_path / "index") == old.index


def launch(slurm, index, data, *options, check=True):
    jobs = ("--jobs", 2, "--cores", 1, "--memory", "1GB", "--interface", "lo", *options)
    command = ("build", data.path, "--index", index, "--json")
    return slurm(sys.executable, DEPLOY / "slurm/cluster.py", *jobs, "--", *command, check=check)


def test_workers_as_jobs(slurm, processes, tmp_path, old):
    record = json.loads(launch(slurm, tmp_path, old).stdout)
    assert record["memory_limit"] == pytest.approx(1e9, rel=0.01)
    assert index_bytes(tmp_path) == old.index
    logs = "".join(path.read_text() for path in processes.folder.glob("slurm-*.out"))
    assert "Registered to" in logs
    assert "tcp://" not in logs
    assert not list(processes.folder.glob(".dask-keys-*"))


def test_jobs_that_never_start_fail_the_run(slurm, tmp_path, old):
    slurm("scontrol", "update", "PartitionName=main", "State=DOWN")
    failed = launch(slurm, tmp_path, old, "--wait", 3, check=False)
    assert failed.returncode == 8
    assert "no worker job started" in failed.stderr
