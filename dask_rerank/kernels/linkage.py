"""Minimax distances, read off a minimum spanning tree that is laid out as a chain.

Kruskal's algorithm joins two clusters by putting one after the other. The largest step on the
best path between two items is then the largest gap between their places in the chain.
"""

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import inlined, kernel


def chain_of(count: int, ends: Array, lengths: Array) -> tuple[Array, Array]:
    """The items in the chain's order, and the gap before each: infinite where no edge joins."""
    order, gaps = np.empty(count, np.int32), np.empty(count, np.float32)
    _chain(np.ascontiguousarray(ends, np.int32), lengths, np.argsort(lengths), order, gaps)
    return order, gaps


def gap_maxima(gaps: Array) -> Array:
    """Row n holds the largest of the 2**n gaps from each place on."""
    maxima = np.tile(gaps, (len(gaps).bit_length(), 1))
    for level in range(1, len(maxima)):
        half, below = 1 << level - 1, maxima[level - 1]
        maxima[level, :-half] = np.maximum(below[:-half], below[half:])
    return maxima


@inlined
def _root(parents: Array, item: int) -> int:
    while parents[item] != item:
        parents[item] = parents[parents[item]]
        item = parents[item]
    return item


@kernel
def _chain(ends: Array, lengths: Array, by_length: Array, order: Array, gaps: Array) -> None:
    count = len(order)
    # A cluster's root is the first item of its chain.
    parents, lasts, following = np.arange(count), np.arange(count), np.full(count, -1)
    before = np.full(count, np.inf, np.float32)
    for edge in by_length:
        one, other = _root(parents, ends[edge, 0]), _root(parents, ends[edge, 1])
        if one != other:
            first, second = min(one, other), max(one, other)
            following[lasts[first]], before[second] = second, lengths[edge]
            parents[second], lasts[first] = first, lasts[second]
    place = 0
    for item in np.flatnonzero(parents == np.arange(count)):
        while item >= 0:
            order[place], gaps[place] = item, before[item]
            place, item = place + 1, following[item]


@kernel
def largest_gaps(maxima: Array, origins: Array, places: Array) -> Array:
    """Between each origin and its row of places. One row may serve all."""
    found = np.zeros((len(origins), places.shape[1]), np.float32)
    for query in range(len(origins)):
        origin, row = origins[query], places[min(query, len(places) - 1)]
        for column in range(len(row)):
            low, high = min(origin, row[column]), max(origin, row[column])
            if low < high:
                level = (np.float64(high - low).view(np.int64) >> 52) - 1023  # floor of log2
                found[query, column] = max(
                    maxima[level, low + 1], maxima[level, high + 1 - (1 << level)]
                )
    return found
