"""Each query's smallest values, with ties settled by plain distance and then by id."""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.kernels.compiler import inlined, kernel

_UNFILLED = np.iinfo(np.int64).max


class Smallest(NamedTuple):
    """A max-heap for each query, since `Best` has room for only one tie-breaker.

    A key is a value's bits above its distance's, and a name is an id above its position.
    """

    keys: Array
    names: Array

    @classmethod
    def empty(cls, queries: int, k: int) -> "Smallest":
        return cls(np.full((queries, k), _UNFILLED), np.full((queries, k), -1))

    def offer(
        self, values: Array, distances: Array, ids: Array, positions: Array, own: Array
    ) -> None:
        """Offer numbers that are not negative. One row of ids and positions may serve all."""
        values, distances = (np.ascontiguousarray(x).view(np.int32) for x in (values, distances))
        names = ids.astype(np.int64) << 32 | positions
        _offer(self.keys, self.names, values, distances, names, own)

    def sorted(self) -> Lists:
        found = Lists(self.names.astype(np.int32), (self.keys >> 32).astype("i4").view("f4"))
        return found.reordered(np.lexsort((self.names, self.keys)))


@inlined
def _follows(key: int, name: int, other_key: int, other_name: int) -> bool:
    return (key > other_key) | ((key == other_key) & (name > other_name))


@inlined
def _replace_largest(keys: Array, names: Array, key: int, name: int) -> None:
    hole, child = 0, 1
    while child < len(keys):
        other = min(child + 1, len(keys) - 1)
        child += _follows(keys[other], names[other], keys[child], names[child])
        if not _follows(keys[child], names[child], key, name):
            break
        keys[hole], names[hole] = keys[child], names[child]
        hole, child = child, 2 * child + 1
    keys[hole], names[hole] = key, name


@kernel
def _offer(
    keys: Array, names: Array, values: Array, distances: Array, offered: Array, own: Array
) -> None:
    for query in range(len(values)):
        row, labels = values[query], offered[min(query, len(offered) - 1)]
        bound = keys[query, 0] >> 32
        for place in range(len(row)):
            value = row[place] & 0x7FFFFFFF  # without the sign, which -0.0 has
            if value > bound or np.int32(labels[place]) == own[query]:
                continue
            key = value << 32 | distances[query, place] & 0x7FFFFFFF
            if _follows(keys[query, 0], names[query, 0], key, labels[place]):
                _replace_largest(keys[query], names[query], key, labels[place])
                bound = keys[query, 0] >> 32
