"""Kontschieder, Donoser and Bischof's normalisations, graphs and rankers, as dense algebra."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse.csgraph import csgraph_from_dense, floyd_warshall

TIE = 1 - 1e-6  # distances that agree to six digits share a rank


def _first(values, plain, count):
    """Each row's first columns by value, then by plain distance, then by id."""
    return np.lexsort((plain, values))[:, : min(count, np.isfinite(plain[0]).sum())]


def _ranks(values, plain):
    return 1 + np.argsort(np.lexsort((plain, values)), axis=1)


def _minimax(square):
    best = np.minimum(square, square.T)
    for via in range(len(best)):
        best = np.minimum(best, np.maximum(best[:, via, None], best[via]))
    return best


def _cross_terms(row, column, plain):
    """Equation 9 at each place of a row's list. ``column`` is what the others measure to it."""
    order = np.argsort(row, kind="stable")[: np.isfinite(row).sum()]
    ranks = 2 + np.sum(plain[order] < column[order, None] * TIE, axis=1)
    votes = 2 * column[order] / ranks
    return np.convolve(votes[::-1], 1 / np.arange(1, len(votes) + 1))[len(votes) - 1 :: -1]


def _voted(row, cross, distances):
    places = np.searchsorted(np.sort(row), distances * TIE)
    last = len(cross) - 1
    terms = cross[np.minimum(places, last)] * np.minimum(1, (last + 1) / (places + 1))
    return np.square(distances / (distances / 2 + terms))


@dataclass
class Paper:
    """``plain`` has an infinite diagonal. ``new`` holds outside queries' distances to the items."""

    plain: np.ndarray
    new: np.ndarray | None = None
    affinity: str | None = None
    scale_k: int = 8
    graph: str | None = None
    graph_k: int = 10
    asymmetry: float = 2
    epsilon: float | None = None

    @cached_property
    def _all(self):
        """Z among the items, from the queries to the items, and from the items to the queries."""
        a = np.where(np.isfinite(self.plain), self.plain, 0)
        q = a if self.new is None else self.new
        r, c, r_q = a.sum(axis=1), a.sum(axis=0), q.sum(axis=1, keepdims=True)
        match self.affinity:
            case None:
                return a, q, q
            case "variance":
                return a**2 / a.var(), q**2 / a.var(), q**2 / a.var()
            case "row-column":
                return (
                    a**2 / np.sqrt(np.outer(r, c)),
                    q**2 / np.sqrt(r_q * c),
                    q**2 / np.sqrt(r * r_q),
                )
            case "local-scaling":
                s, s_q = (np.sort(d)[:, self.scale_k - 1] for d in (self.plain, self.rows))
                return a**2 / np.outer(s, s), *[q**2 / np.outer(s_q, s)] * 2
            case "symmetric":
                return a / np.sqrt(np.outer(r, r)), *[q / np.sqrt(r_q * r)] * 2
            case "random-walk":
                return a / r, q / r, q / r_q
            case "minimax":
                z = _minimax(a)
                joined = np.maximum(z[q.argmin(axis=1)], q.min(axis=1, keepdims=True))
                return z, *[np.minimum(joined, q)] * 2
        cross = [_cross_terms(*pair, self.plain) for pair in zip(self.plain, a.T, strict=True)]
        z, back = (
            np.array([_voted(*row) for row in zip(self.plain, cross, d, strict=True)])
            for d in (a, q.T)
        )
        return z, np.array([_voted(d, _cross_terms(d, d, self.plain), d) for d in q]), back.T

    @property
    def rows(self):
        """The queries' plain distances."""
        return self.plain if self.new is None else self.new

    @cached_property
    def among(self):
        return np.where(np.isfinite(self.plain), self._all[0], np.inf)

    @property
    def z(self):
        """From the queries to the items."""
        return self.among if self.new is None else self._all[1]

    @property
    def back(self):
        return self.among.T if self.new is None else self._all[2]

    @cached_property
    def edges(self):
        """Lengths, infinite where there is no edge."""
        ranks, lengths = _ranks(self.among, self.plain), np.minimum(self.among, self.among.T)
        linked = self._linked(ranks, ranks.T, lengths)
        return np.where(linked | linked.T, lengths, np.inf)

    @cached_property
    def links(self):
        """The queries' own edges."""
        if self.new is None:
            return self.edges
        ranks, lengths = _ranks(self.z, self.new), np.minimum(self.z, self.back)
        returned = 1 + np.sum(self.among < self.back[:, :, None], axis=2)
        linked = self._linked(ranks, returned, lengths)
        if self.graph != "knn":
            linked |= self._linked(returned, ranks, lengths)
        return np.where(linked, lengths, np.inf)

    def plain_scores(self):
        return -self.z

    def geodesic(self):
        paths = floyd_warshall(csgraph_from_dense(self.edges, null_value=np.inf))
        if self.new is not None:
            paths = np.min(self.links[:, :, None] + paths, axis=1)
        with np.errstate(divide="ignore"):
            return self._or_by_z(1 / paths)

    def mr(self, alpha=1 / 1.1, trusted=0):
        degrees = self.weights(self.edges).sum(axis=1)

        def normalized(lengths):
            weights = self.weights(lengths)
            both = weights.sum(axis=1, keepdims=True) * np.where(degrees > 0, degrees, weights)
            return weights / np.sqrt(np.where(both > 0, both, 1))

        inverse = np.linalg.inv(np.eye(len(degrees)) - alpha * normalized(self.edges))
        seeds = np.eye(len(degrees)) if self.new is None else alpha * normalized(self.links)
        return self._or_by_z((seeds + trusted) @ inverse)

    def trusted(self, window=20):
        by_graph = np.argsort(self.ranking(self.mr()), axis=1) < window
        return self.mr(trusted=by_graph & (_ranks(self.z, self.rows) <= window))

    def transduction(self, window=299):
        spreads, own = (np.sort(z)[:, : self.graph_k].mean(axis=1) for z in (self.among, self.z))
        among, back = (self.edges, self.links) if self.graph else (self.among, self.back)
        found = np.zeros(self.z.shape)
        for query, near in enumerate(_first(self.z, self.rows, window)):
            means = np.append(spreads[near], own[query])
            distances = np.column_stack([among[np.ix_(near, near)], back[query, near]])
            weights = np.exp(-np.square(distances / (0.27 * (means[:-1, None] + means) / 2)))
            np.fill_diagonal(weights, 1)
            # A last row that keeps the query at 1.
            held = np.vstack([weights / weights.sum(axis=1, keepdims=True), np.eye(len(means))[-1]])
            found[query, near] = np.linalg.matrix_power(held, 5000)[:-1, -1]
        with np.errstate(divide="ignore"):
            return self._or_by_z(np.where(found > 1e-150, 1 / (1 - np.log(found)), 0))

    def weights(self, lengths):
        width = np.sort(self.among)[:, self.graph_k - 1].mean()
        return np.exp(-lengths / width if self.affinity else -(lengths**2) / (2 * width**2))

    def ranking(self, scores):
        """Every column. An item comes last in its own row."""
        return np.lexsort((self.rows, self.z, np.where(np.isfinite(self.rows), -scores, np.inf)))

    def _linked(self, ranks, returned, lengths):
        if self.graph == "epsilon":
            return lengths <= self.epsilon
        deep = {"knn": np.inf, "mutual": 1, "modified-mutual": self.asymmetry}[self.graph]
        return (ranks <= self.graph_k) & (returned <= deep * self.graph_k)

    def _or_by_z(self, scores):
        return np.where(scores > 1e-30, scores, -self.z)
