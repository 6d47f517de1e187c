"""Searching the stored items: exactly, or in the cells nearest to each query."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, Lists, spans
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.distances import measure_pairs
from dask_rerank.kernels.grouping import group_by
from dask_rerank.kernels.scan import Searchable, Visits, scan
from dask_rerank.knn.axes import Axes
from dask_rerank.knn.layout import LEVELS
from dask_rerank.knn.metrics import METRICS, Encoding
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables, lists_of
from dask_rerank.storage.table import Table

_BATCH_BYTES = 16 * 2**20
# Each smaller batch would read the same chunks again.
_BATCH_ENTRIES, BATCH_PROBES = 3 * 2**19, 2**24
_ROUTED_PROBES = 2**19
_DEPTH_EXPONENT = 0.75  # probes grow more slowly than this with the depth of a list
_FIRST_PROBES = 2
_ANCHOR_GROUPS = 16


class Beam(NamedTuple):
    """How many groups of cells a search looks in.

    Anchored, they are those around the group of the query's nearest cell. Where there are
    many clusters, that keeps out other clusters' cells that are near by chance.
    """

    groups: int = 8
    anchored: bool = False

    def widened(self, factor: float) -> "Beam":
        return self._replace(groups=math.ceil(self.groups * max(factor, 1)))


@dataclass(frozen=True)
class Scanner:
    """Measures queries against the rows of one table, a cached chunk at a time."""

    table: Table
    metric: str = "l2"
    ties: Table | None = None
    axes: Axes | None = None

    def scan_all(self, queries: Array, own: Array, best: Best, chunks: Iterable[int]) -> None:
        visits, outlines = Visits.everything(len(queries)), self._outlines(queries)
        for number in chunks:
            scan(self.searchable(number), queries, own, visits, best, outlines)

    def scan_ranges(self, queries: Array, own: Array, best: Best, visits: Visits) -> None:
        """``visits`` must be in ascending order."""
        (ranges, starts, visitors), outlines = visits, self._outlines(queries)
        begins, stops = ranges.T.astype(np.int64, order="C")
        filled = stops > begins
        lows, highs = ((ranges[filled] - [0, 1]) // self.table.chunk_rows).T
        edges = np.bincount(lows, minlength=highs.max(initial=0) + 2)
        edges[1:] -= np.bincount(highs, minlength=len(edges) - 1)
        for number in CACHE.held_first(self, np.flatnonzero(np.cumsum(edges)).tolist()):
            span = self.table.chunk_span(number)
            first, last = stops.searchsorted(span.start, "right"), begins.searchsorted(span.stop)
            part = Visits(ranges[first:last], starts[first : last + 1], visitors)
            scan(self.searchable(number), queries, own, part, best, outlines)

    def searchable(self, number: int) -> Searchable:
        def pack() -> Searchable:
            span = self.table.chunk_span(number)
            ties = self.ties.read(span) if self.ties else None
            metric = METRICS[self.metric]
            items = metric.lift(self.table.read(span))
            outlines = self.axes.project(items) if self.axes else None
            return Searchable.pack(metric.term, items, span.start, ties, outlines)

        return CACHE.get((self, number), pack)

    def _outlines(self, queries: Array) -> Array | None:
        return self.axes.project(queries).values if self.axes else None


@dataclass(frozen=True)
class Space:
    """The items of an index. Queries are encoded rows; ``own`` is a position to skip, or -1."""

    items: Catalog

    def __len__(self) -> int:
        return len(self.items["rows"])

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(**self.items.facts["encoding"])

    @property
    def is_matrix(self) -> bool:
        return self.encoding.metric == "precomputed"

    @property
    def has_cells(self) -> bool:
        return "cells" in self.items.children

    @property
    def longest_list(self) -> int:
        """How many neighbours an item can be known to have."""
        return len(self) - 1

    @property
    def neighbors(self) -> ListTables:
        return lists_of(self.items.children["neighbors"])

    @property
    def scanner(self) -> Scanner:
        axes = Axes(self.items["axes"]) if "axes" in self.items.tables else None
        return Scanner(self.items["features"], self.encoding.metric, self.items["rows"], axes)

    @property
    def cell_count(self) -> int:
        return len(self.items.children["cells"]["ranges"])

    @property
    def batch_rows(self) -> int:
        """How many queries to hold at once."""
        return max(1, _BATCH_BYTES // (4 * self.encoding.stored_width))

    def sample(self, seed: int, size: int = 4096) -> Array:
        """Random positions, ascending; all of them in a small index."""
        chosen = np.random.default_rng(seed).choice(len(self), min(len(self), size), replace=False)
        return np.sort(chosen).astype(np.int32)

    def lift(self, queries: Array) -> Array:
        return METRICS[self.encoding.metric].lift(queries)

    def ids(self, positions: Array) -> Array:
        """Items' ids, which are their rows until an update says otherwise."""
        return self.items.tables.get("ids", self.items["rows"]).take(positions)

    def positions_of(self, rows: Array) -> Array:
        """Only items without cells store the way back from rows. -1 stays -1."""
        return np.where(rows >= 0, self.items["places"].take(rows), -1)

    def encoded(self, positions: Array, *, cached: bool = True) -> Array:
        """Items as queries."""
        return self.items["features"].take(positions, cached=cached)

    def distances_to(self, queries: Array, positions: Array) -> Array:
        """From each encoded query to the items of its own list; infinity for position -1."""
        if self.is_matrix:
            sums = np.take_along_axis(queries, positions, axis=1)
        else:
            sums, lifted = np.zeros(positions.shape, np.float32), self.lift(queries)
            features, term = self.items["features"], METRICS[self.encoding.metric].term
            chunks, starts, entries = group_by(positions.ravel() // features.chunk_rows)
            by_chunk = dict(zip(chunks.tolist(), np.split(entries, starts[1:-1]), strict=False))
            for number in CACHE.held_first(features, by_chunk):
                listed = by_chunk[number]
                rows = (positions.take(listed) - number * features.chunk_rows).astype(np.int32)
                items, askers = self.lift(features.chunk(number)), listed // positions.shape[1]
                sums.put(listed, measure_pairs(term, items, lifted, rows, askers))
        return np.where(positions >= 0, self.encoding.distances(sums), np.float32(np.inf))

    def nearest_to_items(self, positions: Array, k: int) -> Lists:
        found = Lists.empty(len(positions), k)
        for part in spans(len(positions), self.batch_rows):
            own = positions[part]
            queries = self.encoded(own, cached=False)  # the cache holds them packed for a scan
            found.assign(part, self.nearest(queries, own, k))
        return found

    def nearest(self, queries: Array, own: Array, k: int) -> Lists:
        """Each query's ``k`` nearest items with their distances. That many must exist."""
        return self._nearest(queries, own, k, self.probes_for(k)) if k else Lists.empty(len(own), 0)

    def probes_for(self, k: int) -> int | None:
        """How many cells to search for this many neighbours; None for all of them."""
        probes: int | None = self.items.facts["effort"]["probes"]
        depth: float = max(1, k / max(1, self.neighbors.with_spares().length))
        return probes and math.ceil(probes * math.pow(depth, _DEPTH_EXPONENT))

    def finish(self, best: Best) -> Lists:
        positions, sums = best.sorted()
        return Lists(positions, self.encoding.distances(sums))

    def route(self, queries: Array, probes: int, beam: Beam | None = None) -> Array:
        """Each query's nearest cells, nearest first, among those of the groups in its beam."""
        cells, *upper = (self.items.children[n] for n in LEVELS if n in self.items.children)
        if not upper:
            return _descend([cells], queries, probes)
        if beam is None:
            effort = self.items.facts["effort"]
            beam = Beam(**effort.get("beam", {})).widened(probes / (effort["probes"] or 8))
        if beam.anchored:
            nearest = self.route(queries, 1, Beam(_ANCHOR_GROUPS))
            own, numbers = np.unique(parents_of(upper[0], nearest), return_inverse=True)
            groups = _descend(upper, upper[0]["centres"].take(own), beam.groups)[numbers.ravel()]
        else:
            groups = _descend(upper, queries, beam.groups)
        return _descend([cells], queries, probes, _visits(upper[0], groups))

    def cell_visits(self, cells: Array, columns: slice = slice(None)) -> Visits:
        return _visits(self.items.children["cells"], cells, columns)

    def _nearest(self, queries: Array, own: Array, k: int, probes: int | None) -> Lists:
        if probes is not None and probes >= self.cell_count:
            probes = None
        found = Lists.empty(len(queries), k)
        step = min(_BATCH_ENTRIES // k, BATCH_PROBES // (probes or 1))
        for part in spans(len(queries), max(1, step)):
            best = Best.empty(part.stop - part.start, k)
            self._search(queries[part], own[part], best, probes)
            found.assign(part, self.finish(best))
        short = np.flatnonzero(found.positions[:, -1] < 0)
        if len(short) and probes is not None:  # their cells held too few items
            found.assign(short, self._nearest(queries[short], own[short], k, 2 * probes))
        return found

    def _search(self, queries: Array, own: Array, best: Best, probes: int | None) -> None:
        if self.is_matrix:
            for part in spans(len(queries), max(1, 2**18 // len(self))):
                columns = np.arange(len(self), dtype=np.int32)
                columns = np.where(columns == own[part, None], np.int32(-1), columns)
                best.select(part).offer_lists(Lists(columns, queries[part]), columns)
            return
        # Near items come first either way, so that few of the later ones enter the heaps.
        lifted, features = self.lift(queries), self.items["features"]
        if probes is None:
            chunks = np.roll(np.arange(features.chunk_count), -(own[0] // features.chunk_rows))
            self.scanner.scan_all(lifted, own, best, chunks.tolist())
            return
        routes = np.empty((len(queries), probes), np.int32)
        for part in spans(len(queries), max(1, _ROUTED_PROBES // probes)):
            routes[part] = self.route(queries[part], probes)
        for ranks in (slice(_FIRST_PROBES), slice(_FIRST_PROBES, None)):
            self.scanner.scan_ranges(lifted, own, best, self.cell_visits(routes, ranks))


def _descend(
    levels: list[Catalog], queries: Array, count: int, visits: Visits | None = None
) -> Array:
    """The nearest nodes of the first of these levels, which run from the bottom up."""
    level, *upper = levels
    if upper:  # up there a centre blends several clusters, so the beam must be wide
        visits = _visits(upper[0], _descend(upper, queries, 32 + count))
    centres, nobody = level["centres"], np.full(len(queries), -1, np.int32)
    best = Best.empty(len(queries), min(count, len(centres)))
    if visits is None:
        Scanner(centres).scan_all(queries, nobody, best, range(centres.chunk_count))
    else:
        Scanner(centres).scan_ranges(queries, nobody, best, visits)
    return best.sorted().positions


def parents_of(level: Catalog, members: Array) -> Array:
    """The node of this level whose range holds each member of the level below."""
    ends = CACHE.get((level["ranges"], "ends"), lambda: level["ranges"].read()[:, 1].copy())
    return np.searchsorted(ends, members, side="right")


def _visits(level: Catalog, nodes: Array, columns: slice = slice(None)) -> Visits:
    distinct, starts, visitors = group_by(nodes, columns)
    return Visits(level["ranges"].take(distinct), starts, visitors)
