"""What re-ranking did to a sample of the queries, with or without ground truth."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.delivery.listing import Block, Listing
from dask_rerank.delivery.plain import Plain
from dask_rerank.evaluation.hits import Hits
from dask_rerank.evaluation.scoring import Scorer
from dask_rerank.evaluation.summary import Evaluation

HEAD = 10  # the results that people see first
_MOST_ENTRIES = 2**19
_TIE = 1e-9


def draw_sample(listing: Listing, scorer: Scorer | None, size: int, seed: int) -> tuple[Array, int]:
    """Ascending rows, and how many they are drawn from: those that the first measure averages."""
    size, rng = max(1, min(size, _MOST_ENTRIES // listing.top)), np.random.default_rng(seed)
    if scorer is None:
        count = len(listing)
        return np.sort(rng.choice(count, min(size, count), replace=False)), count
    measure, judged = next(iter(scorer.depths)), []
    for rows in map(indices_of, spans(len(listing), scorer.batch_rows(0))):
        counts = scorer.truth.counts(listing.scope.query_ids(rows))
        judged.append(rows[measure.averages(measure.relevant(counts))])
    rows = np.concatenate(judged)
    return np.sort(rng.choice(rows, min(size, len(rows)), replace=False)), len(rows)


@dataclass(frozen=True)
class Change:
    """How far the stored lists are from the plain ones. It needs no ground truth."""

    block: Block
    plain: Plain

    @property
    def head(self) -> int:
        return min(HEAD, self.block.listing.top)

    @property
    def are_new(self) -> Array:
        """For each result in the head, whether the plain head lacks it."""
        places = self.plain.places[:, : self.head]
        is_listed = self.block.items[:, : self.head] >= 0
        return np.asarray(((places < 0) | (places >= self.head)) & is_listed)

    @property
    def first_changed(self) -> float:
        return float(np.mean(self.plain.places[:, 0] != 0))

    @property
    def shared(self) -> Array:
        """For each n from 1, the mean share of the first n results that both lists have."""
        places = self.plain.places
        count, top = places.shape
        depths = np.maximum(places, np.arange(top))[places >= 0]
        return np.asarray(
            np.bincount(depths, minlength=top).cumsum() / np.arange(1, top + 1) / count
        )


class Side(NamedTuple):
    """One ranking's mean precision and recall after each number of results, and its grades."""

    precision: Array
    recall: Array
    grades: Array


@dataclass(frozen=True)
class Judged:
    """``measure`` is the first one, which picks the best and the worst queries."""

    evaluation: Evaluation
    measure: str
    positives: tuple[int, ...]
    before: Side
    after: Side

    @classmethod
    def of(cls, scorer: Scorer, block: Block, plain: Plain) -> "Judged":
        first = next(iter(scorer.depths))
        relevant = first.relevant(scorer.truth.counts(block.queries))

        def evaluate(ids: Array, baseline: Evaluation | None = None) -> Evaluation:
            values = zip(scorer.names, scorer.values(block.rows, ids), strict=True)
            return Evaluation({n: v for n, v in values if not np.isnan(v).all()}, baseline)

        def side(ids: Array) -> Side:
            (count, top), grades = ids.shape, scorer.truth.grades(block.queries, ids)
            hits = Hits.of(grades, first.positives, relevant)
            found = np.bincount(hits.place, minlength=top).cumsum()
            recall = np.bincount(hits.place, 1 / relevant[hits.query], minlength=top).cumsum()
            return Side(found / np.arange(1, top + 1) / count, recall / count, grades)

        evaluation = evaluate(block.items, evaluate(plain.items))
        return cls(evaluation, first.name, first.positives, side(plain.items), side(block.items))

    def values(self, measure: str) -> tuple[Array, Array]:
        """Each query's, before and after."""
        assert self.evaluation.baseline
        return self.evaluation.baseline.per_query[measure], self.evaluation.per_query[measure]

    def gains(self, measure: str) -> Array:
        before, after = self.values(measure)
        return np.where(np.abs(after - before) < _TIE, 0, after - before)

    def outcomes(self, measure: str) -> dict[str, int]:
        signs = np.sign(self.gains(measure))
        kinds = {"wins": 1, "ties": 0, "losses": -1}
        return {kind: int(np.sum(signs == sign)) for kind, sign in kinds.items()}
