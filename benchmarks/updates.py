"""Twenty updates that each change 1% of the items, beside rebuilds of the final items."""

from argparse import Namespace

import numpy as np

from benchmarks.data import Mixture
from benchmarks.harness import command, stage_table, table
from dask_rerank import Index

_UPDATES = 20
_QUERIES = 2000


def main(options: Namespace) -> None:
    count, scratch, rng = options.items[-1], options.scratch, np.random.default_rng(1)
    source, part = Mixture(count), count // 300  # a third each is added, replaced and removed
    items = np.empty((count + _UPDATES * part, source.width), np.float32)
    items[:count], live = source.draw(count, rng), np.arange(count)
    flags = ("--keep", 1, "--keep-hours", 0)

    def save(name: str, array: np.ndarray) -> object:
        np.save(scratch / f"{name}.npy", array)
        return scratch / f"{name}.npy"

    def build(name: str, seed: int) -> dict:
        method = ("--method", options.method, "--seed", seed)
        return command(
            "build", save("all", items[live]), "--index", scratch / name, *method, *flags
        )

    rebuilds, updates = [build("updated", 0)], []
    for number in range(_UPDATES):
        removed, replaced = np.split(rng.choice(live, 2 * part, replace=False), 2)
        ids = np.append(replaced, count + number * part + np.arange(part))
        items[ids] = source.draw(len(ids), rng)
        live = np.union1d(np.setdiff1d(live, removed), ids)
        change = (
            "--add",
            save("add", items[ids]),
            "--ids",
            save("ids", ids),
            "--remove",
            save("remove", removed),
        )
        updates.append(command("update", scratch / "updated", *change, *flags))
    rebuilds += [build("rebuilt", 0), build("reseeded", 1)]

    queries = source.draw(_QUERIES, rng)
    updated, rebuilt, reseeded = (
        Index.open(scratch / name).search(queries).indices
        for name in ("updated", "rebuilt", "reseeded")
    )
    if not np.isin(updated, live).all():
        raise SystemExit("a removed item was returned")
    update, rebuild = (float(np.mean([r["wall"] for r in runs])) for runs in (updates, rebuilds))
    rows = [
        ("Seconds an update", update),
        ("Seconds a rebuild", rebuild),
        ("Update over rebuild", update / rebuild),
        ("Top 100 shared with a rebuild, %", _shared(updated, live[rebuilt])),
        ("Top 100 shared by rebuilds with different seeds, %", _shared(rebuilt, reseeded)),
        ("Recall after the last update", f"{updates[-1]['recall']:.4f}"),
    ]
    table(f"{count:,} items, {options.method}, {_QUERIES:,} new queries", ("Figure", "Value"), rows)
    stage_table("The last update", updates[-1])
    stage_table("A rebuild", rebuilds[-1])


def _shared(first: np.ndarray, second: np.ndarray) -> float:
    return float(100 * np.mean([np.isin(a, b).mean() for a, b in zip(first, second, strict=True)]))
