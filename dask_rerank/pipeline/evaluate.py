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
    """Rankings as the user gave them. Whole numbers are ids, unless an option says otherwise."""

    data: Any
    role: str
    metric: str | None
    similarity: bool
    new_queries: bool

    def open(self, judging: Judging) -> Rankings | Source:
        """A bare array of ids stays a source, since it does not say what it ranks."""
        # Results ignore the options for a matrix, which one config file also gives to `run`.
        found = self._locate()
        if isinstance(found, Catalog):
            return Rankings.stored(found)
        if (scope := getattr(self.data, "_scope", None)) is not None:
            return ForeignLists(found, scope)
        check_table(found)
        if self.metric not in (None, "precomputed"):
            raise SettingsError(f"evaluate takes no features, so --metric cannot be {self.metric}")
        if self.metric or self.similarity or found.dtype.kind not in "iu":
            return Matrix(found, self._matrix_scope(found, judging), self.similarity)
        return found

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
    both = _open_alike(results, baseline, judging)
    scope = both[0].scope
    plan = Plan()
    for rankings in both:
        judging.check_apart([rankings.source.place])
        if isinstance(rankings, Matrix):
            plan.reading(rankings.source)
        size = rankings.source.read_bytes
        plan.stages.append(
            judging.stage(scope.queries, rankings.depth, rankings=len(both), reading=size)
        )
    plan.reserve(session.runner)
    scorer = judging.scorer(session, scope, min(r.depth for r in both), is_fixed=True)
    after, *before = (_checked(session, r).score(session.runner, scorer) for r in both)
    evaluation = Evaluation(after, Evaluation(before[0]) if before else None)
    judging.write(scope, evaluation.sides)
    return evaluation


def _open_alike(results: Given, baseline: Given | None, judging: Judging) -> list[Rankings]:
    opened = [results.open(judging)]
    if baseline:  # if the results are no matrix, --similarity can only mean the baseline
        inherited = results.similarity and not isinstance(opened[0], Matrix)
        opened.append(replace(baseline, similarity=baseline.similarity or inherited).open(judging))
    bare = [each for each in opened if isinstance(each, Source)]
    known = [each.scope for each in opened if isinstance(each, Rankings)]
    scope = known[0] if known else _list_scope(bare, judging)
    both = [ForeignLists(each, scope) if isinstance(each, Source) else each for each in opened]
    _check_alike(both[0], both[-1])
    return both


def _list_scope(bare: list[Source], judging: Judging) -> Scope:
    given, rows = judging.sources, len(bare[0])
    if "query_labels" in given:
        return Scope(len(given["labels"]), rows)
    if "labels" in given:
        return Scope(rows)
    # Relevance lists are then taken as they stand. Ids past all of these could change no value.
    highest = max(int(s.read(p).max()) for s in (*bare, *given.values()) for p in s.pieces())
    return Scope(highest + 1, rows)


def _check_alike(ours: Rankings, baseline: Rankings) -> None:
    first, second = ours.scope, baseline.scope
    if (first.items, first.new_queries) != (second.items, second.new_queries):
        raise InputError(f"the results rank {first}, but the baseline ranks {second}")
    if len(ours.source) != len(baseline.source):
        raise InputError(
            f"the results have {len(ours.source):,} rows, and the baseline {len(baseline.source):,}"
        )
    if first.item_ids != second.item_ids:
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
