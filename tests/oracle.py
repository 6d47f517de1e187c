"""The methods as dense float64 algebra, from the papers' equations and without the package."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

KLD_EPSILON = 1e-10


def _unit(rows):
    norms = np.linalg.norm(rows, axis=1, keepdims=True)
    return rows / np.where(norms > 0, norms, 1)


def _distribution(rows):
    sums = rows.sum(axis=1, keepdims=True)
    smoothed = rows / np.where(sums > 0, sums, 1) + KLD_EPSILON
    return smoothed / smoothed.sum(axis=1, keepdims=True)


_TO_EVERY_ITEM = {
    "l2": lambda a, b: np.sqrt(np.square(a - b).sum(axis=1)),
    "cosine": lambda a, b: 1 - b @ a if a.any() else 1.0 * b.any(axis=1),
    "l1": lambda a, b: np.abs(a - b).sum(axis=1),
    "l0.5": lambda a, b: np.sqrt(np.abs(a - b)).sum(axis=1) ** 2,
    "kld": lambda a, b: ((a - b) * np.log(a / b)).sum(axis=1),
}


def distances(items, queries=None, metric="l2"):
    """Queries x items. Without queries the diagonal is infinite: no item is its own result."""
    rows = np.array(items if queries is None else queries, float)
    if metric != "precomputed":
        prepare = {"cosine": _unit, "kld": _distribution}.get(metric, np.asarray)
        items = prepare(np.asarray(items, float))
        rows = np.array([_TO_EVERY_ITEM[metric](row, items) for row in prepare(rows)])
    if queries is None:
        np.fill_diagonal(rows, np.inf)
    return rows


def nearest(plain, k):
    """Each row's k nearest columns. Ties go to the lower id."""
    candidates = np.isfinite(plain[0]).sum()
    return np.argsort(plain, axis=1, kind="stable")[:, : min(k, candidates)]


def ranking(scores, plain, top):
    """By score, then by plain distance, then by id."""
    order = np.lexsort((plain, np.where(np.isfinite(plain), -scores, np.inf)))
    return order[:, : min(top, np.isfinite(plain[0]).sum())]


def _mask(columns, width):
    mask = np.zeros((len(columns), width), bool)
    np.put_along_axis(mask, columns, True, axis=1)
    return mask


@dataclass
class Manifold:
    """Ohbuchi and Kurita's ranking. ``new`` is queries x items distances, for outside queries."""

    plain: np.ndarray
    graph_k: int = 10
    alpha: float = 1 / 1.1
    sigma: float | None = None

    def __post_init__(self):
        if self.sigma is None:
            kth = nearest(self.plain, self.graph_k)[:, -1:]
            self.sigma = np.take_along_axis(self.plain, kth, axis=1).mean()

    @cached_property
    def weights(self):
        links = self._links(self.plain)
        return (links | links.T) * self._gaussian(np.minimum(self.plain, self.plain.T))

    @cached_property
    def normalized(self):
        return self._normalize(self.weights)

    def mr(self, new=None):
        return self._seeds(new) @ self._inverse

    def trusted(self, new=None, window=20):
        plain, count = self.plain if new is None else new, len(self.plain)
        by_graph = _mask(ranking(self.mr(new), plain, window), count)
        return (
            self._seeds(new) + (by_graph & _mask(nearest(plain, window), count))
        ) @ self._inverse

    @cached_property
    def _inverse(self):
        return np.linalg.inv(np.eye(len(self.plain)) - self.alpha * self.normalized)

    def _seeds(self, new):
        if new is None:
            return np.eye(len(self.plain))
        # What y = 1 at the query sends along its edges in one step.
        return self.alpha * self._normalize(self._links(new) * self._gaussian(new))

    def _links(self, plain):
        return _mask(nearest(plain, self.graph_k), len(self.plain))

    def _gaussian(self, plain):
        return np.exp(-(plain**2) / (2 * self.sigma**2))

    def _normalize(self, rows):
        return rows / np.sqrt(rows.sum(axis=1, keepdims=True)) / np.sqrt(self.weights.sum(axis=1))


def k_reciprocal(distances, k1=20, k2=6, weight=0.3):
    """Zhong et al.'s final distance between every two items."""
    relative = np.square(distances / distances.max(axis=1, keepdims=True))
    order = np.argsort(relative, axis=1, kind="stable")

    def reciprocal(item, k):
        return {other for other in order[item, : k + 1] if item in order[other, : k + 1]}

    vectors = np.zeros_like(relative)
    for item in range(len(order)):
        members = reciprocal(item, k1)
        smaller = [reciprocal(other, round(k1 / 2)) for other in members]
        chosen = list(members.union(*(s for s in smaller if len(s & members) > 2 / 3 * len(s))))
        vectors[item, chosen] = np.exp(-relative[item, chosen])
    vectors = (vectors / vectors.sum(axis=1, keepdims=True))[order[:, :k2]].mean(axis=1)
    common = np.array([np.minimum(vector, vectors).sum(axis=1) for vector in vectors])
    return (1 - weight) * (1 - common / (2 - common)) + weight * relative
