"""Each export beside a library that writes the same file, and the report of a large run."""

import os
import shutil
import time
from argparse import Namespace
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.data import Mixture
from benchmarks.harness import megabytes, table
from dask_rerank import Resources, run
from dask_rerank.delivery.export import export
from dask_rerank.delivery.reporting.report import report
from dask_rerank.knn.geometry import list_chunk_rows
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.names import ITEM_NAMES, Names
from dask_rerank.storage.results import Output
from dask_rerank.storage.table import Table

_TOP = 100
_EXPORTED_QUERIES = 30_000
_SHREC_QUERIES = 2_000  # it makes a file for each
_WIDTH = 64
_TRIES, _PATIENCE = 3, 3.0  # and CPU seconds
_FORMATS = ("parquet", "csv", "jsonl", "npz", "trec", "udlf", "shrec")


def main(options: Namespace) -> None:
    header = ("Format", "Ids", "MB", "Ours", "Of which reading", "Library", "Ours / library")
    title = (
        f"CPU seconds to write {_EXPORTED_QUERIES:,} lists of {_TOP} (SHREC: {_SHREC_QUERIES:,})"
    )
    table(title, header, _exports(options.scratch))
    count = options.items[-1]
    header = ("Ground truth", "Seconds", "CPU seconds", "Peak MB", "Page KB")
    title = f"The report of {count:,} queries, top {_TOP}, in {_WIDTH} dimensions"
    table(title, header, _reports(options.scratch, count))


def _generate(path: Path, count: int, *, named: bool = False, data: Path | None = None) -> Catalog:
    """Random lists under a small run's record. With ``data`` their distances are unknown."""
    rng, output = np.random.default_rng(0), Output(Folder.at(path), "results")
    run(rng.normal(size=(20, _WIDTH)), path, method="plain")
    facts = output.open().facts | {"items": count}
    facts["run"] |= {"top": _TOP, "inputs": {"data": [data and str(data)]}}
    output.withdraw()
    results, step = Catalog(output.folder, facts), list_chunk_rows(count, _TOP)
    for name, dtype in ("indices", "int64"), ("scores", "float32"), ("distances", "float32"):
        results.create(name, (count, _TOP), dtype, step)
    for first in range(0, count, step):
        shape = (min(step, count - first), _TOP)
        values = rng.random(shape, np.float32)
        results["indices"].write(first, rng.integers(count, size=shape))
        results["scores"].write(first, -np.sort(-values))
        results["distances"].write(first, values * (np.nan if data else 30))
    if named:
        Names.write(results, ITEM_NAMES, np.strings.encode(_names(count)))
    return output.announce(results)


def _names(count: int) -> np.ndarray:
    return np.array([f"product-{number:08d}" for number in range(count)])


def _cpu(action: Callable[..., object], *arguments: object, **options: object) -> float:
    """The least of a few tries, since the kernel's share varies with the state of its memory."""
    tries: list[float] = []
    while len(tries) < _TRIES and sum(tries) < _PATIENCE:
        started = time.process_time()
        action(*arguments, **options)
        tries.append(time.process_time() - started)
    return min(tries)


def _exports(scratch: Path) -> Iterator[tuple]:
    one, folder = Resources(threads=1), scratch / "written"
    for named in False, True:
        sizes = {"warm": 200, "shrec": _SHREC_QUERIES, "all": _EXPORTED_QUERIES}
        stored = {key: _generate(scratch / key, n, named=named) for key, n in sizes.items()}
        for format in _FORMATS:
            for results in stored["warm"], stored.get(format, stored["all"]):
                folder.mkdir()
                out, source = folder / "ours", str(results.folder)
                ours = _cpu(export, source, out, format=format, resources=one)
                size = sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())
                tables = [results[name] for name in ("indices", "scores", "distances")]
                reading = _cpu(_read_chunks, tables[: 1 if format == "udlf" else None])
                arrays = [each.read() for each in tables]
                ids = _names(len(arrays[0])) if named else None
                library = _cpu(_write_by_library, format, folder / "theirs", ids, *arrays)
                shutil.rmtree(folder)
            kind = "text" if named else "rows"
            yield format, kind, megabytes(size), ours, reading, library, ours / library


def _read_chunks(tables: list[Table]) -> None:
    for each in tables:
        for number in range(each.chunk_count):
            each.read(each.chunk_span(number))


def _write_by_library(
    format: str,
    path: Path,
    ids: np.ndarray | None,
    indices: np.ndarray,
    scores: np.ndarray,
    distances: np.ndarray,
) -> None:
    """From arrays in memory, with NumPy for .npz, pandas for JSON Lines and else pyarrow."""
    import pyarrow as pa
    from pyarrow import csv, parquet

    def column(numbers: np.ndarray) -> object:
        return numbers if ids is None else pa.array(ids).take(numbers)

    def results() -> pa.Table:
        queries, ranks = np.indices(indices.shape, np.int32).reshape(2, -1)
        columns = {"query_id": column(queries.astype(np.int64)), "rank": ranks + 1}
        columns |= {"item_id": column(indices.ravel()), "score": scores.ravel()}
        return pa.table(columns | {"plain_distance": distances.ravel()})

    rows = np.arange(len(indices))
    bare = csv.WriteOptions(include_header=False, delimiter=" ", quoting_style="none")
    if format == "parquet":
        parquet.write_table(results(), path, use_dictionary=["query_id", "rank"])
    elif format == "csv":
        csv.write_csv(results(), path)
    elif format == "jsonl":
        results().to_pandas().to_json(path, orient="records", lines=True, double_precision=7)
    elif format == "npz":
        named = (rows, indices) if ids is None else (ids, ids[indices])
        with path.open("wb") as file:
            np.savez(file, *named, scores, distances)
    elif format == "trec":
        lines = results().select([0, 2, 1, 3])
        lines = lines.add_column(1, "q", pa.repeat("Q0", len(lines)))
        lines = lines.append_column("tag", pa.repeat("dask-rerank.plain", len(lines)))
        csv.write_csv(lines, path, bare)
    elif format == "udlf":
        csv.write_csv(pa.table([rows, *indices.T], list(map(str, range(_TOP + 1)))), path, bare)
    else:
        path.mkdir(exist_ok=True)
        lines = results().select(["item_id", "plain_distance"])
        for row in rows.tolist():
            csv.write_csv(lines.slice(row * _TOP, _TOP), path / str(row), bare)
    for file in path.iterdir() if path.is_dir() else [path]:  # as an export does
        with file.open("rb") as written:
            os.fsync(written.fileno())


def _reports(scratch: Path, count: int) -> Iterator[tuple]:
    rng, data = np.random.default_rng(1), scratch / "features.npy"
    np.save(data, Mixture(count, _WIDTH).draw(count, rng))
    np.save(labels := scratch / "labels.npy", rng.integers(100, size=count))
    np.save(images := scratch / "images.npy", rng.integers(256, size=(count, 16, 16), dtype="u1"))
    _generate(results := scratch / "results", count, data=data)
    report(results, scratch / "report.html", sample=1)  # compiles the kernels
    cases = {"none": {}, "labels and images": {"labels": labels, "images": images}}
    for name, given in cases.items():
        stages, started = [], time.process_time()
        record = report(results, scratch / "report.html", progress=stages.append, **given)
        cpu, peak = time.process_time() - started, max(stage.peak_bytes for stage in stages)
        yield name, record["seconds"], cpu, megabytes(peak), round(record["bytes"] / 1000)
