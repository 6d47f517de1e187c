"""The job that scores rankings which already exist: results, lists of ids, or a matrix."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation.rankings import ForeignLists, Matrix, Rankings
from dask_rerank.evaluation.summary import Evaluation
from dask_rerank.evaluation.truth import Scope
from dask_rerank.formats.files import place_of
from dask_rerank.formats.ids import are_same, read_ids
from dask_rerank.formats.opening import open_source
from dask_rerank.formats.sources import Source
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.survey import check_table, survey_database, survey_queries
from dask_rerank.pipeline.judging import Judging
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.roster import Roster, check_columns
from dask_rerank.pipeline.session import Session
from dask_rerank.settings import Settings
from dask_rerank.storage.catalog import Catalog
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
        if (
            self.metric
            or self.similarity
            or found.metric == "precomputed"
            or found.dtype.kind not in "iu"
        ):
            return Matrix(found, self._matrix_scope(found, judging), self.similarity)
        return found

    def _locate(self) -> Catalog | Source:
        if not isinstance(self.data, str | os.PathLike):
            is_pair = isinstance(self.data, tuple) and hasattr(self.data, "indices")
            return open_source(self.data.indices if is_pair else self.data, self.role)
        folder = place_of(os.fspath(self.data))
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
    session: Session,
    results: Given,
    baseline: Given | None,
    judging: Judging,
    ids: Any,
    query_ids: Any,
) -> Evaluation:
    asked = [None if each is None else open_source(each, "ids") for each in (ids, query_ids)]
    judging = judging.among(*(None if each is None else Roster(read_ids(each)) for each in asked))
    both = _open_alike(results, baseline, judging)
    scope, rosters = both[0].scope, _rosters(results, both[0], judging)
    if baseline:
        _check_same_ids(rosters, _rosters(baseline, both[1], judging))
    judging = judging.among(*rosters)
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


def _rosters(given: Given, rankings: Rankings, judging: Judging) -> tuple[Roster, Roster]:
    """Ids that are given take the place of those that the rankings have."""
    scope, items, queries = rankings.scope, None, None
    if isinstance(rankings, Matrix):
        rows = Roster.of([rankings.source])
        items, queries = (None, rows) if scope.is_new else (rows, None)
        check_columns(rankings.source, (judging.items or items or Roster()).ids)
    items, queries = getattr(given.data, "_rosters", (items, queries))
    rosters = judging.among(judging.items or items, judging.queries or queries).rosters(scope)
    counts = scope.id_count, scope.queries if scope.is_new else scope.id_count
    for roster, count, what in zip(rosters, counts, ("items", "queries"), strict=True):
        if roster.ids is not None and len(roster.ids) != count:
            raise InputError(f"there are {len(roster.ids)} ids for {count} {what}")
    if judging.queries and not scope.is_new:
        raise SettingsError("the queries are the items, so --query-ids has no use")
    return rosters


def _check_same_ids(ours: tuple[Roster, Roster], theirs: tuple[Roster, Roster]) -> None:
    for first, second in zip(ours, theirs, strict=True):
        if first.ids is not None and second.ids is not None:
            shared = min(len(first.ids), len(second.ids))  # an update adds ids at the end
            if not are_same(first.ids[:shared], second.ids[:shared]):
                raise InputError("the results and the baseline have different ids in their rows")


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
    if "labels" in given and "query_labels" not in given:
        return Scope(rows)
    if judging.items and judging.items.ids is not None:
        return Scope(len(judging.items.ids), rows)
    if "labels" in given:
        return Scope(len(given["labels"]), rows)
    # Relevance lists are then taken as they stand. Ids past all of these could change no value.
    lists = [source for source in (*bare, *given.values()) if source.dtype.kind in "iu"]
    highest = max(int(source.read(piece).max()) for source in lists for piece in source.pieces())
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
