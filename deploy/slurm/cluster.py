"""Run a dask-rerank command on workers that are SLURM jobs.

python cluster.py --jobs 8 --cores 16 --memory 32GB -- build features.zarr --index index
"""

import argparse
import sys
import tempfile

from dask_jobqueue import SLURMCluster
from distributed import Client
from distributed.exceptions import WorkerStartTimeoutError

from dask_rerank.cli.main import main as dask_rerank
from dask_rerank.errors import ClusterError

# Tasks leave next to nothing to spill, and Dask's malloc setting slows large temporaries.
WORKER_SETUP = [
    "export DASK_DISTRIBUTED__WORKER__MEMORY__PAUSE=False",
    "export MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432",
]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, required=True, help="worker jobs to submit")
    parser.add_argument("--cores", type=int, required=True, help="of each job")
    parser.add_argument("--memory", required=True, help="of each job, such as 32GB")
    parser.add_argument("--processes", type=int, default=1, help="workers that share each job")
    parser.add_argument("--walltime", default="04:00:00")
    parser.add_argument("--queue", help="the SLURM partition")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network for Dask, such as ib0")
    parser.add_argument("--wait", type=float, default=3600, help="seconds for the first worker")
    parser.add_argument("command", nargs="+", help="the dask-rerank command, after --")
    return parser.parse_args()


def main() -> int:
    options = vars(parse_arguments())
    jobs, wait, command = (options.pop(name) for name in ("jobs", "wait", "command"))
    with (
        # Anyone who reaches an unprotected Dask port runs code as you, so each run has TLS keys.
        tempfile.TemporaryDirectory(prefix=".dask-keys-", dir=".") as keys,
        SLURMCluster(
            **options,
            job_name="dask-rerank",
            security=True,
            shared_temp_directory=keys,
            scheduler_options={"dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--dashboard-address", "127.0.0.1:0"],
            job_script_prologue=WORKER_SETUP,
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=jobs)
        try:
            client.wait_for_workers(1, timeout=wait)
        except WorkerStartTimeoutError:
            print(f"error: no worker job started within {wait:g} s", file=sys.stderr)
            return ClusterError.exit_code
        return dask_rerank(command)


if __name__ == "__main__":
    sys.exit(main())
