"""The k smallest values seen so far for each query, with ties settled by a second number.

Offers are appended unsorted, and a full row is thinned to about k. Unlike a heap, that has no
branch that depends on a value, and an offer touches one cache line.
"""

from typing import Any, NamedTuple

import numpy as np

from dask_rerank.arrays import Array, Lists
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.kernels.simd import lanes_above, load, lowest_bit, store

_UNFILLED = np.int64(0x7F800000_7FFFFFFF)  # infinity, behind every real tie-breaker
_LOWEST = np.int64(np.iinfo(np.int64).min)


class Best(NamedTuple):
    """Each query holds ``counts`` keys. A key is the value's bits above the tie-breaker's."""

    keys: Array
    positions: Array
    counts: Array
    bounds: Array  # a larger value cannot be among the best
    k: int

    @classmethod
    def empty(cls, queries: int, k: int) -> "Best":
        shape = queries, k + k * 3 // 4 + 1
        return cls(
            np.zeros(shape, np.int64),
            np.zeros(shape, np.int32),
            np.zeros(queries, np.int32),
            np.full(queries, np.inf, np.float32),
            k,
        )

    def select(self, queries: slice) -> "Best":
        """A view: what is offered to it is offered to this."""
        keys, positions, counts, bounds = (field[queries] for field in self[:4])
        return Best(keys, positions, counts, bounds, self.k)

    def sorted(self) -> Lists:
        """Smallest first. Unfilled places hold position -1 and infinity."""
        return self._sorted(1, np.inf)

    def scores(self) -> Lists:
        """For rows that were offered negated scores: best first, and padded with 0."""
        return self._sorted(-1, 0)

    def merge(self, other: "Best") -> None:
        """Offer each query what another search, over other items, found for it."""
        held = np.arange(other.keys.shape[1]) < other.counts[:, None]
        bits = (other.keys >> 32).astype(np.int32)
        values = np.asarray(bits ^ (bits >> 31 & 0x7FFFFFFF)).view(np.float32)
        self.offer_lists(
            Lists(np.where(held, other.positions, -1), values), other.keys.astype("i4")
        )

    def offer_lists(self, lists: Lists, ties: Array) -> None:
        """Offer each query its own list. Position -1 is skipped."""
        positions, values = np.ascontiguousarray(lists[0]), np.ascontiguousarray(lists[1])
        _offer_lists(self, positions, values, np.ascontiguousarray(ties))

    def _sorted(self, sign: int, padding: float) -> Lists:
        shape = len(self.keys), self.k
        found = Lists(np.empty(shape, np.int32), np.empty(shape, np.float32))
        if self.k:
            _settle(self)
            order = np.argsort(self.keys[:, : self.k], axis=1)
            _read_out(self, order, np.float32(sign), np.float32(padding), found)
        return found


@inlined
def _in_integer_order(bits: np.int32) -> np.int32:
    """Make float bits compare as integers do. It is its own inverse."""
    return np.int32(bits ^ (bits >> 31 & 0x7FFFFFFF))


@inlined
def _value_of(key: np.int64) -> np.float32:
    return np.int32(_in_integer_order(np.int32(key >> 32))).view(np.float32)


@inlined
def offer(best: Best, query: int, value: float, tie: int, position: int) -> bool:
    """Returns whether the query's bound may have fallen."""
    row = np.uint64(query)  # unsigned indices spare the check for negative ones
    count = np.uint64(best.counts[row])
    bits = _in_integer_order(np.float32(value).view(np.int32))
    best.keys[row, count], best.positions[row, count] = np.int64(bits) << 32 | tie, position
    best.counts[row] += value <= best.bounds[row]
    is_full: bool = best.counts[row] == best.keys.shape[1]
    if is_full:
        _thin(best, query, best.k // 8)
    return is_full


@inlined
def _thin(best: Best, query: int, spare: int) -> None:
    """Keep the smallest k, and at most ``spare`` more."""
    keys, positions = best.keys[query, : best.counts[query]], best.positions[query]
    last = _last_kept(keys, best.k, best.k + spare)
    kept = np.uint64(0)
    for place in range(np.uint64(len(keys))):
        key = keys[place]
        keys[kept], positions[kept] = key, positions[place]
        kept += np.uint64(key <= last)
    best.counts[query] = min(np.int64(kept), best.k + spare)
    best.bounds[query] = _value_of(last)


@inlined
def _last_kept(keys: Array, fewest: int, most: int) -> np.int64:
    """A key with so many at or below it, by bisection. Each pass vectorises."""
    low, high = _UNFILLED, _LOWEST
    for place in range(np.uint64(len(keys))):
        low, high = min(low, keys[place]), max(high, keys[place])
    while low < high and fewest > 1:
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        count, below, above = 0, low, high
        for place in range(np.uint64(len(keys))):
            key = keys[place]
            count += key <= middle
            below = max(below, key if key <= middle else low)
            above = min(above, key if key > middle else high)
        if fewest <= count <= most:
            return below
        low, high = (above, high) if count < fewest else (low, below)
    return low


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
        if position != own[query] and offer(best, query, -scratch[lane], position, position):
            bars[lane] = max(bars[lane], -best.bounds[query])


@kernel
def _offer_lists(best: Best, positions: Array, values: Array, ties: Array) -> None:
    for query in range(len(positions)):
        for place in range(positions.shape[1]):
            value, position = values[query, place], positions[query, place]
            if value <= best.bounds[query] and position >= 0:
                offer(best, query, value, ties[query, place], position)


@kernel
def _settle(best: Best) -> None:
    for query in range(len(best.keys)):
        if best.counts[query] > best.k:
            _thin(best, query, 0)
        best.keys[query, best.counts[query] : best.k] = _UNFILLED


@kernel
def _read_out(
    best: Best, order: Array, sign: np.float32, padding: np.float32, found: Lists
) -> None:
    for query in range(len(order)):
        count = best.counts[query]
        for place in range(np.uint64(count)):
            entry = np.uint64(order[query, place])
            found.positions[query, place] = best.positions[query, entry]
            found.values[query, place] = sign * _value_of(best.keys[query, entry])
        found.positions[query, count:], found.values[query, count:] = -1, padding
