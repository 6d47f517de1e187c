"""Each measure's formula, and how far down a ranking it looks."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.evaluation.hits import Hits

PRINCETON_FEWEST = 2  # relevant items: a class of 2 or fewer, the query included, is not averaged


@dataclass(frozen=True)
class Formula:
    """``value`` takes the hits within each query's limit, and those limits.

    The limit is N of ``name@N``, or else ``limit`` of the number of relevant items, or else none.
    """

    value: Callable[[Hits, Array], Array]
    cutoff: Literal["required", "optional", "never"]
    limit: Callable[[Array], Array | int] | None = None
    fewest: int = 1
    counts_query: bool = False  # an item is its own first hit, and a member of its class
    first_hit_only: bool = False


def _average_precision(hits: Hits, _: Array) -> Array:
    return np.asarray(hits.total((hits.order + 1) / (hits.place + 1)) / hits.relevant)


def trapezoid_precision(hits: Hits, limits: Array) -> Array:
    """Oxford's average precision: the mean of the precisions just before and at each hit."""
    before = np.where(hits.place > 0, hits.order / np.maximum(hits.place, 1), 1)
    return np.asarray((hits.total(before) / hits.relevant + _average_precision(hits, limits)) / 2)


def _normalised_gain(discounted_as: Callable[[Array], Array]) -> Callable[[Hits, Array], Array]:
    def value(hits: Hits, limits: Array) -> Array:
        ideal = np.minimum(hits.relevant, limits)
        ranks = np.arange(1, 2 + max(ideal.max(initial=0), hits.place.max(initial=0)))
        weights = 1 / np.log2(discounted_as(ranks))
        return np.asarray(hits.total(weights[hits.place]) / np.cumsum(weights)[ideal - 1])

    return value


def _reciprocal_rank(hits: Hits, _: Array) -> Array:
    return hits.total((hits.order == 0) / (hits.place + 1))


def _recall(hits: Hits, _: Array) -> Array:
    return np.asarray(hits.found / hits.relevant)


def _precision(hits: Hits, limits: Array) -> Array:
    return np.asarray(hits.found / limits)


def _harmonic_mean(hits: Hits, limits: Array) -> Array:
    return np.asarray(2 * hits.found / (limits + hits.relevant))


def _princeton(
    value: Callable[[Hits, Array], Array], limit: Callable[[Array], Array | int] | None
) -> Formula:
    return Formula(value, "never", limit, PRINCETON_FEWEST)


FORMULAS = {
    "map": Formula(_average_precision, "optional"),
    "p": Formula(_precision, "required"),
    "recall": Formula(_recall, "required"),
    "ndcg": Formula(_normalised_gain(lambda rank: rank + 1), "optional"),
    "mrr": Formula(_reciprocal_rank, "optional", first_hit_only=True),
    "cmc": Formula(lambda hits, _: hits.found > 0, "required", first_hit_only=True),
    "bullseye": Formula(_recall, "required", counts_query=True),
    "n-s": Formula(lambda hits, _: hits.found, "never", lambda _: 4, counts_query=True),
    "nn": _princeton(_precision, lambda _: 1),
    "first-tier": _princeton(_recall, lambda relevant: relevant),
    "second-tier": _princeton(_recall, lambda relevant: 2 * relevant),
    "e-measure": _princeton(_harmonic_mean, lambda _: 32),
    "dcg": _princeton(_normalised_gain(lambda rank: np.maximum(rank, 2)), None),
}
