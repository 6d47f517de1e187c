"""Sparse items, which are stored sparse and in the input's order, and searched exactly."""

from typing import Any

import numpy as np
from scipy.sparse import csr_array, vstack

from dask_rerank.arrays import Array, Lists
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.grouping import members_of
from dask_rerank.kernels.sparse import Rows, measure_sparse_pairs, scan_sparse, spread_table
from dask_rerank.knn.metrics import METRICS
from dask_rerank.knn.space import Space
from dask_rerank.storage.cache import CACHE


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
