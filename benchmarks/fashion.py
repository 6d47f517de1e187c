"""The main job on all of Fashion-MNIST."""

from argparse import Namespace

import numpy as np
import zarr

from benchmarks.data import fashion_mnist
from benchmarks.harness import command, megabytes, stage_table, table

_REPEATS = 3
_SAMPLE = 1000


def main(options: Namespace) -> None:
    images, labels = fashion_mnist(options.fashion)
    features, out = options.scratch / "features.zarr", options.scratch / "results.zarr"
    zarr.create_array(features, data=images, chunks=(4096, 784))
    np.save(options.scratch / "labels.npy", labels)
    records: dict[tuple, dict] = {}
    judged = ("--labels", options.scratch / "labels.npy")

    def timed(*flags: object) -> dict:
        repeats = 1 if flags else _REPEATS
        runs = [command("run", features, "--out", out, *flags) for _ in range(repeats)]
        return sorted(runs, key=lambda record: record["wall"])[repeats // 2]

    def row(*flags: object) -> tuple:
        record = records[flags] = timed(*flags)
        precision = command("evaluate", out, *judged, "--measure", "p@100")["p@100"]
        first = zarr.open_group(out, mode="r")["indices"][:_SAMPLE]
        sampled = np.mean(labels[first] == labels[:_SAMPLE, None])
        name = f"`{' '.join(map(str, flags))}`" if flags else "defaults"
        memory = megabytes(record["largest_process"])
        cpu = round(1e6 * record["cpu"] / len(labels))
        return name, record["wall"], cpu, memory, 100 * precision, float(100 * sampled)

    variants = [
        (),
        ("--workers", 2),
        ("--memory-limit", "700MB"),
        ("--method", "plain", "--exact"),
        ("--method", "mr"),
        ("--method", "trusted"),
    ]
    header = ("Options", "Seconds", "CPU µs an item", "Peak MB", "P@100", f"First {_SAMPLE:,}")
    table(
        "Fashion-MNIST; the defaults are a median of three",
        header,
        (row(*flags) for flags in variants),
    )
    record = records[()]
    stage_table(f"The default run; neighbour recall {record['recall']:.4f}", record)
    deep = command("run", features, "--out", out, "--top", 1000, *judged)
    rows = ((name, 100 * old, 100 * deep["after"][name]) for name, old in deep["before"].items())
    table("With --top 1000 and approximate neighbours", ("Measure", "plain", "auto"), rows)
