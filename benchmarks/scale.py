"""Databases larger than memory: time, memory, tasks and objects as the items grow tenfold."""

import shutil
from argparse import Namespace
from pathlib import Path

import numpy as np
import zarr
from obstore.store import from_url
from zarr.storage import ObjectStore

from benchmarks.data import Gaussian, Mixture, Sheet, write_generated
from benchmarks.harness import command, megabytes, stage_table, table

CLUSTER = ("--workers", 2, "--memory-limit", "1.5GB")
_HEADER = (
    "Items",
    "Build s",
    "Search s",
    "µs an item",
    "CPU µs an item",
    "Peak MB",
    "Recall",
    "Tasks",
    "Objects",
    "Disk MB",
)


def mixture(options: Namespace) -> None:
    _steps(options, Mixture)


def gaussian(options: Namespace) -> None:
    _steps(options, Gaussian)


def sheet(options: Namespace) -> None:
    _steps(options, Sheet)


def from_s3(options: Namespace) -> None:
    """Needs --s3, and the AWS_* variables of a server that may be written to."""
    count, url = options.items[-1], f"{options.s3}/features.zarr"
    store = from_url(url, client_options={"allow_http": True})
    write_generated(ObjectStore(store), Mixture(count, 768), count, "float16")
    row, records = _build_and_search(url, count, options.scratch)
    table("768 dimensions of float16, read from S3", _HEADER, [row])
    stage_table("By stage", *records)


def split_solver(options: Namespace) -> None:
    """The global solver on a graph that no worker could hold."""
    count, scratch, limit = options.items[-1], options.scratch, "600MB"
    source = Mixture(count, 32)
    write_generated(scratch / "features.zarr", source, count)
    np.save(scratch / "queries.npy", source.draw(16, np.random.default_rng(2)))
    method = ("--method", "mr", "--graph-k", 60)
    built = command("build", scratch / "features.zarr", "--index", scratch / "index", *method)
    search = ("search", scratch / "index", "--queries", scratch / "queries.npy", "--top", 50)
    cluster = ("--workers", 2, "--memory-limit", limit)
    split = command(*search, "--out", scratch / "split", "--solver", "global", *cluster)
    command(*search, "--out", scratch / "whole", "--solver", "global")
    same = _same_share(scratch / "split", scratch / "whole")
    row = (
        count,
        megabytes(8 * built["edges"]),
        split["solver"],
        split["wall"],
        megabytes(split["largest_process"]),
        same,
    )
    header = ("Items", "Graph MB", "Solver", "Seconds", "Peak MB", "Same as on one worker, %")
    table(f"16 queries on two workers of {limit}", header, [row])
    stage_table("By stage", split)


def _same_share(first: Path, second: Path) -> float:
    one, other = (zarr.open_group(path, mode="r")["indices"][:] for path in (first, second))
    return float(100 * np.mean(one == other))


def _steps(options: Namespace, kind: type[Mixture]) -> None:
    records: list[dict] = []

    def row(count: int) -> tuple:
        write_generated(options.scratch / "features.zarr", kind(count), count)
        found, records[:] = _build_and_search(
            options.scratch / "features.zarr", count, options.scratch
        )
        return found

    title = f"{kind.__name__}, {kind(1).width} dimensions, top 20, {' '.join(map(str, CLUSTER))}"
    table(title, _HEADER, map(row, options.items))
    stage_table(f"By stage, at {options.items[-1]:,} items", *records)


def _build_and_search(features: object, count: int, scratch: Path) -> tuple[tuple, list[dict]]:
    index, out = scratch / "index", scratch / "results"
    build = command("build", features, "--index", index, *CLUSTER, disk=scratch)
    search = command("search", index, "--out", out, "--top", 20, *CLUSTER)
    objects = sum(path.is_file() for folder in (index, out) for path in folder.rglob("*"))
    for folder in (index, out):
        shutil.rmtree(folder)
    row = (
        count,
        build["wall"],
        search["wall"],
        *(round(1e6 * (build[time] + search[time]) / count) for time in ("wall", "cpu")),
        megabytes(max(build["largest_process"], search["largest_process"])),
        f"{build['recall']:.4f}",
        sum(stage["tasks"] for record in (build, search) for stage in record["stages"]),
        objects,
        megabytes(build["disk_bytes"]),
    )
    return row, [build, search]
