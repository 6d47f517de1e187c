"""Distances other than to the nearest items: to chosen items, and to the farthest."""

from dataclasses import dataclass

import numpy as np

from dask_rerank.arrays import Array, Lists, spans
from dask_rerank.kernels.scan import Panels, measure_all
from dask_rerank.knn.metrics import METRICS
from dask_rerank.knn.space import Space
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog

_SAMPLE_STEP = 512
_SHARING_QUERIES = 256


def distances_to(space: Space, queries: Array, positions: Array) -> Array:
    """From each encoded query to the items of its own list; infinity for position -1."""
    if space.is_matrix:
        sums = np.take_along_axis(queries, positions, axis=1)
    else:
        sums, lifted = np.zeros(positions.shape, np.float32), space.lift(queries)
        for part in spans(len(queries), _SHARING_QUERIES):
            # Queries of a batch lie together and name much the same items, so measure them all.
            distinct, numbers = np.unique(positions[part].clip(0), return_inverse=True)
            sums[part] = np.take_along_axis(
                _sums_to(space, lifted[part], distinct), numbers, axis=1
            )
    return np.where(positions >= 0, space.encoding.distances(sums), np.float32(np.inf))


def _sums_to(space: Space, lifted: Array, positions: Array) -> Array:
    term, sums = METRICS[space.encoding.metric].term, [np.empty((len(lifted), 0), np.float32)]
    for part in spans(len(positions), space.batch_rows):
        items = space.lift(space.items["features"].take(positions[part]))
        sums.append(measure_all(term, Panels.pack(items), lifted))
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
        features, term = self.space.items["features"], METRICS[self.space.encoding.metric].term
        queries = self.space.lift(features.take(sample, cached=False))
        best = Lists(np.zeros(len(sample), np.int32), np.full(len(sample), -1.0))
        for number in range(features.chunk_count):
            panels = self.space.scanner.panels(number)
            sums = measure_all(term, panels, queries)
            farther = np.flatnonzero(sums.max(axis=1) > best.values)
            best.assign(
                farther,
                Lists(panels.first + sums[farther].argmax(axis=1), sums[farther].max(axis=1)),
            )
        return {"positions": best.positions}
