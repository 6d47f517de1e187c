"""The k smallest values seen so far for each query, with ties settled by a second number."""

from typing import Any, NamedTuple

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.simd import WORDS, lanes_above, load, lowest_bit, shift_in, store

_UNFILLED = np.int64(0x7F800000_7FFFFFFF)  # infinity, behind every real tie-breaker
# Short heaps are kept sorted, which is a heap too: vector moves beat mispredicted branches.
_SORTED_LIMIT = 256


class Best(NamedTuple):
    """A max-heap for each query. A key is the value's bits above the tie-breaker's."""

    keys: Array
    positions: Array
    bounds: Array  # the value that a newcomer must not exceed

    @classmethod
    def empty(cls, queries: int, k: int) -> "Best":
        return cls(
            np.full((queries, k), _UNFILLED),
            np.full((queries, k), -1, np.int32),
            np.full(queries, np.inf, np.float32),
        )

    def select(self, queries: slice) -> "Best":
        """A view: what is offered to it is offered to this."""
        return Best(self.keys[queries], self.positions[queries], self.bounds[queries])

    def sorted(self) -> Lists:
        """Smallest first. Unfilled places hold position -1 and infinity."""
        order = np.argsort(self.keys, axis=1)
        order += np.arange(len(order))[:, None] * order.shape[1]
        return Lists(self.positions.take(order), _values_of(self.keys.take(order)))

    def scores(self) -> Lists:
        """For heaps that were offered negated scores: best first, and padded with 0."""
        positions, negated = self.sorted()
        return Lists(positions, np.where(positions >= 0, -negated, np.float32(0)))

    def merge(self, other: "Best") -> None:
        """Offer each query what another search, over other items, found for it."""
        lists = Lists(other.positions, _values_of(other.keys))
        self.offer_lists(lists, other.keys.astype(np.int32))

    def offer_lists(self, lists: Lists, ties: Array) -> None:
        """Offer each query its own list. Position -1 is skipped."""
        positions, values = np.ascontiguousarray(lists[0]), np.ascontiguousarray(lists[1])
        _offer_lists(self, positions, values, np.ascontiguousarray(ties))


def _values_of(keys: Array) -> Array:
    bits = (keys >> 32).astype(np.int32)
    return np.asarray(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)


@inlined
def _in_integer_order(bits: np.int32) -> np.int32:
    """Make float bits compare as integers do. It is its own inverse."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@inlined
def offer(best: Best, query: int, value: float, tie: int, position: int) -> None:
    keys, positions = best.keys[query], best.positions[query]
    key = np.int64(_in_integer_order(np.float32(value).view(np.int32))) << 32 | tie
    if key >= keys[0]:
        return
    if len(keys) <= _SORTED_LIMIT:
        _insert_descending(keys, positions, key, position)
    else:
        _sift_down(keys, positions, key, position)
    best.bounds[query] = np.int32(_in_integer_order(np.int32(keys[0] >> 32))).view(np.float32)


@inlined
def _sift_down(keys: Array, positions: Array, key: np.int64, position: int) -> None:
    last = np.uint64(len(keys) - 1)
    one = np.uint64(1)  # unsigned indices spare the check for negative ones
    hole, child = np.uint64(0), one
    while child <= last:
        child += np.uint64(keys[min(child + one, last)] > keys[child])
        if keys[child] <= key:
            break
        keys[hole], positions[hole] = keys[child], positions[child]
        hole, child = child, child + child + one
    keys[hole], positions[hole] = key, position


@inlined
def _insert_descending(keys: Array, positions: Array, key: np.int64, position: int) -> None:
    """Drop the first key and keep the order, eight keys at a time and with no branch on them."""
    first = 0
    while first + WORDS < len(keys):
        shift_in(keys, positions, first, key, position)
        first += WORDS
    for place in range(np.uint64(first), np.uint64(len(keys) - 1)):
        following = place + np.uint64(1)
        moves, stays = keys[following] > key, keys[place] < key
        kept = positions[place] if stays else np.int32(position)
        positions[place] = positions[following] if moves else kept
        keys[place] = min(keys[place], max(keys[following], key))
    if keys[-1] > key:
        keys[-1], positions[-1] = key, position


@inlined
def offer_lanes(
    best: Best, queries: Array, own: Array, scores: Any, position: int, bars: Array, scratch: Array
) -> None:
    """Offer one item, negated, to each lane's query whose entry of ``bars`` its score beats."""
    lanes = lanes_above(scores, load(bars, 0))
    if lanes:
        store(scratch, 0, scores)
    while lanes:
        lane = lowest_bit(lanes)
        lanes &= lanes - 1
        query = queries[lane]
        if position != own[query]:
            offer(best, query, -scratch[lane], position, position)
            bars[lane] = max(bars[lane], -best.bounds[query])


@kernel
def _offer_lists(best: Best, positions: Array, values: Array, ties: Array) -> None:
    for query in range(len(positions)):
        for place in range(positions.shape[1]):
            value, position = values[query, place], positions[query, place]
            if value <= best.bounds[query] and position >= 0:
                offer(best, query, value, ties[query, place], position)
