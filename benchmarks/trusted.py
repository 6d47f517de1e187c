"""The experiments of Ohbuchi and Kurita (2012) on labelled sets: k, w, and recall against rank."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, product

import numpy as np
from sklearn.metrics import pairwise_distances

from benchmarks.accuracy import Labelled, load_suite, with_mean
from benchmarks.harness import table
from dask_rerank import evaluate, rerank
from dask_rerank.evaluation.summary import Evaluation, Gain

MAP = "map@1000"
NEIGHBORS, WINDOWS = (2, 5, 10, 20, 40), (0, 2, 5, 10, 20, 40)
RANKS = (1, 5, 10, 30, 100, 300, 1000)
PAPER_NEIGHBORS, PAPER_WINDOW = (5, 10), 20  # where the paper's curves peak

Setting = tuple[int, int] | None  # k and w, where w = 0 is `mr`; None is plain distance
SETTINGS: list[Setting] = [
    None,
    *((k, w) for k in NEIGHBORS for w in WINDOWS if k in PAPER_NEIGHBORS or w in (0, PAPER_WINDOW)),
]


@dataclass(frozen=True)
class Sweep:
    name: str
    class_size: int  # of the median item
    scores: dict[Setting, Evaluation]

    @classmethod
    def of(cls, data: Labelled) -> "Sweep":
        # One matrix serves every setting, and on graphs this small the global solver is faster.
        is_matrix = data.metric == "precomputed"
        matrix = data.data if is_matrix else pairwise_distances(data.data.astype(float))
        measures = [MAP, *(f"recall@{rank}" for rank in RANKS)]

        def scored(setting: Setting) -> Evaluation:
            options = {"metric": "precomputed", "top": 1000, "solver": "global", "method": "plain"}
            if setting:
                options |= {"method": "trusted", "graph_k": setting[0], "window": setting[1]}
            return evaluate(rerank(matrix, **options), data.labels, measures)

        _, classes, sizes = np.unique(data.labels, return_inverse=True, return_counts=True)
        return cls(data.name, int(np.median(sizes[classes])), {s: scored(s) for s in SETTINGS})

    def percent(self, setting: Setting, measure: str = MAP) -> float:
        return 100 * self.scores[setting][measure]

    def gain(self, before: Setting, after: Setting, measure: str = MAP) -> Gain:
        return Gain.of(*(self.scores[side].per_query[measure] for side in (before, after)))


def main(options: Namespace) -> None:
    sweeps = sorted(map(Sweep.of, load_suite(options)), key=lambda sweep: sweep.class_size)
    for w, method in ((0, "mr"), (PAPER_WINDOW, f"trusted, w = {PAPER_WINDOW}")):
        _against(f"{method}: mAP@1000 against k", sweeps, {f"k = {k}": (k, w) for k in NEIGHBORS})
    for k in PAPER_NEIGHBORS:
        _against(f"k = {k}: mAP@1000 against w", sweeps, {f"w = {w}": (k, w) for w in WINDOWS})
    _best(sweeps)
    for k in PAPER_NEIGHBORS:
        _recall(sweeps, k)


def _against(title: str, sweeps: Sequence[Sweep], columns: dict[str, Setting]) -> None:
    rows = (
        (f"{sweep.name} ({sweep.class_size})", *map(sweep.percent, (None, *columns.values())))
        for sweep in sweeps
    )
    table(title, ("Set (class size)", "plain", *columns), with_mean(rows))


def _best(sweeps: Sequence[Sweep]) -> None:
    """The paper's Table 1: each method at its best, chosen with the labels that score it."""

    def row(sweep: Sweep) -> tuple:
        mr, trusted = (
            max(product(PAPER_NEIGHBORS, windows), key=sweep.percent)
            for windows in (WINDOWS[:1], WINDOWS[1:])
        )
        gain = "{:+.2f} ({:+.2f} to {:+.2f})".format(*100 * np.array(sweep.gain(mr, trusted)))
        return sweep.name, sweep.percent(mr), mr[0], sweep.percent(trusted), *trusted, gain

    header = ("Set", "mr", "k", "trusted", "k", "w", "Gain (95% interval)")
    table(f"Best mAP@1000 of each method, with k in {PAPER_NEIGHBORS}", header, map(row, sweeps))


def _recall(sweeps: Sequence[Sweep], k: int) -> None:
    methods = (None, (k, 0), (k, PAPER_WINDOW))

    def verdicts(before: Setting, after: Setting, measure: str) -> str:
        gains = [sweep.gain(before, after, measure) for sweep in sweeps]
        return f"{sum(gain.low > 0 for gain in gains)} / {sum(gain.high < 0 for gain in gains)}"

    def row(rank: int) -> tuple:
        measure = f"recall@{rank}"
        means = np.mean([[s.percent(m, measure) for m in methods] for s in sweeps], axis=0)
        return rank, *means.tolist(), *(verdicts(*pair, measure) for pair in pairwise(methods))

    header = ("Rank", "plain", "mr", "trusted", "mr against plain", "trusted against mr")
    title = f"k = {k}, w = {PAPER_WINDOW}: mean recall, and sets clearly better / worse"
    table(title, header, map(row, RANKS))
