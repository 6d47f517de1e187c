"""The stage that averages measures over stored results."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation.labels import Labels
from dask_rerank.evaluation.measures import Measure
from dask_rerank.runtime.runner import Runner
from dask_rerank.storage.catalog import Catalog

_TASK_ENTRIES = 2**19


@dataclass(frozen=True)
class Truth:
    """An item is relevant to a query if their labels are equal."""

    items: Labels
    queries: Labels | None = None

    def check(self, items: int, id_limit: int | None, queries: int | None) -> None:
        """``queries`` is None if the items are the queries."""
        if id_limit is None:
            self.items.check(items, "items")
        else:
            self.items.check(id_limit, "ids", at_least=True)
        if queries is None and self.queries:
            raise SettingsError("the queries are the items, so --query-labels has no use")
        if queries is None:
            if not self.items.has_pairs():
                raise InputError(
                    f"no query shares its label with an item of {self.items.source.name}"
                )
            return
        if self.queries is None:
            raise SettingsError("new queries need their own labels: give --query-labels")
        self.queries.check(queries, "queries")
        if self.queries.is_text != self.items.is_text:
            raise InputError("of the items' and the queries' labels, one is text and one numbers")


@dataclass(frozen=True)
class Evaluation:
    """Means as fractions, over the queries that have a relevant item. The others are left out."""

    values: dict[str, float]
    queries: int
    left_out: int


def score(
    runner: Runner, results: Catalog, truth: Truth, measures: Sequence[Measure]
) -> Evaluation:
    indices, candidates = results["indices"], results.facts["candidates"]
    count, top = indices.shape
    if truth.queries:
        measures = [measure.for_new_queries() for measure in measures]
    for measure in measures:
        measure.check_depth(top, candidates)
    step = indices.chunk_rows * max(1, _TASK_ENTRIES // (indices.chunk_rows * max(top, 1)))
    parts = runner.map("evaluate", partial(_sums, results, truth, measures), spans(count, step))
    *sums, judged = np.sum(parts, axis=0).tolist()
    if not judged:
        raise InputError(f"no query shares its label with an item of {truth.items.source.name}")
    values = {measure.name: total / judged for measure, total in zip(measures, sums, strict=True)}
    return Evaluation(values, int(judged), count - int(judged))


def _sums(results: Catalog, truth: Truth, measures: Sequence[Measure], span: slice) -> Array:
    item_ids = results.tables.get("item_ids")
    if truth.queries:
        wanted = truth.queries.take(indices_of(span))
    else:
        wanted = truth.items.take(item_ids.read(span) if item_ids else indices_of(span))
    relevant = truth.items.class_sizes(wanted, item_ids) - (truth.queries is None)
    judged = relevant > 0
    hits = truth.items.take(results["indices"].read(span)[judged]) == wanted[judged, None]
    return np.array(
        [*(measure.of(hits, relevant[judged]).sum() for measure in measures), len(hits)]
    )
