"""Checking, encoding and storing sparse rows, with their neighbours."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy.sparse import coo_array, csr_array
from xxhash import xxh3_128

from dask_rerank.arrays import Array, indices_of, power_of_two
from dask_rerank.errors import InputError
from dask_rerank.kernels.sparse import Rows
from dask_rerank.knn import geometry
from dask_rerank.knn.arrangement import arrange, rearrange
from dask_rerank.knn.lists import create_lists
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.space import Space
from dask_rerank.knn.sparse import SparseSpace
from dask_rerank.runtime.runner import Job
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


def _store_span(space: SparseSpace, lists: ListTables, span: slice) -> None:
    rows = indices_of(span)
    lists.write(span.start, space.nearest_rows(space.take_rows(rows), rows, lists.length))


def _renamed(space: Space, by_row: ListTables, span: slice) -> Array:
    return space.positions_of(by_row.positions.read(span))
