"""Finding items in each query's own list, and merging lists by that."""

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.kernels.compiler import inlined, kernel

_SCATTER = np.uint64(0x9E3779B97F4A7C15)


def places_in(lists: Array, wanted: Array) -> Array:
    """The first column of ``lists[q]`` that holds each of ``wanted[q]``, or -1, as for padding."""
    places = np.empty(wanted.shape, np.int64)
    slots = np.empty(1 << (3 * lists.shape[1] + 1).bit_length(), np.int32)
    lists, wanted = (np.require(given, np.int64, ["C", "W"]) for given in (lists, wanted))
    _find(lists, wanted, slots, places)
    return places


def summed(lists: Lists) -> Lists:
    """Each list with an item's values added up, the largest first and without spare padding."""
    first, sums = places_in(lists.positions, lists.positions), np.zeros_like(lists.values)
    np.add.at(sums, (np.arange(len(sums))[:, None], first), lists.values * (first >= 0))
    kept = first == np.arange(first.shape[1])
    order = np.argsort(np.where(kept, -sums, np.inf), axis=1, kind="stable")
    merged = Lists(np.where(kept, lists.positions, -1), sums).reordered(order)
    return merged.first(int(kept.sum(axis=1).max(initial=0)))


def filled(lists: Lists, other: Lists) -> Lists:
    """With the padding replaced, in place, by the first of ``other`` that are not listed."""
    free = lists.positions < 0
    fresh = places_in(lists.positions, other.positions) < 0
    fresh &= np.cumsum(fresh, axis=1) <= free.sum(axis=1, keepdims=True)
    lists.positions[free], lists.values[free] = other.positions[fresh], other.values[fresh]
    return lists


@inlined
def _slot_of(item: int, listed: Array, slots: Array) -> np.uint64:
    """The slot that holds the item's column, or else the free one that would."""
    mask = np.uint64(len(slots) - 1)
    slot = np.uint64(item) * _SCATTER >> np.uint64(32) & mask
    while slots[slot] >= 0 and listed[slots[slot]] != item:
        slot = slot + np.uint64(1) & mask
    return slot


@kernel
def _find(lists: Array, wanted: Array, slots: Array, places: Array) -> None:
    for query in range(len(lists)):
        listed = lists[query]
        slots[:] = -1
        for column in range(len(listed) - 1, -1, -1):
            if listed[column] >= 0:
                slots[_slot_of(listed[column], listed, slots)] = column
        for column in range(wanted.shape[1]):
            places[query, column] = slots[_slot_of(wanted[query, column], listed, slots)]
