"""Seeded k-means, with the clusters numbered so that similar ones are adjacent."""

import numpy as np

from dask_rerank.arrays import Array, ceil_div
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.compiler import kernel
from dask_rerank.kernels.scan import Searchable, Visits, scan
from dask_rerank.kernels.tile import SQUARES

_ITERATIONS = 6
_SAMPLE_PER_CENTRE = 64


def assign(points: Array, centres: Array) -> Array:
    """The number of each point's nearest centre."""
    best, nobody = Best.empty(len(points), 1), np.full(len(points), -1, np.int32)
    scan(Searchable.pack(SQUARES, centres), points, nobody, Visits.everything(len(points)), best)
    return best.sorted().positions[:, 0]


def means(points: Array, labels: Array) -> Array:
    """The mean of each label that occurs, in the labels' order."""
    counts = np.bincount(labels)
    sums = np.zeros((len(counts), points.shape[1]))
    _accumulate(points, labels.astype(np.int32), sums)
    return np.asarray(sums[counts > 0] / counts[counts > 0, None], np.float32)


def fit(points: Array, count: int, rng: np.random.Generator) -> Array:
    """At most ``count`` centres, from a sample of the points."""
    chosen = rng.permutation(len(points))[: count * _SAMPLE_PER_CENTRE]
    sample, centres = (
        points if len(chosen) == len(points) else points[chosen],
        points[chosen[:count]],
    )
    for _ in range(_ITERATIONS):
        centres = means(sample, assign(sample, centres))
    return centres[_tour(centres)]


def cut_into_cells(
    points: Array, size: int, rng: np.random.Generator, tries: int = 3
) -> list[Array]:
    """Groups of about ``size`` and at most ``4 * size`` similar points, as row numbers."""
    count = ceil_div(len(points), size)
    if count == 1 or tries == 0:  # k-means cannot part copies of one point
        return np.array_split(np.arange(len(points)), count)
    labels = assign(points, fit(points, count, rng))
    cells = []
    for members in np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels))):
        if len(members) > 4 * size:
            cells += [members[c] for c in cut_into_cells(points[members], size, rng, tries - 1)]
        elif len(members):
            cells.append(members)
    return cells


def _tour(centres: Array) -> Array:
    if len(centres) < 12:  # too few to matter, and small jobs are spared the import
        return np.arange(len(centres))
    from scipy.cluster.hierarchy import leaves_list, ward
    from scipy.spatial.distance import pdist

    return np.asarray(leaves_list(ward(pdist(centres))))


@kernel
def _accumulate(points: Array, labels: Array, sums: Array) -> None:
    for point in range(len(points)):
        total, values = sums[labels[point]], points[point]
        for column in range(len(values)):
            total[column] += values[column]
