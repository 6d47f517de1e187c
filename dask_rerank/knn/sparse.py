"""Sparse items, which are stored sparse and in the input's order, and searched exactly."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array, vstack
from xxhash import xxh3_128

from dask_rerank.arrays import Array, Lists, indices_of, power_of_two
from dask_rerank.errors import InputError
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.grouping import members_of
from dask_rerank.kernels.sparse import Rows, measure_sparse_pairs, scan_sparse, spread_table
from dask_rerank.knn import geometry
from dask_rerank.knn.arrangement import arrange, rearrange
from dask_rerank.knn.lists import create_lists
from dask_rerank.knn.metrics import METRICS, Encoding
from dask_rerank.knn.space import Space
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables

_BLOCK_ENTRIES = 2**18


@dataclass(frozen=True)
class SparseItems:
    """Checked and encoded, in the driver's memory."""

    matrix: Any
    encoding: Encoding

    @classmethod
    def of(cls, name: str, given: Any, metric: str) -> "SparseItems":
        matrix = csr_array(given, dtype=float, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        count, width = matrix.shape
        rows = np.repeat(np.arange(count, dtype=np.int32), np.diff(matrix.indptr))
        for row in rows[~np.isfinite(matrix.data)][:1]:
            raise InputError(f"row {row} of {name} holds NaN or infinity")
        if metric == "cosine":
            return cls(_unit_rows(matrix, rows), Encoding(metric, width, sparse=True))
        values = matrix.data[:, None]
        scale = Encoding.fit(
            metric, np.append(values[:: 1 + len(values) // 2**16], 0)[:, None]
        ).scale
        encoding = Encoding(metric, width, scale=scale, sparse=True)
        if matrix.nnz:
            matrix.data = encoding.encode(values, rows, name).ravel()
        return cls(matrix, encoding)

    @cached_property
    def fingerprint(self) -> str:
        digest = xxh3_128(repr(self.encoding).encode())
        for field in Rows.of(self.matrix):
            digest.update(field.data)
        return digest.hexdigest()

    def store(self, job: Job, items: Catalog, length: int, seed: int) -> None:
        """Store the items and their neighbours."""
        items.facts |= {
            "encoding": self.encoding.as_json(),
            "effort": {"probes": None, "recall": 1.0},
        }
        (starts, columns, values), count = Rows.of(self.matrix), self.matrix.shape[0]
        step = power_of_two(
            _BLOCK_ENTRIES * count / (1 + len(values)), 16, geometry.block_rows(count)
        )
        items.create("ends", (count,), "int64", step).write(0, starts[1:])
        for name, field in (("columns", columns), ("values", values)):
            items.create(name, field.shape, field.dtype.name, _BLOCK_ENTRIES).write(0, field)
        by_row = create_lists(Catalog(job.work / "by-row"), count, length)
        find = partial(_store_span, SparseSpace(items), by_row)
        job.map("find neighbors", find, geometry.task_spans(count, length) if by_row.length else ())
        arrange(job, items, count, by_row.positions.read, seed)
        lists = create_lists(items.child("neighbors"), count, length)
        if lists.length:
            rearrange(job, items, by_row.values.read, lists.values)
            rearrange(job, items, partial(_renamed, SparseSpace(items), by_row), lists.positions)


def _unit_rows(matrix: Any, rows: Array) -> Any:
    """As the dense encoding has them: a zero row gets a direction of its own."""
    count, width = matrix.shape
    matrix.data /= abs(matrix).max(axis=1).toarray()[rows]
    matrix.data /= np.sqrt(np.bincount(rows, np.square(matrix.data)))[rows]
    matrix.resize(count, width + 1)
    empty = np.flatnonzero(np.diff(matrix.indptr) == 0)
    own = coo_array((np.ones(len(empty)), (empty, np.full(len(empty), width))), matrix.shape)
    return csr_array(matrix + own, dtype=np.float32)


class SparseSpace(Space):
    """Its encoded queries may be sparse or dense."""

    @property
    def batch_rows(self) -> int:
        """Queries that are held sparse; new ones come dense, and in smaller batches."""
        return 4 * self.items["ends"].chunk_rows

    def encoded(self, positions: Array, *, cached: bool = True) -> Any:
        return self.take_rows(self.items["rows"].take(positions))

    def nearest(self, queries: Any, own: Array, k: int) -> Lists:
        if not k:
            return Lists.empty(len(own), 0)
        own_rows = np.where(own >= 0, self.items["rows"].take(own), -1)
        rows, distances = self.nearest_rows(queries, own_rows, k)
        return Lists(self.positions_of(rows), distances)

    def nearest_rows(self, queries: Any, own: Array, k: int) -> Lists:
        best, table = Best.empty(len(own), k), spread_table(self.encoding.stored_width)
        term, asked = METRICS[self.encoding.metric].term, Rows.of(csr_array(queries))
        for number in range(self.items["ends"].chunk_count):
            first = self.items["ends"].chunk_span(number).start
            scan_sparse(term, self._block(number), first, asked, own, table, best)
        return self.finish(best)

    def distances_to(self, queries: Any, positions: Array) -> Array:
        rows, sums = self.items["rows"].take(positions).ravel(), np.empty(positions.size, "f4")
        asked, term = Rows.of(csr_array(queries)), METRICS[self.encoding.metric].term
        step = self.items["ends"].chunk_rows
        for number, chosen in members_of(rows // step).items():
            pairs, found = (rows[chosen] % step, chosen // positions.shape[1]), sums[chosen]
            measure_sparse_pairs(term, self._block(number), asked, *pairs, found)
            sums[chosen] = found
        distances = self.encoding.distances(sums.reshape(positions.shape))
        return np.where(positions >= 0, distances, np.float32(np.inf))

    def _block(self, number: int) -> Rows:
        def read() -> Rows:
            table = self.items["ends"]
            span = table.chunk_span(number)
            starts = table.take(np.arange(span.start - 1, span.stop), cached=False)
            entries = slice(int(starts[0]), int(starts[-1]))
            fields = (self.items[name].read(entries) for name in ("columns", "values"))
            return Rows(starts - starts[0], *fields)

        return CACHE.get((self.items["ends"], "block", number), read)

    def take_rows(self, rows: Array) -> Any:
        step, parts = self.items["ends"].chunk_rows, []
        by_block = members_of(rows // step)
        for number, chosen in by_block.items():
            block = self._block(number)
            shape = len(block.starts) - 1, self.encoding.stored_width
            parts.append(csr_array(block[::-1], shape)[rows[chosen] % step])
        return vstack(parts, "csr")[np.argsort(np.concatenate(list(by_block.values())))]


def _store_span(space: SparseSpace, lists: ListTables, span: slice) -> None:
    rows = indices_of(span)
    lists.write(span.start, space.nearest_rows(space.take_rows(rows), rows, lists.length))


def _renamed(space: Space, by_row: ListTables, span: slice) -> Array:
    return space.positions_of(by_row.positions.read(span))
