"""The job that scores rankings which already exist: results, lists of ids, or a matrix."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation.rankings import ForeignLists, Matrix, Rankings
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.evaluation.truth import Scope
from dask_rerank.formats.sources import Source, open_source
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.survey import check_table, survey_database, survey_queries
from dask_rerank.pipeline.judging import Judging
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.session import Session
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.results import Output


@dataclass(frozen=True)
class Given:
    """Rankings as the user gave them. Whole numbers are ids unless it ``is_matrix``."""

    data: Any
    role: str
    is_matrix: bool
    similarity: bool
    new_queries: bool

    def open(self, judging: Judging, beside: Scope | None = None) -> Rankings:
        """Bare lists do not say what they rank, so they are taken to be like those ``beside``."""
        found = self._locate()
        if isinstance(found, Catalog):
            rankings = Rankings.stored(found)
        elif (scope := getattr(self.data, "_scope", None)) is not None:
            rankings = ForeignLists(found, scope)
        else:
            check_table(found)
            if self.is_matrix or self.similarity or found.dtype.kind not in "iu":
                return Matrix(found, self._matrix_scope(found, judging), self.similarity)
            rankings = ForeignLists(found, beside or _list_scope(found, judging))
        if self.similarity:
            raise SettingsError(f"{rankings.source.name} holds results, not similarities")
        return rankings

    def _locate(self) -> Catalog | Source:
        if not isinstance(self.data, str | os.PathLike):
            is_pair = isinstance(self.data, tuple) and hasattr(self.data, "indices")
            return open_source(self.data.indices if is_pair else self.data, self.role)
        folder = Folder.at(self.data)
        try:
            return Output(folder, "results").open()
        except InputError as no_results:
            try:
                return open_source(self.data, self.role)
            except InputError:
                if (folder.on_disk and folder.on_disk.is_file()) or not folder.names():
                    raise
                raise no_results from None

    def _matrix_scope(self, source: Source, judging: Judging) -> Scope:
        (queries, items), given = source.shape, judging.sources
        is_new = self.new_queries or "query_labels" in given
        if queries != items and "labels" in given and not is_new:
            raise InputError(
                f"{source.name} holds no results, and as a {queries} x {items} matrix of "
                "queries x targets it needs --query-labels"
            )
        return Scope(items, queries if is_new or queries != items else None)


def evaluate(
    session: Session, results: Given, baseline: Given | None, judging: Judging
) -> Evaluation:
    ours = results.open(judging)
    both = [ours, baseline.open(judging, ours.scope)] if baseline else [ours]
    _check_alike(ours, both[-1])
    plan = Plan()
    for rankings in both:
        judging.check_apart([rankings.source.place])
        if isinstance(rankings, Matrix):
            plan.reading(rankings.source)
        size = rankings.source.read_bytes
        plan.stages.append(
            judging.stage(ours.scope.queries, rankings.depth, rankings=len(both), reading=size)
        )
    plan.reserve(session.runner)
    scorer = judging.scorer(session, ours.scope, min(r.depth for r in both), is_fixed=True)
    after, *before = (_checked(session, r).score(session.runner, scorer) for r in both)
    evaluation = Evaluation(after, Evaluation(before[0]) if before else None)
    judging.write(ours.scope, evaluation.sides)
    return evaluation


def _list_scope(source: Source, judging: Judging) -> Scope:
    given = judging.sources
    if "query_labels" in given:
        return Scope(len(given["labels"]), len(source))
    if "labels" in given:
        return Scope(len(source))
    # Relevance lists are then taken as they stand. Ids past all of these could change no value.
    highest = max(int(s.read(p).max()) for s in (source, *given.values()) for p in s.pieces())
    return Scope(highest + 1, len(source))


def _check_alike(ours: Rankings, baseline: Rankings) -> None:
    first, second = ours.scope, baseline.scope
    if (first.items, first.new_queries) != (second.items, second.new_queries):
        raise InputError(f"the results rank {first}, but the baseline ranks {second}")
    if len(baseline.source) != first.queries:
        raise InputError(
            f"the results have {first.queries:,} rows, and the baseline {len(baseline.source):,}"
        )
    if first.item_ids or second.item_ids:
        our_ids, their_ids = (np.concatenate(list(scope.all_ids())) for scope in (first, second))
        if not np.array_equal(our_ids, their_ids):
            raise InputError("the results and the baseline rank items with different ids")


def _checked(session: Session, rankings: Rankings) -> Rankings:
    """Readable by tasks. A matrix must pass the checks that `run` would make of it."""
    source = session.adopt(rankings.source)
    if isinstance(rankings, Matrix):
        if rankings.scope.is_new:
            ceiling = 0.0 if rankings.similarity else None  # any ceiling marks similarities
            survey_queries(
                session.runner, source, Encoding("precomputed", source.shape[1], ceiling=ceiling)
            )
        else:
            settings = Settings(metric="precomputed", similarity=rankings.similarity)
            survey_database(session.runner, source, settings)
    return replace(rankings, source=source)
