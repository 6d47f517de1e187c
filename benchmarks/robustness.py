"""Where there is nothing to find, or copies are in the way, the default must do no harm."""

from argparse import Namespace

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.datasets import load_digits

from benchmarks.harness import table
from dask_rerank import Results, evaluate, rerank

_COPIES = 50


def main(options: Namespace) -> None:
    rng, header = np.random.default_rng(0), ("Data", "plain", "auto", "Change")

    def row(name: str, items: np.ndarray, labels: np.ndarray, measure: str) -> tuple:
        before, after = (
            100 * evaluate(rerank(items, method=method), labels, [measure])[measure]
            for method in ("plain", "auto")
        )
        return name, before, after, after - before

    shapes = ((2000, 16), (20_000, 16), (200_000, 16), (5000, 4), (5000, 64))
    blobs = {f"{count:,} x {width}": rng.normal(size=(count, width)) for count, width in shapes}
    rows = (row(name, items, items[:, 0] > 0, "p@100") for name, items in blobs.items())
    table("P@100 on one Gaussian, labelled by a half-space", header, rows)

    labels = np.arange(600) // 2
    pairs = {
        f"{width} dimensions": spread * rng.normal(size=(300, width))[labels]
        + rng.normal(size=(600, width))
        for width, spread in ((4, 6), (8, 3), (32, 1.5), (128, 0.8))
    }
    table(
        "mAP@100 on 300 classes of 2",
        header,
        (row(n, x, labels, "map@100") for n, x in pairs.items()),
    )

    images, digits = load_digits(return_X_y=True)
    clean = _gain_beside_copies(images, digits, 0, 0)
    rows = (
        (
            f"{jitter:.0%}",
            gain := _gain_beside_copies(images, digits, _COPIES, jitter),
            100 * gain / clean,
        )
        for jitter in (0, 0.01, 0.05, 0.1, 0.2, 0.5)
    )
    title = f"Digits with {_COPIES} copies of every tenth; the others gain {clean:.2f} without them"
    table(
        title, ("Jitter, of the nearest neighbour's distance", "Gain in mAP@1000", "Kept, %"), rows
    )


def _gain_beside_copies(items: np.ndarray, labels: np.ndarray, copies: int, jitter: float) -> float:
    """The gain of the items that were not copied, with the copies struck from their results."""
    count, width = items.shape
    nearest = np.sort(cdist(items[::10], items), axis=1)[:, 1:2].repeat(copies, axis=0)
    noise = np.random.default_rng(1).normal(size=(len(nearest), width)) / np.sqrt(width)
    everything = np.vstack([items, items[::10].repeat(copies, axis=0) + jitter * nearest * noise])
    others, values = np.flatnonzero(np.arange(count) % 10), []
    for method in ("plain", "auto"):
        ranked = rerank(everything, method=method, top=min(8000, len(everything))).indices[others]
        kept = np.stack([row[row < count][:1000] for row in ranked])
        found = evaluate(Results(kept, kept), labels, ["map@1000"], query_labels=labels[others])
        values.append(100 * found["map@1000"])
    return values[1] - values[0]
