"""Measuring queries against the rows of one table, a cached chunk at a time."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.candidates import Candidates
from dask_rerank.kernels.distances import Panels
from dask_rerank.kernels.scan import Searchable, Visits, scan
from dask_rerank.knn.axes import Axes
from dask_rerank.knn.metrics import METRICS
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.table import Table


@dataclass(frozen=True)
class Scanner:
    table: Table
    metric: str = "l2"
    ties: Table | None = None
    axes: Axes | None = None

    def scan_all(self, queries: Array, own: Array, best: Best, chunks: Iterable[int]) -> None:
        visits, outlines = Visits.everything(len(queries)), self._outlines(queries)
        for number in chunks:
            scan(self.searchable(number), queries, own, visits, best, outlines)

    def scan_ranges(self, queries: Array, own: Array, best: Best, visits: Visits) -> None:
        outlines = self._outlines(queries)
        for number, part in self._by_chunk(visits):
            scan(self.searchable(number), queries, own, part, best, outlines)

    def list_ranges(self, queries: Array, found: Candidates, visits: Visits) -> None:
        for number, part in self._by_chunk(visits):
            panels = CACHE.get((self, "transposed", number), partial(self._transposed, number))
            found.add(panels, number * self.table.chunk_rows, queries, part)

    def searchable(self, number: int) -> Searchable:
        def pack() -> Searchable:
            span = self.table.chunk_span(number)
            ties = self.ties.read(span) if self.ties else None
            metric = METRICS[self.metric]
            items = metric.lift(self.table.read(span))
            outlines = self.axes.project(items) if self.axes else None
            return Searchable.pack(metric.term, items, span.start, ties, outlines)

        return CACHE.get((self, number), pack)

    def _transposed(self, number: int) -> Panels:
        items = self.table.read(self.table.chunk_span(number))
        return Panels.transposed(METRICS[self.metric].term, items)

    def _by_chunk(self, visits: Visits) -> Iterator[tuple[int, Visits]]:
        """The chunks that these ascending ranges touch, each with its visits."""
        ranges, starts, visitors = visits
        begins, stops = ranges.T.astype(np.int64, order="C")
        lows, highs = ((ranges[stops > begins] - [0, 1]) // self.table.chunk_rows).T
        edges = np.bincount(lows, minlength=highs.max(initial=0) + 2)
        edges[1:] -= np.bincount(highs, minlength=len(edges) - 1)
        for number in CACHE.held_first(self, np.flatnonzero(np.cumsum(edges)).tolist()):
            span = self.table.chunk_span(number)
            first, last = stops.searchsorted(span.start, "right"), begins.searchsorted(span.stop)
            yield number, Visits(ranges[first:last], starts[first : last + 1], visitors)

    def _outlines(self, queries: Array) -> Array | None:
        return self.axes.project(queries).values if self.axes else None
