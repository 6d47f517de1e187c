"""Merging added items into neighbour lists from which removed items have been struck."""

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.kernels.compiler import kernel


def mend_lists(old: Lists, newcomers: Lists) -> tuple[Lists, Array]:
    """The merged lists, and how many entries of each are certain.

    Nothing is known past an old list's last distance, or past its last newcomer, or about how
    a tie between the two kinds falls. Uncertain places hold position -1 and infinity.
    """
    merged = Lists(np.full_like(old.positions, -1), np.full_like(old.values, np.inf))
    certain = np.zeros(len(old.positions), np.int32)
    old, newcomers = (Lists(*map(np.ascontiguousarray, lists)) for lists in (old, newcomers))
    _merge(old, newcomers, merged, certain)
    return merged, certain


@kernel
def _merge(previous: Lists, newcomers: Lists, merged: Lists, certain: Array) -> None:
    (olds, old_distances), (news, new_distances) = previous, newcomers
    for item in range(len(olds)):
        old = new = count = 0
        while max(old, count) < olds.shape[1] and new < news.shape[1]:
            behind, ahead = old_distances[item, old], new_distances[item, new]
            if behind == ahead or behind == np.inf:
                break
            if ahead < behind:
                position, new = news[item, new], new + 1
            else:
                position, old = olds[item, old], old + 1
            if position >= 0:
                merged.positions[item, count] = position
                merged.values[item, count] = min(ahead, behind)
                count += 1
        certain[item] = count
