"""Kontschieder, Donoser and Bischof's tables, the error of estimates, and time and memory."""

import time
from argparse import Namespace
from collections.abc import Iterator
from typing import get_args

import numpy as np

from benchmarks.data import Mixture, fashion_mnist, write_generated
from benchmarks.harness import command, megabytes, table
from dask_rerank import evaluate, rerank
from dask_rerank.ranking.affinity.voting import EXACT_ITEMS
from dask_rerank.settings import AffinityName

AFFINITIES = get_args(AffinityName)
# Each set's file, how deep its bullseye looks, and the paper's c.
SETS = {
    "MPEG-7": ("suite/mpeg7_idsc.npz", 40, 2),
    "Olivetti-900": ("papers/olivetti900.npz", 90, 1),
}
_MOST_ITEMS = 100_000  # for all but the paper's best method


def bullseye(options: Namespace) -> None:
    """Tables 1 and 3."""
    for name, (_, depth, asymmetry) in SETS.items():
        columns = {
            "No graph": {"method": "plain"},
            "knn, k=6": {"method": "geodesic", "graph": "knn", "graph_k": 6},
            f"modified-mutual, k=6 c={asymmetry}": _modified_mutual(6, asymmetry),
            "transduction": {"method": "transduction"},
        }
        rows = (
            (z or "none", *(_bullseye(options, name, affinity=z, **c) for c in columns.values()))
            for z in (None, *AFFINITIES)
        )
        table(f"{name}: bullseye@{depth}, %", ("Normalisation", *columns), rows)
    started = time.perf_counter()
    _bullseye(options, "MPEG-7", method="transduction")
    print(f"\ntransduction on MPEG-7: {time.perf_counter() - started:.1f} s")


def k_by_c(options: Namespace) -> None:
    """Table 4."""

    def cell(k: int, c: int) -> float:
        return _bullseye(options, "MPEG-7", affinity="local-scaling", **_modified_mutual(k, c))

    rows = ((c, *(cell(k, c) for k in range(4, 9))) for c in range(1, 5))
    header = ("c", *(f"k={k}" for k in range(4, 9)))
    table("MPEG-7, local-scaling, modified-mutual: bullseye@40, %", header, rows)


def estimates(options: Namespace) -> None:
    """What is lost past the size at which whole rows are summed and searched."""

    # Both have more items than the sample of columns, and few enough for exact votes.
    sentences = np.load(options.data / "suite/banking77_minilm.npz")
    sets = {
        "banking77": (sentences["features"], sentences["labels"]),
        "Fashion-MNIST": [a[:EXACT_ITEMS] for a in fashion_mnist(options.fashion)],
    }

    def rows() -> Iterator[tuple]:
        for name, (features, labels) in sets.items():
            for affinity in AFFINITIES:
                both = [{"affinity": affinity, "exact": exact} for exact in (True, False)]
                exact, estimated = (rerank(features, method="plain", top=12, **s) for s in both)
                same = exact.indices[:, :, None] == estimated.indices[:, None]
                pairs = np.nonzero(same & (exact.scores[:, :, None] < 0))
                ratios = estimated.scores[pairs[0], pairs[2]] / exact.scores[pairs[:2]]
                paths = (rerank(features, method="geodesic", **s) for s in both)
                yield (
                    name,
                    affinity,
                    float(100 * same.any(axis=2).mean()),
                    float(100 * np.abs(ratios - 1).mean()),
                    *(100 * evaluate(found, labels, ["map@100"])["map@100"] for found in paths),
                )

    header = ("Set", "Normalisation", "Same first 12, %", "Error of Z, %")
    table(
        "Estimates against whole rows, and mAP@100 of geodesic",
        (*header, "Whole rows", "Estimated"),
        rows(),
    )


def time_and_memory(options: Namespace) -> None:
    best = ("geodesic", "local-scaling")
    others = [("geodesic", z) for z in (None, *AFFINITIES) if z != "local-scaling"]
    others += [("plain", "local-scaling"), ("mr", "local-scaling"), ("transduction", None)]

    def rows() -> Iterator[tuple]:
        features, out = options.scratch / "features.zarr", options.scratch / "results"
        for count in options.items:
            write_generated(features, Mixture(count), count)
            for method, affinity in [best, *others] if count <= _MOST_ITEMS else [best]:
                flags = ("--method", method, *(("--affinity", affinity) if affinity else ()))
                record = command("run", features, "--out", out, *flags, "--memory-limit", "2GB")
                estimated = record.get("estimated", {})
                yield (
                    count,
                    method,
                    affinity or "none",
                    record["wall"],
                    megabytes(record["largest_process"]),
                    *(
                        100 * estimated[error] if error in estimated else ""
                        for error in ("selection_recall", "sum_error")
                    ),
                )

    header = ("Items", "Method", "Normalisation", "Seconds", "Peak MB")
    table(
        "Mixture, 128 dimensions, top 100, within 2GB",
        (*header, "Selection recall, %", "Error of sums, %"),
        rows(),
    )


def _modified_mutual(k: int, c: int) -> dict:
    return {"method": "geodesic", "graph": "modified-mutual", "graph_k": k, "asymmetry": c}


def _bullseye(options: Namespace, name: str, **settings: object) -> float:
    path, depth, _ = SETS[name]
    stored, measure = np.load(options.data / path), f"bullseye@{depth}"
    found = rerank(stored["distances"], metric="precomputed", top=depth, **settings)
    return 100 * evaluate(found, stored["labels"], [measure])[measure]
