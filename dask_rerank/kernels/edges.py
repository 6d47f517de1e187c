"""Pairing each item's own list with the lists that name it."""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, Lists, offsets_of
from dask_rerank.kernels.compiler import kernel

# ``source`` holds ``target`` at this place in its list, counted from 0, with this value.
MENTION = np.dtype([("target", "i4"), ("source", "i4"), ("value", "f4"), ("place", "i2")])


class Pairs(NamedTuple):
    """The edges of consecutive items, as seen from both ends.

    Ranks count from 1. An end that does not list the other has the lists' length plus one as
    its rank, and NaN as its value.
    """

    starts: Array
    others: Array
    ranks: Array
    values: Array
    reverse_ranks: Array
    reverse_values: Array

    @property
    def lengths(self) -> Array:
        """The smaller of the values that the two ends list."""
        return np.asarray(np.fmin(self.values, self.reverse_values))

    def only(self, kept: Array) -> "Pairs":
        return Pairs(offsets_of(kept)[self.starts], *(field[kept] for field in self[1:]))


def pair_up(first: int, lists: Lists, foreign: Array, linked: int) -> Pairs:
    """Edges between items of which either is among the other's first ``linked``.

    ``lists`` belong to the items from position ``first`` on, and ``foreign`` holds the mentions
    of those items in all other lists.
    """
    positions, values = np.ascontiguousarray(lists[0]), np.ascontiguousarray(lists[1])
    count = len(positions)
    incoming = np.concatenate([foreign, mentions(first, Lists(positions, values), inside=True)])
    starts = np.zeros(count + 2, np.int64)
    ordered = np.empty_like(incoming)
    _sort_by_target(first, incoming, starts, ordered)
    most = count * positions.shape[1] + len(ordered)  # untouched pages cost nothing
    kinds = (np.int32, np.float32, np.float32, np.float32, np.float32)
    pairs = Pairs(np.zeros(count + 1, np.int64), *(np.empty(most, kind) for kind in kinds))
    slots = np.empty(1 << (4 * positions.shape[1]).bit_length(), np.int32)
    _pair_up(positions, values, starts, ordered, linked, slots, pairs)
    return Pairs(pairs.starts, *(field[: pairs.starts[-1]] for field in pairs[1:]))


def mentions(first: int, lists: Lists, *, inside: bool) -> Array:
    """The entries of these lists that name one of the lists' own items, or else the others."""
    positions, values = np.ascontiguousarray(lists[0]), np.ascontiguousarray(lists[1])
    found = np.empty(positions.size + 1, MENTION)
    return found[: _mentions(first, positions, values, inside, found)]


def log_row_sums(starts: Array, logs: Array) -> Array:
    """The logarithm of each row's sum of ``exp(logs)``; 0 for an empty row."""
    lengths = np.diff(starts)
    filled = lengths > 0
    sums = np.zeros(len(lengths))
    if filled.any():
        firsts = starts[:-1][filled]
        peaks = np.maximum.reduceat(logs, firsts)
        scaled = np.exp(logs - np.repeat(peaks, lengths[filled]))
        sums[filled] = peaks + np.log(np.add.reduceat(scaled, firsts), dtype=float)
    return sums


@kernel
def _mentions(first: int, positions: Array, values: Array, inside: bool, found: Array) -> int:
    count = 0
    for item in range(len(positions)):
        for place in range(positions.shape[1]):
            target, mention = positions[item, place], found[count]
            mention["target"], mention["source"] = target, first + item
            mention["value"], mention["place"] = values[item, place], place
            is_inside = (target >= first) & (target < first + len(positions))
            count += (is_inside == inside) & (target >= 0)
    return count


@kernel
def _sort_by_target(first: int, unordered: Array, starts: Array, ordered: Array) -> None:
    for number in range(len(unordered)):
        starts[unordered[number]["target"] - first + 2] += 1
    for item in range(2, len(starts)):
        starts[item] += starts[item - 1]
    for number in range(len(unordered)):
        item = unordered[number]["target"] - first + 1
        ordered[starts[item]] = unordered[number]
        starts[item] += 1


@kernel
def _pair_up(
    positions: Array,
    values: Array,
    starts: Array,
    incoming: Array,
    linked: int,
    slots: Array,
    pairs: Pairs,
) -> None:
    length, mask = positions.shape[1], len(slots) - 1
    _, others, ranks, own_values, reverse_ranks, reverse_values = pairs
    kept = 0
    for item in range(len(positions)):
        # List every pair, with a hash table from an item to its pair; then keep the linked ones.
        end = begin = kept
        slots[:] = -1
        for number in range(length + starts[item + 1] - starts[item]):
            listed = number < length
            mention = incoming[0 if listed else starts[item] + number - length]
            other = positions[item, number] if listed else mention["source"]
            if other < 0:
                continue
            slot = other * 40503 >> 4 & mask
            while slots[slot] >= 0 and others[begin + slots[slot]] != other:
                slot = slot + 1 & mask
            pair = begin + slots[slot]
            if pair < begin:
                pair, end = end, end + 1
                others[pair] = other
                ranks[pair] = reverse_ranks[pair] = length + 1
                own_values[pair] = reverse_values[pair] = np.nan
            if listed:
                slots[slot] = pair - begin
                ranks[pair], own_values[pair] = number + 1, values[item, number]
            else:
                reverse_ranks[pair], reverse_values[pair] = mention["place"] + 1, mention["value"]
        for pair in range(begin, end):
            others[kept], own_values[kept] = others[pair], own_values[pair]
            ranks[kept], reverse_ranks[kept] = ranks[pair], reverse_ranks[pair]
            reverse_values[kept] = reverse_values[pair]
            kept += min(ranks[pair], reverse_ranks[pair]) <= min(linked, length)
        pairs.starts[item + 1] = kept
