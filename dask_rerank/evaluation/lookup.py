"""Finding values in arrays."""

from collections.abc import Iterator

import numpy as np

from dask_rerank.arrays import Array


def places_among(ascending: Array, wanted: Array) -> Array:
    """Where each wanted value is, or -1."""
    if not len(ascending):
        return np.full(wanted.shape, -1)
    places = np.minimum(np.searchsorted(ascending, wanted), len(ascending) - 1)
    return np.where(ascending[places] == wanted, places, -1)


def first_true(marks: Array) -> Iterator[tuple[int, int]]:
    """The row and column of the first mark, if there is one."""
    if marks.any():
        yield divmod(int(marks.argmax()), marks.shape[1])
