"""Leading principal axes, on which an exact search sifts wide items in far fewer dimensions.

A distance along some orthonormal axes never exceeds the whole distance, so nothing is missed.
"""

from dataclasses import dataclass

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.distances import Panels, measure_all
from dask_rerank.kernels.scan import Outlines
from dask_rerank.kernels.sieve import ROUNDING
from dask_rerank.kernels.tile import PRODUCTS
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.table import Table

_COUNTS = (32, 64, 96, 128, 192, 256)
LEAST_WIDTH = 3 * _COUNTS[0]
_TRIAL_QUERIES = 128
_MEASURING_COST = 20  # of a pair that passes the sieve, beside sifting it in full
_WORTHWHILE = 0.6  # of the cost without axes


@dataclass(frozen=True)
class Axes:
    """The table's first row is the centre."""

    table: Table

    def project(self, vectors: Array) -> Outlines:
        stored = self.table.chunk(0)
        panels = CACHE.get((self, "panels"), lambda: Panels.pack(PRODUCTS, stored[1:]))
        centred = vectors - stored[0]
        radius = float(np.sqrt(np.einsum("ij,ij->i", centred, centred).max()))
        # A query that is near an item lies within about the same radius, and is rounded likewise.
        return Outlines(np.ascontiguousarray(measure_all(panels, centred)), ROUNDING * 2 * radius)


def fit_axes(sample: Array, share: float, seed: int) -> Array:
    """The centre and the axes that pay best, or no rows. A list holds this share of the items."""
    centre, width = sample.mean(axis=0), sample.shape[1]
    counts = [count for count in _COUNTS if 3 * count <= width and 4 * count <= len(sample)]
    centred = sample - centre
    if not counts or not centred.any():
        return sample[:0]
    centred /= np.abs(centred).max()
    axes = np.random.default_rng(seed).standard_normal((width, counts[-1]), np.float32)
    for _ in range(2):
        axes = np.linalg.qr((centred.T @ (centred @ axes)).astype(float))[0].astype(np.float32)
    along = centred @ axes
    turn = np.linalg.eigh((along.T @ along).astype(float))[1][:, ::-1].astype(np.float32)
    along, whole = along @ turn, _trial_distances(centred)
    rank = min(max(1, round(share * len(sample))), len(sample) - 1)
    bounds = np.partition(whole, rank, axis=1)[:, rank, None]

    def cost(count: int) -> float:
        passing = np.mean(_trial_distances(along[:, :count]) <= bounds) - np.mean(whole <= bounds)
        return float(count / width + _MEASURING_COST * passing)

    least, count = min((cost(count), count) for count in counts)
    return np.vstack([centre, (axes @ turn[:, :count]).T]) if least < _WORTHWHILE else sample[:0]


def _trial_distances(points: Array) -> Array:
    norms, step = np.einsum("ij,ij->i", points, points), 1 + len(points) // _TRIAL_QUERIES
    return np.asarray(norms[::step, None] - 2 * points[::step] @ points.T + norms)
