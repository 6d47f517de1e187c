"""Evaluation as a part of a job, or as a job of its own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation.labels import Labels
from dask_rerank.evaluation.measures import Measure, default_measures
from dask_rerank.evaluation.scoring import Evaluation, Truth, score
from dask_rerank.formats.sources import Source, open_source
from dask_rerank.knn import geometry
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.session import Session
from dask_rerank.storage.catalog import Catalog


@dataclass(frozen=True)
class Judging:
    """Labels, and the measures to take with them. No measures means the default ones."""

    labels: Source
    query_labels: Source | None
    measures: tuple[Measure, ...]

    @classmethod
    def of(cls, labels: Any, query_labels: Any, measures: Sequence[str]) -> "Judging | None":
        if labels is None:
            if query_labels is not None or measures:
                raise SettingsError("--query-labels and --measure need --labels")
            return None
        names = [measures] if isinstance(measures, str) else measures
        of_queries = None if query_labels is None else open_source(query_labels, "query labels")
        return cls(open_source(labels, "labels"), of_queries, tuple(map(Measure.parse, names)))

    @classmethod
    def required(cls, labels: Any, query_labels: Any, measures: Sequence[str]) -> "Judging":
        judging = None if labels is None else cls.of(labels, query_labels, measures)
        if judging is None:
            raise SettingsError("this command needs --labels")
        return judging

    def truth(
        self, session: Session, items: int, id_limit: int | None, queries: int | None
    ) -> Truth:
        of_queries = self.query_labels and Labels(session.adopt(self.query_labels))
        truth = Truth(Labels(session.adopt(self.labels)), of_queries or None)
        truth.check(items, id_limit, queries)
        return truth

    def score(self, session: Session, results: Catalog, truth: Truth) -> Evaluation:
        top, candidates = results["indices"].shape[1], results.facts["candidates"]
        return score(
            session.runner, results, truth, self.measures or default_measures(top, candidates)
        )


def evaluate_results(session: Session, results: Catalog, judging: Judging) -> Evaluation:
    facts = results.facts
    Plan().evaluation(judging.labels).reserve(session.runner)
    queries = len(results["indices"]) if facts["new_queries"] else None
    truth = judging.truth(session, facts["items"], facts.get("id_limit"), queries)
    return judging.score(session, results, truth)


def stage_indices(
    session: Session, indices: Array, judging: Judging, updated: Catalog | None
) -> Catalog:
    """Rankings from memory, stored so that `evaluate` can read them.

    ``updated`` holds the items of the index that they came from, if its ids are not its rows.
    """
    is_new = judging.query_labels is not None
    items = len(updated["rows"]) if updated else len(judging.labels) if is_new else len(indices)
    id_limit = updated.facts["id_limit"] if updated else items
    if len(unknown := indices[(indices < 0) | (indices >= id_limit)]):
        raise InputError(f"the results name id {unknown[0]}, but there are {items} items")
    if len(repeats := np.flatnonzero(np.any(np.diff(np.sort(indices)) == 0, axis=1))):
        raise InputError(f"row {repeats[0]} of the results repeats an id")
    facts = {"items": items, "candidates": items - (not is_new), "new_queries": is_new}
    results = Catalog(session.temporary(indices.nbytes), facts)
    if updated:
        results.tables["item_ids"], facts["id_limit"] = updated["row_ids"], id_limit
    chunk_rows = geometry.list_chunk_rows(*indices.shape)
    results.create("indices", indices.shape, "int64", chunk_rows).write(0, indices)
    return results
