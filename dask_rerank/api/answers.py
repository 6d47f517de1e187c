"""What the functions that return arrays give back."""

from dataclasses import replace
from typing import NamedTuple

from dask_rerank.arrays import Array
from dask_rerank.evaluation.truth import Scope
from dask_rerank.pipeline import jobs
from dask_rerank.pipeline.roster import Roster
from dask_rerank.storage.catalog import Catalog


class _Pair(NamedTuple):
    scores: Array
    indices: Array


class _Named:
    """Gives the user's ids beside ``indices``. Where there are none, they are row numbers."""

    indices: Array
    _rosters = Roster(), Roster()  # of the items and of the queries

    @property
    def ids(self) -> Array:
        """The id of each entry of ``indices``."""
        return self._rosters[0].names_of(self.indices)

    @property
    def query_ids(self) -> Array:
        """The id of each row's query."""
        return self._rosters[1].listed(len(self.indices))

    def _name(self, items: Roster, queries: Roster | None) -> None:
        # Without their sources, so that results do not keep the features alive.
        both = items, queries or items
        self._rosters = replace(both[0], source=None), replace(both[1], source=None)


class Results(_Pair, _Named):
    """The pair ``(scores, indices)``: each queries x top, best first.

    It also has ``ids`` and ``query_ids``.
    """

    # What was ranked, so that `evaluate` knows new queries, and does not count removed items.
    _scope: Scope | None = None

    def _of(self, scope: Scope, items: Roster, search: jobs.Search) -> "Results":
        chosen = search.selected.chosen
        self._scope = replace(scope, chosen=chosen)
        if chosen is not None:
            self._name(items, Roster(chosen if items.ids is None else items.ids[chosen]))
        else:
            self._name(items, search.roster if search.queries else None)
        return self


class _NeighborPair(NamedTuple):
    distances: Array
    indices: Array


class Neighbors(_NeighborPair, _Named):
    """The pair ``(distances, indices)``: each items x k, nearest first. It also has ``ids``."""


def read_arrays(results: Catalog | None, values: str = "scores") -> tuple[Array, Array]:
    assert results is not None
    return results[values].read(), results["indices"].read()
