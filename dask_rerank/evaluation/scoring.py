"""Ground truth and measures together, applied to one batch of rankings at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation.hits import Hits
from dask_rerank.evaluation.measures import Measure
from dask_rerank.evaluation.truth import JUNK, Scope, Truth

BATCH_ENTRIES = 2**17  # small enough for the processor's cache
ENTRY_BYTES = 96  # of a batch, temporaries included

PerQuery = dict[str, Array]  # for each measure; NaN where it leaves a query out


@dataclass(frozen=True)
class Scorer:
    """``depths`` holds how many results each measure may need, junk included."""

    scope: Scope
    truth: Truth
    depths: dict[Measure, int]

    @classmethod
    def of(cls, scope: Scope, truth: Truth, measures: Sequence[Measure]) -> "Scorer":
        """Refuses a measure that would leave out every query."""
        depths, most = dict.fromkeys(measures, 0), dict.fromkeys(measures, 0)
        for counts in _all_counts(scope, truth):
            for measure in measures:
                relevant = measure.relevant(counts)
                needed = measure.limits(relevant, new_queries=scope.is_new) + measure.junk(counts)
                deepest = int(needed.max(initial=depths[measure], where=measure.averages(relevant)))
                depths[measure] = min(deepest, scope.candidates)
                most[measure] = int(relevant.max(initial=most[measure]))
        for measure in measures:
            if most[measure] < measure.formula.fewest:
                raise InputError(_why_empty(measure, truth, most))
        return cls(scope, truth, depths)

    @property
    def names(self) -> list[str]:
        return [measure.name for measure in self.depths]

    def by_depth(self, top: int) -> dict[int, "Scorer"]:
        """The measures that ``top`` results serve, and the others with the depth that they need."""
        deepest, groups = max(self.depths.values()), dict[int, dict[Measure, int]]()
        for measure, depth in self.depths.items():
            groups.setdefault(top if depth <= top else deepest, {})[measure] = depth
        return {depth: replace(self, depths=group) for depth, group in groups.items()}

    def batch_rows(self, depth: int) -> int:
        return max(1, BATCH_ENTRIES // (depth + self.truth.width))

    def values(self, rows: Array, ids: Array) -> Array:
        """Measures x queries, for these rows of the results."""
        ids = ids[:, : max(self.depths.values())]
        parts = spans(len(rows), self.batch_rows(ids.shape[1]))
        return np.hstack([self._batch_values(rows[part], ids[part]) for part in parts])

    def gather(self, parts: Iterable[Mapping[str, Array]]) -> PerQuery:
        """Put tasks' ``values`` in the order of their ``rows``."""
        values = np.full((len(self.depths), self.scope.queries), np.nan)
        for part in parts:
            values[:, part["rows"]] = part["values"]
        return dict(zip(self.names, values, strict=True))

    def _batch_values(self, rows: Array, ids: Array) -> Array:
        queries, is_new = self.scope.query_ids(rows), self.scope.is_new
        counts, grades = self.truth.counts(queries), self.truth.grades(queries, ids)
        values, hits = [], dict[tuple[int, ...], Hits]()
        for measure in self.depths:
            positives = measure.positives
            if positives not in hits:
                hits[positives] = Hits.of(grades, positives, measure.relevant(counts))
            if not measure.is_settled(hits[positives], new_queries=is_new):
                raise self._too_shallow(measure, ids.shape[1])
            values.append(measure.of(hits[positives], new_queries=is_new))
        return np.array(values)

    def _too_shallow(self, measure: Measure, top: int) -> SettingsError:
        needed = self.depths[measure]
        can_cut = measure.formula.cutoff != "never" and not most_junk(self.scope, self.truth)
        other = f", or use {measure.kind}@{top}" if can_cut and top else ""
        return SettingsError(
            f"{measure.name} needs {needed} results a query, and there are {top}; "
            f"search with --top {needed}{other}, or give the ground truth to `run` or `search`"
        )


def most_junk(scope: Scope, truth: Truth) -> int:
    return max(int(counts[:, JUNK].max()) for counts in _all_counts(scope, truth))


def _all_counts(scope: Scope, truth: Truth) -> Iterator[Array]:
    for span in spans(scope.queries, max(1, BATCH_ENTRIES // truth.width)):
        yield truth.counts(scope.query_ids(indices_of(span)))


def _why_empty(measure: Measure, truth: Truth, most: dict[Measure, int]) -> str:
    if most[measure]:
        return (
            f"{measure.name} leaves out every query, since Princeton's rules average no class of "
            "2 or fewer; use p@1 or map, without --protocol"
        )
    if any(most.values()):
        return f"no query has a relevant item under {measure.name}; name the others with --measure"
    return truth.why_none()
