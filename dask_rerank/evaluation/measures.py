"""Measures of a ranking, from which of its places hold a relevant item."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import SettingsError


def _average_precision(hits: Array, relevant: Array, _: int) -> Array:
    precisions = np.cumsum(hits, axis=1, dtype=np.int32) / np.arange(1, hits.shape[1] + 1)
    return np.asarray(np.sum(precisions, axis=1, where=hits) / relevant)


def _bullseye(hits: Array, relevant: Array, depth: int) -> Array:
    # The query counts as the first result and as a member of its class.
    return np.asarray((1 + hits[:, : depth - 1].sum(axis=1)) / (relevant + 1))


# Each takes the hits down to the depth, the number of relevant items and the depth.
_FORMULAS: dict[str, Callable[[Array, Array, int], Array]] = {
    "map": _average_precision,
    "p": lambda hits, _, depth: hits.sum(axis=1) / depth,
    "recall": lambda hits, relevant, _: hits.sum(axis=1) / relevant,
    "bullseye": _bullseye,
}


@dataclass(frozen=True)
class Measure:
    """``depth`` is None for a measure of the whole ranking."""

    name: str
    kind: str
    depth: int | None

    @classmethod
    def parse(cls, name: str) -> "Measure":
        parts = re.fullmatch(r"([a-z]+)(?:@([1-9][0-9]*))?", name.lower())
        if not parts or parts[1] not in _FORMULAS or not (parts[2] or parts[1] == "map"):
            known = ", ".join(f"{kind}@N" for kind in _FORMULAS)
            raise SettingsError(f"there is no measure {name!r}; use map, {known}")
        return cls(parts[0], parts[1], int(parts[2]) if parts[2] else None)

    def check_depth(self, top: int, candidates: int) -> None:
        needed = min((self.depth or candidates) - (self.kind == "bullseye"), candidates)
        if needed > top:
            raise SettingsError(
                f"{self.name} needs {needed} results a query, and there are {top}; "
                f"search with --top {needed}, or use {self.kind}@{top}"
            )

    def for_new_queries(self) -> "Measure":
        """A new query is in no class, so its bullseye is its recall."""
        return replace(self, kind="recall") if self.kind == "bullseye" else self

    def of(self, hits: Array, relevant: Array) -> Array:
        """Each query's value."""
        return _FORMULAS[self.kind](hits[:, : self.depth], relevant, self.depth or 0)


def default_measures(top: int, candidates: int) -> list[Measure]:
    depths = sorted({min(depth, max(top, 1)) for depth in (1, 10, 100)})
    names = ["map" if top >= candidates else f"map@{top}", *(f"p@{depth}" for depth in depths)]
    return [Measure.parse(name) for name in names]
