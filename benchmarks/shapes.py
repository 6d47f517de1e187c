"""The default job on inputs of many shapes, and on one or two workers."""

import time
from argparse import Namespace
from collections.abc import Iterator

import numpy as np
import zarr

from benchmarks.data import Mixture, write_generated
from benchmarks.harness import command, table
from dask_rerank import run

_ITEMS = 30_000

Case = tuple[str, np.ndarray, int, int]  # a name, the items, the rows of a chunk, and top


def _cases() -> Iterator[Case]:
    rng = np.random.default_rng(5)

    def clusters(count: int, width: int) -> np.ndarray:
        return Mixture(30 * count, width).draw(count, rng)

    usual = clusters(_ITEMS, 128)
    yield "Clusters", usual, 4096, 100
    for width in (16, 768, 4096):
        yield "Clusters", clusters(_ITEMS // (1 + width // 2048), width), 1024, 100
    yield "Uniform", rng.random(usual.shape, np.float32), 4096, 100
    yield "Very skewed", np.exp(3 * usual), 4096, 100
    yield "100 distinct rows", usual[rng.integers(100, size=_ITEMS)], 4096, 100
    yield "Half are one row", usual[np.arange(_ITEMS) * (rng.random(_ITEMS) < 0.5)], 4096, 100
    yield "Sorted", usual[np.argsort(usual[:, 0])], 4096, 100
    for chunk_rows, top in ((100, 100), (1_000_000, 100), (4096, 10), (4096, 1000)):
        yield "Clusters", usual, chunk_rows, top
    yield "Clusters", usual[:500], 4096, 100


def main(options: Namespace) -> None:
    features, out = options.scratch / "features.zarr", options.scratch / "results"
    run(Mixture(1).draw(2000, np.random.default_rng(0)), out, exact=False)  # loads the kernels

    def row(name: str, items: np.ndarray, chunk_rows: int, top: int) -> tuple:
        chunks = chunk_rows, items.shape[1]
        zarr.create_array(features, data=items, chunks=chunks, overwrite=True)
        started = time.perf_counter()
        slowest = max(run(features, out, top=top)["stages"], key=lambda stage: stage["seconds"])
        seconds = time.perf_counter() - started
        share = f"{slowest['name']}, {slowest['seconds'] / seconds:.0%}"
        return (
            name,
            *items.shape,
            chunk_rows,
            top,
            seconds,
            round(1e6 * seconds / len(items)),
            share,
        )

    header = ("Data", "Items", "Dimensions", "Chunk", "Top", "Seconds", "µs an item", "Slowest")
    table("The default job from Python", header, (row(*case) for case in _cases()))


def workers(options: Namespace) -> None:
    count, features = options.items[-1], options.scratch / "features.zarr"
    write_generated(features, Mixture(count), count)

    def row(*flags: object) -> tuple:
        record = command("run", features, "--out", options.scratch / "results", *flags)
        return f"`{' '.join(map(str, flags))}`", record["wall"], record["seconds"]

    ways = (("--workers", 1, "--threads", 1), ("--workers", 2), ("--threads", 2))
    header = ("Options", "Seconds", "Without start-up")
    table(f"The default job on {count:,} items of the mixture", header, (row(*way) for way in ways))
