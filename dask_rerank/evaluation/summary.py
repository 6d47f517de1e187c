"""Means over the queries, and the gain over a baseline with its confidence interval."""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from dask_rerank.arrays import Array
from dask_rerank.evaluation.scoring import PerQuery

CONFIDENCE = 0.95


class Gain(NamedTuple):
    """The mean of the queries' differences, and its paired t interval. One query gives none."""

    mean: float
    low: float | None
    high: float | None

    @classmethod
    def of(cls, before: Array, after: Array) -> "Gain":
        gains = (after - before)[~np.isnan(after)]
        mean, count = float(gains.mean()), len(gains)
        if count < 2:
            return cls(mean, None, None)
        margin = float(stdtrit(count - 1, (1 + CONFIDENCE) / 2) * gains.std(ddof=1) / count**0.5)
        return cls(mean, mean - margin, mean + margin)


class Evaluation(dict[str, float]):
    """Each measure's mean, as a fraction.

    Attributes
    ----------
    per_query
        Each measure's value for each query, in the results' order; NaN if it is left out.
    averaged
        How many queries each mean is over.
    baseline, gains
        If there is a baseline, its own `Evaluation`, and each measure's `Gain` over it.
    """

    def __init__(self, per_query: PerQuery, baseline: "Evaluation | None" = None) -> None:
        super().__init__({name: float(np.nanmean(values)) for name, values in per_query.items()})
        self.per_query, self.baseline = per_query, baseline
        self.averaged = {name: int(np.sum(~np.isnan(v))) for name, v in per_query.items()}
        self.gains = {
            name: Gain.of(before, per_query[name])
            for name, before in (baseline.per_query if baseline else {}).items()
        }

    @property
    def queries(self) -> int:
        return len(next(iter(self.per_query.values())))

    @property
    def sides(self) -> dict[str, "Evaluation"]:
        """It and any baseline, by their headings in a per-query file."""
        return {"before": self.baseline, "after": self} if self.baseline else {"": self}

    def as_json(self) -> dict[str, Any]:
        """As a run's record holds it. ``left_out`` counts the queries that no measure averages."""
        left_out = np.all([np.isnan(values) for values in self.per_query.values()], axis=0)
        facts = {"after": dict(self), "averaged": self.averaged, "left_out": int(left_out.sum())}
        if not self.baseline:
            return facts
        gains = {name: gain._asdict() for name, gain in self.gains.items()}
        return {"before": dict(self.baseline), **facts, "gain": gains}
