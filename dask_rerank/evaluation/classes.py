"""Ground truth from class labels, alone or with cameras."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation.labels import Labels
from dask_rerank.evaluation.lookup import places_among
from dask_rerank.evaluation.truth import GRADES, JUNK, RELEVANT, Scope
from dask_rerank.storage.cache import CACHE


@dataclass(frozen=True)
class Labelling:
    """The items' labels and, if the queries are new, theirs. ``what`` names the two options."""

    items: Labels
    queries: Labels | None = None
    what: str = "labels"

    def check(self, scope: Scope, *, minus_one: bool = False) -> None:
        updated = scope.id_limit is not None
        self.items.check_shape(scope.id_count, "ids" if updated else "items", at_least=updated)
        if not updated:  # unused ids may have any label
            self.items.check_given(minus_one=minus_one)
        if self.queries is None:
            if scope.is_new:
                raise SettingsError(
                    f"new queries need their own {self.what}: give --query-{self.what}"
                )
            return
        if not scope.is_new:
            raise SettingsError(f"the queries are the items, so --query-{self.what} has no use")
        self.queries.check_shape(scope.queries, "queries")
        self.queries.check_given(minus_one=minus_one)
        if self.queries.is_text != self.items.is_text:
            raise InputError(
                f"of the items' and the queries' {self.what}, one is text and one numbers"
            )

    def of_queries(self, queries: Array) -> Array:
        """The items' code for each query's label, or -1 if no item has it."""
        return (self.queries or self.items).codes_in(self.items, queries)


@dataclass(frozen=True)
class ClassTruth:
    """An item is relevant to a query if their labels are equal."""

    scope: Scope
    labels: Labelling
    width: ClassVar[int] = len(GRADES)

    def check(self) -> None:
        self.labels.check(self.scope)

    def counts(self, queries: Array) -> Array:
        counts = np.zeros((len(queries), len(GRADES)), np.int64)
        alike = self._items_with("class", self.labels.items.codes, self.labels.of_queries(queries))
        counts[:, RELEVANT] = alike - (not self.scope.is_new)
        return counts

    def grades(self, queries: Array, ids: Array) -> Array:
        alike = self.labels.items.codes(ids) == self.labels.of_queries(queries)[:, None]
        return np.asarray(alike.view(np.int8))

    def why_none(self) -> str:
        return f"no query shares its label with an item of {self.labels.items.source.name}"

    def _items_with(self, name: str, key_of: Callable[[Array], Array], wanted: Array) -> Array:
        """How many items have each wanted key."""

        def tally() -> tuple[Array, Array]:
            parts = [np.unique(key_of(ids), return_counts=True) for ids in self.scope.all_ids()]
            keys, sizes = (np.concatenate(field) for field in zip(*parts, strict=True))
            distinct, numbers = np.unique(keys, return_inverse=True)
            return distinct, np.bincount(numbers, sizes).astype(np.int32)

        keys, sizes = CACHE.get((self.labels.items.token, self.scope.item_ids, name), tally)
        places = places_among(keys, wanted)
        return np.where(places >= 0, sizes[places], 0)


@dataclass(frozen=True)
class CameraTruth(ClassTruth):
    """Re-identification: items with the query's label and camera, or with label -1, are junk."""

    cameras: Labelling

    def check(self) -> None:
        self.labels.check(self.scope, minus_one=True)
        self.cameras.check(self.scope, minus_one=True)

    def counts(self, queries: Array) -> Array:
        counts, is_item = super().counts(queries), not self.scope.is_new
        person, camera = self.labels.of_queries(queries), self.cameras.of_queries(queries)
        views = np.where((person < 0) | (camera < 0), -1, self._view(person, camera))
        same_view = self._items_with("view", self._view_of_items, views) - is_item
        unknown = self._items_with("class", self.labels.items.codes, self._unknown)
        is_known = person != self._unknown
        counts[:, RELEVANT] = (counts[:, RELEVANT] - same_view) * is_known
        counts[:, JUNK] = np.where(is_known, same_view, -is_item) + unknown
        return counts

    def grades(self, queries: Array, ids: Array) -> Array:
        grades = super().grades(queries, ids)
        rows, columns = np.nonzero(grades)
        camera = self.cameras.items.codes(ids[rows, columns])
        same_view = camera == self.cameras.of_queries(queries)[rows]
        grades[rows[same_view], columns[same_view]] = JUNK
        grades[self.labels.items.codes(ids) == self._unknown] = JUNK
        return grades

    def why_none(self) -> str:
        return f"{super().why_none()} from another camera"

    @property
    def _unknown(self) -> Array:
        """The code of label -1, or -1."""
        items = self.labels.items
        return places_among(items.classes, np.array(["-1" if items.is_text else -1]))

    def _view(self, person: Array, camera: Array) -> Array:
        return np.asarray(person.astype(np.int64) * len(self.cameras.items.classes) + camera)

    def _view_of_items(self, ids: Array) -> Array:
        return self._view(self.labels.items.codes(ids), self.cameras.items.codes(ids))
