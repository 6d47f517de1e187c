"""Lowe's dominant gradient direction, which OpenCV finds only for keypoints of its own choice."""

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import kernel

_BINS = 36


@kernel
def dominant_angles(
    lengths: Array, angles: Array, rows: Array, columns: Array, sigma: float, reach: int
) -> Array:
    """The peak of the gradients' directions around each point, in degrees.

    Every point must lie at least ``reach`` pixels inside the image.
    """
    weights = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * sigma**2))
    found, votes, smooth = np.empty(len(rows)), np.empty(_BINS + 1), np.empty(_BINS)
    for point in range(len(rows)):
        votes[:] = 0
        for down in range(len(weights)):
            row = np.uint32(rows[point] - reach + down)
            for across in range(len(weights)):
                column = np.uint32(columns[point] - reach + across)
                nearest = np.uint32(angles[row, column] * (_BINS / 360) + 0.5)
                votes[nearest] += weights[down] * weights[across] * lengths[row, column]
        votes[0] += votes[_BINS]
        for n in range(_BINS):
            near = votes[(n - 1) % _BINS] + votes[(n + 1) % _BINS]
            smooth[n] = 6 * votes[n] + 4 * near + votes[(n - 2) % _BINS] + votes[(n + 2) % _BINS]
        peak = smooth.argmax()
        before, after = smooth[peak - 1], smooth[(peak + 1) % _BINS]
        bend = before - 2 * smooth[peak] + after
        shift = (before - after) / (2 * bend) if bend else 0.0
        found[point] = (peak + shift) * (360 / _BINS) % 360
    return found
