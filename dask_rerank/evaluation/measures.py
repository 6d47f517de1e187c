"""Measures by name, under a protocol's rules."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import SettingsError
from dask_rerank.evaluation.formulas import (
    FORMULAS,
    PRINCETON_FEWEST,
    Formula,
    trapezoid_precision,
)
from dask_rerank.evaluation.hits import Hits
from dask_rerank.evaluation.truth import HARD, RELEVANT
from dask_rerank.settings import MAX_ITEMS

ProtocolName = Literal["princeton", "oxford", "revisited", "reid"]

_REPORTED: dict[str | None, tuple[str, ...]] = {
    "princeton": ("nn", "first-tier", "second-tier", "e-measure", "dcg"),
    "oxford": ("map",),
    "revisited": ("map",),
    "reid": ("map", "cmc@1", "cmc@5", "cmc@10"),
}
_POSITIVES = {"easy": (RELEVANT,), "medium": (RELEVANT, HARD), "hard": (HARD,)}
_NAME = re.compile(rf"([a-z-]+?)(?:@([1-9][0-9]*))?(?:-({'|'.join(_POSITIVES)}))?")


@dataclass(frozen=True)
class Measure:
    """``cutoff`` is N of ``kind@N``. Items with a grade outside ``positives`` are junk."""

    name: str
    kind: str
    cutoff: int | None
    positives: tuple[int, ...]
    protocol: ProtocolName | None

    @property
    def formula(self) -> Formula:
        formula = FORMULAS[self.kind]
        if self.protocol == "princeton":
            return replace(formula, fewest=PRINCETON_FEWEST)
        if self.protocol in ("oxford", "revisited") and self.kind == "map":
            return replace(formula, value=trapezoid_precision)
        return formula

    def relevant(self, counts: Array) -> Array:
        return np.asarray(counts[:, self.positives].sum(axis=1))

    def junk(self, counts: Array) -> Array:
        return np.asarray(counts.sum(axis=1) - self.relevant(counts))

    def averages(self, relevant: Array) -> Array:
        """Which queries count. The others are left out."""
        return relevant >= self.formula.fewest

    def limits(self, relevant: Array, *, new_queries: bool) -> Array:
        """How many results it reads for each query, junk apart."""
        formula = self.formula
        limit = self.cutoff or (formula.limit(relevant) if formula.limit else MAX_ITEMS)
        return np.broadcast_to(limit - (formula.counts_query and not new_queries), relevant.shape)

    def is_settled(self, hits: Hits, *, new_queries: bool) -> bool:
        """Whether no deeper results could change any value."""
        wanted = 1 if self.formula.first_hit_only else hits.relevant
        is_cut = hits.listed < self.limits(hits.relevant, new_queries=new_queries)
        return not np.any(is_cut & (hits.found < wanted) & self.averages(hits.relevant))

    def of(self, hits: Hits, *, new_queries: bool) -> Array:
        """Each query's value, or NaN if it is left out."""
        formula, limits = self.formula, self.limits(hits.relevant, new_queries=new_queries)
        read = hits.within(limits)
        if formula.counts_query and not new_queries:
            read = replace(read, found=read.found + 1, relevant=read.relevant + 1)
        with np.errstate(divide="ignore", invalid="ignore"):  # of queries that are left out
            return np.where(self.averages(hits.relevant), formula.value(read, limits), np.nan)


def parse_measures(names: Sequence[str], protocol: ProtocolName | None = None) -> list[Measure]:
    """No names means those that the protocol reports, if there is one."""
    parsed = (m for name in names or _REPORTED.get(protocol, ()) for m in _parse(name, protocol))
    return list(dict.fromkeys(parsed))


def default_measures(top: int, candidates: int) -> list[Measure]:
    top = max(top, 1)
    depths = sorted({min(depth, top) for depth in (1, 10, 100)})
    whole = "map" if top >= candidates else f"map@{top}"
    return parse_measures([whole, *(f"p@{depth}" for depth in depths)])


def _parse(name: str, protocol: ProtocolName | None) -> list[Measure]:
    parts = _NAME.fullmatch(str(name).lower())
    formula = FORMULAS.get(parts[1]) if parts else None
    if not parts or not formula or formula.cutoff == ("never" if parts[2] else "required"):
        forms = {"required": "@N", "optional": "[@N]", "never": ""}
        known = ", ".join(kind + forms[formula.cutoff] for kind, formula in FORMULAS.items())
        raise SettingsError(f"there is no measure {name!r}; use {known}")
    kind, cutoff, level = parts[1], int(parts[2]) if parts[2] else None, parts[3]
    if cutoff and cutoff > MAX_ITEMS:
        raise SettingsError(f"{name} looks past the limit of {MAX_ITEMS:,} items")
    if protocol != "revisited":
        if level:
            raise SettingsError(f"{name} needs --protocol revisited")
        return [Measure(parts[0], kind, cutoff, (RELEVANT,), protocol)]
    stem = parts[0].removesuffix(f"-{level}")
    return [
        Measure(f"{stem}-{each}", kind, cutoff, _POSITIVES[each], protocol)
        for each in ([level] if level else _POSITIVES)
    ]
