"""Rankings that already exist, read by rows: lists of ids, or a matrix that is sorted."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.errors import InputError
from dask_rerank.evaluation.lookup import first_true
from dask_rerank.evaluation.scoring import PerQuery, Scorer
from dask_rerank.evaluation.truth import Scope
from dask_rerank.formats.sources import Source
from dask_rerank.runtime.runner import Runner
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.names import ITEM_NAMES, QUERY_NAMES


@dataclass(frozen=True)
class Rankings:
    """Lists of ids that this package made."""

    source: Source
    scope: Scope

    @classmethod
    def stored(cls, results: Catalog) -> "Rankings":
        table, facts = results["indices"], results.facts
        chunks = table.chunk_rows, max(1, table.shape[1])
        name, dtype = str(results.folder), np.dtype(table.dtype)
        queries = len(table) if facts["new_queries"] else None
        ids, *names = map(results.tables.get, ("item_ids", ITEM_NAMES, QUERY_NAMES))
        chosen = results["chosen"].read() if "chosen" in results.tables else None
        scope = Scope(
            facts["items"], queries, ids, facts.get("id_limit"), names[0], names[1], chosen
        )
        kind = ForeignLists if facts.get("restricted") else cls  # whose lists may be short
        return kind(Source(name, table, table.shape, dtype, chunks, results.folder), scope)

    @property
    def depth(self) -> int:
        return self.source.shape[1]

    def ids(self, rows: Array, values: Array) -> Array:
        """The rankings that these rows of the source stand for."""
        return values

    def score(self, runner: Runner, scorer: Scorer) -> PerQuery:
        return scorer.gather(
            runner.map("evaluate", partial(self._score_piece, scorer), self.source.pieces())
        )

    def _score_piece(self, scorer: Scorer, piece: slice) -> dict[str, Array]:
        rows, values = indices_of(piece), self.source.read(piece)
        batches = (
            scorer.values(rows[part], self.ids(rows[part], values[part]))
            for part in spans(len(rows), scorer.batch_rows(self.depth))
        )
        return {"rows": rows, "values": np.hstack(list(batches))}


class ForeignLists(Rankings):
    """Lists of ids from anywhere, in which a repeat or the query itself would inflate a measure."""

    def ids(self, rows: Array, values: Array) -> Array:
        for row, fault in self._faults(rows, values):
            raise InputError(f"row {rows[row]} of {self.source.name} {fault}")
        return values.astype(np.int64, copy=False)

    def _faults(self, rows: Array, ids: Array) -> Iterator[tuple[int, str]]:
        scope, ordered = self.scope, np.sort(ids, axis=1)
        hint = "; if it is a matrix of distances, give --metric precomputed"
        hint *= self.depth >= scope.items
        for row, column in first_true((ids < 0) | (ids >= scope.id_count)):
            yield row, f"names id {ids[row, column]}, but there are {scope.items} items{hint}"
        for row, _ in first_true(ordered[:, 1:] == ordered[:, :-1]):
            yield row, f"repeats an id{hint}"
        for row, _ in () if scope.is_new else first_true(ids == scope.query_ids(rows)[:, None]):
            yield row, f"lists its own query; remove that, or give --query-labels{hint}"


@dataclass(frozen=True)
class Matrix(Rankings):
    """Queries x items, of distances or similarities. Ties go to the lower id."""

    similarity: bool

    @property
    def depth(self) -> int:
        return self.scope.candidates

    def ids(self, rows: Array, values: Array) -> Array:
        # NumPy vectorises only its unstable sorts, so each id goes into the low half of its key.
        levels, columns = _levels(values)
        keys = (-levels if self.similarity else levels) << 32 | columns
        ids: Array = np.sort(keys, axis=1) & 0xFFFFFFFF
        return ids if self.scope.is_new else ids[ids != rows[:, None]].reshape(len(rows), -1)


def _levels(values: Array) -> tuple[Array, Array]:
    """Whole numbers of 32 bits that order each row as its values do, and their columns."""
    if values.dtype == np.float32:
        bits = values.view(np.int32).astype(np.int64)  # a sign, and a size that sorts as it should
        return np.where(bits < 0, -(bits & 0x7FFFFFFF), bits), np.arange(values.shape[1])
    order = np.argsort(values, axis=1)
    ordered, levels = np.take_along_axis(values, order, axis=1), np.zeros(order.shape, np.int64)
    np.cumsum(ordered[:, 1:] != ordered[:, :-1], axis=1, out=levels[:, 1:])
    return levels, order
