"""Ground truth from lists of ids: for each query, those of each grade."""

import uuid
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.errors import InputError
from dask_rerank.evaluation.lookup import first_true, places_among
from dask_rerank.evaluation.truth import GRADES, IRRELEVANT, JUNK, Scope
from dask_rerank.formats.id_lists import PADDING
from dask_rerank.formats.sources import Source
from dask_rerank.storage.cache import CACHE

_CHECKED_ENTRIES = 2**20


@dataclass(frozen=True)
class ListTruth:
    """``lists`` holds, for each grade, a padded row of ids for each query."""

    scope: Scope
    lists: dict[int, Source]
    token: str = field(default_factory=lambda: uuid.uuid4().hex)

    @property
    def width(self) -> int:
        return sum(source.shape[1] for source in self.lists.values())

    def check(self) -> None:
        scope = self.scope
        count = scope.queries if scope.is_new else scope.id_count
        for source in self.lists.values():
            if len(source) < count or (len(source) > count and not self._is_by_updated_id):
                raise InputError(
                    f"{source.name} has {len(source)} lists, but there are {count} queries"
                )
        for span in spans(count, max(1, _CHECKED_ENTRIES // self.width)):
            self._check_rows(indices_of(span))

    def counts(self, queries: Array) -> Array:
        rows, _, grades = self._entries(queries)
        counts = np.bincount(rows * len(GRADES) + grades, minlength=len(queries) * len(GRADES))
        return counts.reshape(-1, len(GRADES))

    def grades(self, queries: Array, ids: Array) -> Array:
        rows, listed, grades = self._entries(queries)
        # Ids take 64 bits, so they are numbered before they are joined with a row into one key.
        distinct, numbers = np.unique(listed, return_inverse=True)
        keys = rows * len(distinct) + numbers
        order, found = np.argsort(keys), places_among(distinct, ids)
        candidates = np.nonzero(found >= 0)
        places = places_among(keys[order], candidates[0] * len(distinct) + found[candidates])
        graded = np.zeros(ids.shape, np.int8)
        graded[candidates] = np.where(places >= 0, grades[order][places], IRRELEVANT)
        return graded

    def why_none(self) -> str:
        names = " or ".join(source.name for grade, source in self.lists.items() if grade != JUNK)
        return f"no query has a relevant item in {names}"

    @property
    def _is_by_updated_id(self) -> bool:
        return self.scope.id_limit is not None and not self.scope.is_new

    def _entries(self, queries: Array) -> tuple[Array, Array, Array]:
        """The row, id and grade of each listed item that could be a result."""
        table, column_grades = self._table(queries)
        rows, columns = np.nonzero(table != PADDING)
        ids = table[rows, columns]
        kept = np.ones(len(ids), bool) if self.scope.is_new else ids != queries[rows]
        if self.scope.item_ids:  # an update may have removed some
            present = np.zeros_like(kept)
            for piece in self.scope.all_ids():
                present |= places_among(piece, ids) >= 0
            kept &= present
        return rows[kept], ids[kept], column_grades[columns[kept]]

    def _table(self, queries: Array) -> tuple[Array, Array]:
        """The queries' lists side by side, and each column's grade."""
        parts = [self._rows(grade, queries) for grade in self.lists]
        return np.hstack(parts), np.repeat(list(self.lists), [part.shape[1] for part in parts])

    def _rows(self, grade: int, queries: Array) -> Array:
        source = self.lists[grade]
        found, step = np.empty((len(queries), source.shape[1]), np.int64), source.piece_rows
        for first in np.unique(queries - queries % step).tolist():
            span = slice(first, min(first + step, len(source)))
            inside = (queries >= span.start) & (queries < span.stop)
            piece = CACHE.get((self.token, grade, first), partial(source.read, span))
            found[inside] = piece[queries[inside] - first]
        return found

    def _check_rows(self, queries: Array) -> None:
        table, grades = self._table(queries)
        for row, column in first_true((table < PADDING) | (table >= self.scope.id_count)):
            raise InputError(
                f"row {queries[row]} of {self.lists[grades[column]].name} names id "
                f"{table[row, column]}, but ids run from 0 to {self.scope.id_count - 1}"
            )
        ordered = np.sort(table, axis=1)
        repeats = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != PADDING)
        for row, column in first_true(repeats):
            repeated = ordered[row, column]
            holders = np.unique(grades[table[row] == repeated])
            names = " and ".join(self.lists[grade].name for grade in holders)
            raise InputError(
                f"row {queries[row]} of {names} names id {repeated} twice; "
                f"list each id once, and pad short rows with {PADDING}"
            )
