"""Searching the stored items: exactly, or in the cells nearest to each query."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dask_rerank.arrays import Array, Lists, spans
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.distances import measure_pairs
from dask_rerank.kernels.grouping import members_of
from dask_rerank.kernels.scan import Visits
from dask_rerank.knn.axes import Axes
from dask_rerank.knn.metrics import METRICS, Encoding
from dask_rerank.knn.routing import Beam, route, visits_of
from dask_rerank.knn.scanner import Scanner
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.lists import ListTables, lists_of

_BATCH_BYTES = 16 * 2**20
# Each smaller batch would read the same chunks again.
_BATCH_ENTRIES, BATCH_PROBES = 3 * 2**19, 2**24
_ROUTED_PROBES = 2**19
_DEPTH_EXPONENT = 0.75  # probes grow more slowly than this with the depth of a list
_FIRST_PROBES = 2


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
            by_chunk = members_of(positions.ravel() // features.chunk_rows)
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

    def route(self, queries: Array, probes: int) -> Array:
        """Each query's nearest cells, nearest first, found with the effort that was measured."""
        effort = self.items.facts["effort"]
        beam = Beam(**effort.get("beam", {})).widened(probes / (effort["probes"] or 8))
        return route(self.items, queries, probes, beam)

    def cell_visits(self, cells: Array, columns: slice = slice(None)) -> Visits:
        return visits_of(self.items.children["cells"], cells, columns)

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
