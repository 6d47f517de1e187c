"""Accuracy on labelled sets, beside the peers' scores on the same files.

Each .npz holds ``labels`` and either ``features`` or ``distances``.
"""

import csv
from argparse import Namespace
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import numpy as np

from benchmarks.harness import command, table
from dask_rerank import Fused, Index, Results, evaluate, rerank
from dask_rerank.ranking.methods.auto import first, method

MEASURES = ("map@1000", "p@1")
_FOLDS = 5
_DRAWS = 16


@dataclass(frozen=True)
class Labelled:
    name: str
    data: np.ndarray
    metric: str
    labels: np.ndarray

    @classmethod
    def load(cls, path: Path) -> "Labelled":
        with np.load(path) as stored:
            kind, metric = (
                ("features", "l2") if "features" in stored else ("distances", "precomputed")
            )
            return cls(path.stem, stored[kind], metric, stored["labels"])

    def rows(self, chosen: np.ndarray, items: np.ndarray) -> np.ndarray:
        return self.data[chosen][:, items] if self.metric == "precomputed" else self.data[chosen]

    def scores(self, **options: object) -> np.ndarray:
        found = rerank(self.data, metric=self.metric, top=1000, **options)
        return 100 * np.array(list(evaluate(found, self.labels, MEASURES).values()))


def load_suite(options: Namespace) -> list[Labelled]:
    if options.data is None:
        raise SystemExit("this benchmark needs --data")
    return [Labelled.load(path) for path in sorted((options.data / "suite").glob("*.npz"))]


def _peers(options: Namespace) -> dict[str, dict[tuple[str, str], np.ndarray]]:
    scores: dict = defaultdict(dict)
    with (options.data / "peers.csv").open() as lines:
        for row in csv.DictReader(lines):
            scores[row["set"]][row["method"], row["k"]] = np.array([row["map"], row["p1"]], float)
    return scores


def with_mean(rows: Iterator[tuple]) -> Iterator[tuple]:
    seen = []
    for row in rows:
        seen.append(row[1:])
        yield row
    yield "mean", *np.mean(seen, axis=0).tolist()


def main(options: Namespace) -> None:
    suite, peers = load_suite(options), _peers(options)
    names = ("CPRR", "RFE", "k-reciprocal", "LHRR", "RDPAC")
    files = [options.scratch / name for name in ("data.npy", "labels.npy", "out.zarr")]

    def row(data: Labelled) -> tuple:
        np.save(files[0], data.data)
        np.save(files[1], data.labels)
        judged = ("--labels", files[1], *(f"--measure={name}" for name in MEASURES))
        record = command(
            "run", files[0], "--out", files[2], "--metric", data.metric, "--top", 1000, *judged
        )
        (plain, plain_first), (ours, ours_first) = (
            [100 * value for value in record[when].values()] for when in ("before", "after")
        )
        shipped = [peers[data.name][name, "default"][0] for name in names]
        tuned = max(scores[0] for scores in peers[data.name].values())
        return data.name, plain, *shipped, tuned, ours, plain_first, ours_first

    header = ("Set", "plain", *names, "best tuned peer", "auto", "plain P@1", "auto P@1")
    table("mAP@1000, through the command line", header, with_mean(map(row, suite)))


def new_queries(options: Namespace) -> None:
    """Each fifth of a set is left out of the index in turn, and asked one by one."""

    def gains(data: Labelled, fold: int) -> tuple[float, float, float]:
        is_query = np.arange(len(data.labels)) % _FOLDS == fold
        queries, items = np.flatnonzero(is_query), np.flatnonzero(~is_query)
        kept, asked = data.rows(items, items), data.rows(queries, items)

        def measured(indices: np.ndarray, *, new: bool = True) -> float:
            of_queries = data.labels[queries] if new else None
            found = Results(indices, indices)
            return (
                100
                * evaluate(found, data.labels[items], MEASURES[:1], query_labels=of_queries)[
                    MEASURES[0]
                ]
            )

        index = Index.build(kept, options.scratch / "index", metric=data.metric, keep_hours=0)
        alone = np.vstack([index.search(query[None], top=1000).indices for query in asked])
        whole = rerank(data.data, metric=data.metric, top=2000).indices[queries]
        inside = np.stack([np.searchsorted(items, row[~is_query[row]][:1000]) for row in whole])
        plain, own_plain = (
            rerank(kept, rows, metric=data.metric, method="plain", top=1000).indices
            for rows in (asked, None)
        )
        own = measured(index.search(top=1000).indices, new=False) - measured(own_plain, new=False)
        return measured(alone) - measured(plain), own, measured(inside) - measured(plain)

    rows = (
        (d.name, *np.mean([gains(d, fold) for fold in range(_FOLDS)], axis=0).tolist())
        for d in load_suite(options)
    )
    header = ("Set", "New queries", "The index's own items", "The same queries, inside the index")
    table("Gain in mAP@1000", header, with_mean(rows))


def fusion(options: Namespace) -> None:
    paths = ("suite/mpeg7_idsc.npz", "suite/mpeg7_dinov2.npz", "papers/mpeg7_sc.npz")
    real = [Labelled.load(options.data / path) for path in paths]
    labels, rng = real[0].labels, np.random.default_rng(0)
    noise = {
        n: Labelled(f"{n}-d noise", rng.normal(size=(len(labels), n)), "l2", labels)
        for n in (2, 64)
    }

    def row(parts: list[Labelled]) -> tuple:
        found = rerank(
            Fused(*(part.data for part in parts)), metric=[p.metric for p in parts], top=40
        )
        return " + ".join(p.name for p in parts), 100 * evaluate(found, labels, ["bullseye@40"])[
            "bullseye@40"
        ]

    noisy = [[*parts, added] for parts in (real, real[:2], real[:1]) for added in noise.values()]
    cases = [*([part] for part in real), real[:2], real, [noise[64], *real], *noisy]
    table("Fusion on MPEG-7", ("Inputs", "Bullseye"), map(row, cases))


def k_reciprocal(options: Namespace) -> None:
    suite, peers = load_suite(options), _peers(options)

    def row(k1: int, k2: int, name: str) -> tuple:
        ours = np.array([data.scores(method="k-reciprocal", k1=k1, k2=k2) for data in suite])
        apart = np.abs(ours - [peers[data.name]["k-reciprocal", name] for data in suite])
        return f"{k1}, {k2}", *ours.mean(axis=0).tolist(), *apart.max(axis=0).tolist()

    header = ("k1, k2", "mAP@1000", "P@1", "Largest mAP difference", "Largest P@1 difference")
    settings = ((20, 6, "default"), (5, 2, "5"), (10, 3, "10"), (40, 12, "40"))
    table("k-reciprocal beside torchreid", header, (row(*given) for given in settings))


def constants(options: Namespace) -> None:
    """How far the suite's mean depends on auto's constants having been chosen on the suite."""
    suite, rng = load_suite(options), np.random.default_rng(0)
    choices = {
        (first, "WIDTH"): (4.0, 6.0, 8.0, 12.0),
        (first, "SHARPNESS"): (1.2, 1.8, 2.6),
        (first, "LINKS"): (15, 25, 40),
        (first, "ALPHA"): (0.8, 0.9, 0.95),
        (method, "ALPHA"): (0.95, 0.97, 0.98),
        (method, "FIRST_SHARE"): (0.1, 0.3, 0.6),
        (method, "DEGREE_FLOOR"): (0.1, 1.0, 4.0),
    }

    def scores(values: dict) -> np.ndarray:
        patches = [patch.object(module, name, value) for (module, name), value in values.items()]
        with ExitStack() as stack:
            for change in patches:
                stack.enter_context(change)
            return np.array([data.scores() for data in suite])

    drawn = np.array(
        [
            scores({key: rng.choice(values).item() for key, values in choices.items()})
            for _ in range(_DRAWS)
        ]
    )
    others = drawn[..., 0].sum(axis=1, keepdims=True) - drawn[..., 0]
    held_out = drawn[others.argmax(axis=0), np.arange(len(suite))]
    parts = {
        "As shipped": {},
        "No distances in the first graph": {(first, "WIDTH"): 0.0},
        "No first-round scores in the result": {(method, "FIRST_SHARE"): 0.0},
        "No closeness in the result": {(method, "CLOSENESS_SHARE"): 0.0},
        "No division by degree": {(method, "DEGREE_FLOOR"): None},
        "No second diffusion": {(method, "ALPHA"): 1e-3},
        "Second alpha 0.9": {(method, "ALPHA"): 0.9},
    }
    rows = [
        (f"Leave-one-set-out among {_DRAWS} random settings", *held_out.mean(axis=0).tolist()),
        ("The median of those settings", *np.median(drawn.mean(axis=1), axis=0).tolist()),
        *((name, *scores(values).mean(axis=0).tolist()) for name, values in parts.items()),
    ]
    table("Mean over the suite", ("Constants", *MEASURES), rows)
