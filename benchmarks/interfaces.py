"""Every command, method and metric, from the command line and from Python, at two sizes."""

import shutil
from argparse import Namespace
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import get_args

import numpy as np

import dask_rerank
from benchmarks.data import Mixture
from benchmarks.harness import command, table, timed
from dask_rerank import Index
from dask_rerank.settings import MethodName

SIZES = (2_000, 20_000)

Job = tuple[str, tuple, Callable[[], object]]  # a name, the command, and the same call


def _write_inputs(folder: Path, count: int) -> None:
    rng = np.random.default_rng(11)
    items = np.abs(Mixture(10**6, 96).draw(count + 2 * count // 100, rng))
    for name, rows in zip(
        ("x", "asked", "added"), np.split(items, [count, count + count // 100]), strict=True
    ):
        np.save(folder / f"{name}.npy", rows)
    np.save(folder / "labels.npy", items[:count, :12].argmax(axis=1))


def _jobs(folder: Path, index: Path) -> Iterator[Job]:
    x, asked, added, labels = (folder / f"{n}.npy" for n in ("x", "asked", "added", "labels"))
    out, other = folder / "results", folder / "other"
    for method in get_args(MethodName):
        line = "run", x, "--out", out, "--method", method
        yield f"`run --method {method}`", line, partial(dask_rerank.run, x, out, method=method)
    for metric in ("cosine", "l1", "l0.5", "kld"):
        line = "run", x, "--out", out, "--metric", metric
        yield f"`run --metric {metric}`", line, partial(dask_rerank.run, x, out, metric=metric)
    judged, page, csv = ("--labels", labels), folder / "page.html", folder / "lists.csv"
    for line, call in (
        (
            ("neighbors", x, "--out", other, "--k", 50),
            partial(dask_rerank.write_neighbors, x, other, 50),
        ),
        (("build", x, "--index", index), partial(Index.build, x, index)),
        (
            ("search", index, "--queries", asked, "--out", other),
            lambda: Index.open(index).search(asked),
        ),
        (("update", index, "--add", added), lambda: Index.open(index).update(added)),
        (("verify", index), lambda: Index.open(index).verify()),
        (("inspect", index), lambda: Index.open(index).inspect()),
        (("rollback", index), partial(Index.rollback, index)),
        (("evaluate", out, *judged), partial(dask_rerank.evaluate, out, labels)),
        (("export", out, "--out", csv), partial(dask_rerank.export, out, csv)),
        (("show", out, 7), partial(dask_rerank.show, out, 7)),
        (
            ("report", out, "--out", page, *judged),
            partial(dask_rerank.report, out, page, labels=labels),
        ),
        (("compare", x, *judged), partial(dask_rerank.compare, x, labels)),
        (("tune", x, *judged, "--out", folder / "best.toml"), partial(dask_rerank.tune, x, labels)),
        (
            ("convert", x, "--out", folder / "x.zarr"),
            partial(dask_rerank.convert, x, folder / "x.zarr"),
        ),
    ):
        yield f"`{line[0]}`", line, call
        shutil.rmtree(other, ignore_errors=True)


def main(options: Namespace) -> None:
    times: dict[str, list[float]] = {}
    for count in (300, *SIZES):  # the first loads the kernels
        folder = options.scratch / str(count)
        folder.mkdir()
        _write_inputs(folder, count)
        for name, _, call in _jobs(folder, folder / "python"):
            times.setdefault(name, []).append(timed(call)[0])
        for name, line, _ in _jobs(folder, folder / "command") if count in SIZES else ():
            times[name].append(command(*line)["wall"])
    header = [f"{way}, {count:,}" for count in SIZES for way in ("Python", "Command")]
    table("Seconds", ("Job", *header), ((name, *row[1:]) for name, row in times.items()))
