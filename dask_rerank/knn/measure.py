"""Distances other than to the nearest items: to chosen items, to all, and to the farthest."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from dask_rerank.arrays import Array, Lists, spans
from dask_rerank.kernels.distances import Panels, measure_all
from dask_rerank.kernels.windows import copy_columns
from dask_rerank.knn.metrics import METRICS
from dask_rerank.knn.scanner import Scanner
from dask_rerank.knn.space import Space
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.table import Table

_SAMPLE_STEP = 512
_MATRIX_COLUMNS = 4096


def rows_to_table(space: Space, queries: Array, table: Table) -> Iterator[tuple[slice, Array]]:
    """From every encoded query to a table of encoded features, a chunk at a time."""
    for span, sums in _sums_by_chunk(space, queries, Scanner(table, space.encoding.metric)):
        yield span, space.encoding.distances(sums)


def whole_rows(space: Space, queries: Array, own: Array) -> Iterator[tuple[slice, Array]]:
    """From every encoded query to all items, a run of positions at a time.

    A query is at 0 from its ``own`` position, whatever the diagonal of a matrix holds.
    """
    for span, sums in _sums_to_all(space, queries):
        distances = space.encoding.distances(sums)
        inside = np.flatnonzero((own >= span.start) & (own < span.stop))
        distances[inside, own[inside] - span.start] = 0
        yield span, distances


def distances_within(space: Space, windows: Array) -> Iterator[Array]:
    """For each row of positions, the square matrix of the distances among them."""
    features, (count, width) = space.items["features"], windows.shape
    if space.is_matrix:  # one pass over its rows serves every window
        sums = np.empty((count, width, width), np.float32)
        for number in np.unique(windows // features.chunk_rows).tolist():
            copy_columns(features.chunk(number), number * features.chunk_rows, windows, sums)
        yield from map(space.encoding.distances, sums)
        return
    distinct, numbers = np.unique(windows, return_inverse=True)
    term, lifted = METRICS[space.encoding.metric].term, space.lift(features.take(distinct))
    for members in map(lifted.__getitem__, numbers):
        yield space.encoding.distances(measure_all(Panels.pack(term, members), members))


def _sums_to_all(space: Space, queries: Array) -> Iterator[tuple[slice, Array]]:
    if space.is_matrix:
        return ((span, queries[:, span]) for span in spans(len(space), _MATRIX_COLUMNS))
    return _sums_by_chunk(space, queries, space.scanner)


def _sums_by_chunk(space: Space, queries: Array, scanner: Scanner) -> Iterator[tuple[slice, Array]]:
    lifted = space.lift(queries)
    for number in range(scanner.table.chunk_count):
        yield (
            scanner.table.chunk_span(number),
            measure_all(scanner.searchable(number).panels, lifted),
        )


def _sums_to(space: Space, lifted: Array, positions: Array) -> Array:
    term, sums = METRICS[space.encoding.metric].term, [np.empty((len(lifted), 0), np.float32)]
    for part in spans(len(positions), space.batch_rows):
        items = space.lift(space.items["features"].take(positions[part]))
        sums.append(measure_all(Panels.pack(term, items), lifted))
    return np.hstack(sums)


@dataclass(frozen=True)
class Rim:
    """The items that are farthest from some sampled item.

    Few items are anyone's farthest, so a query's farthest is nearly always among them. For the
    items of a database no larger than the sample, it always is.
    """

    space: Space
    catalog: Catalog

    def find(self, job: Job, seed: int) -> None:
        if self.space.is_matrix:
            return
        sample = self.space.sample(seed)
        parts = [
            sample[part] for part in spans(len(sample), min(_SAMPLE_STEP, self.space.batch_rows))
        ]
        found = job.map("find farthest", self._farthest_items, parts)
        positions = np.unique(np.concatenate([part["positions"] for part in found]))
        self.catalog.create("rim", positions.shape, "int32", len(positions)).write(0, positions)

    def farthest(self, queries: Array) -> Array:
        """Each encoded query's largest distance."""
        if self.space.is_matrix:
            return self.space.encoding.distances(queries.max(axis=1))
        sums = _sums_to(self.space, self.space.lift(queries), self.catalog["rim"].chunk(0))
        return self.space.encoding.distances(sums.max(axis=1))

    def _farthest_items(self, sample: Array) -> dict[str, Array]:
        queries = self.space.items["features"].take(sample, cached=False)
        best = Lists(np.zeros(len(sample), np.int32), np.full(len(sample), -1.0))
        for span, sums in _sums_to_all(self.space, queries):
            farther = np.flatnonzero(sums.max(axis=1) > best.values)
            best.assign(
                farther,
                Lists(span.start + sums[farther].argmax(axis=1), sums[farther].max(axis=1)),
            )
        return {"positions": best.positions}
