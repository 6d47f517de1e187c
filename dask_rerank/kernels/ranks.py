"""Where a distance falls in an item's list, even past the list's end."""

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import kernel

_TIE = 1 - 1e-6  # two distances that agree to six digits are equal


@kernel
def count_nearer(lists: Array, rows: Array, distances: Array, total: int) -> Array:
    """For each of ``distances[n]``, how many of ``total`` items are nearer to item ``rows[n]``.

    ``lists`` holds each item's smallest distances, ascending. Past them, the count grows as a
    power of the distance: the power by which it doubled over the list's second half.
    """
    counts, length = np.empty(distances.shape, np.float32), lists.shape[1]
    for number in range(len(rows)):
        known = lists[rows[number]]
        last, middle = np.float64(known[-1]), np.float64(known[(length - 1) // 2])
        power = np.log(2) / np.log(last / middle) if middle > 0 else 1.0
        for column in range(distances.shape[1]):
            distance = distances[number, column] * _TIE
            if distance > last:
                counts[number, column] = min(length * (distance / last) ** power, total)
                continue
            low, size = 0, length
            while size > 1:
                half = size // 2
                low += half * (known[low + half - 1] < distance)
                size -= half
            counts[number, column] = low
    return counts
