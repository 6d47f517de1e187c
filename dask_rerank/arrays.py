"""Array types and small helpers that every layer shares."""

from math import prod
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

Array: TypeAlias = NDArray[Any]

_LINE_BYTES = 64


class Lists(NamedTuple):
    """One list of items for each query, best first and padded with position -1.

    ``values`` holds distances or scores, whichever the producer states.
    """

    positions: Array
    values: Array

    def select(self, queries: Array | slice) -> "Lists":
        return Lists(self.positions[queries], self.values[queries])

    def first(self, count: int) -> "Lists":
        return Lists(self.positions[..., :count], self.values[..., :count])

    def reordered(self, order: Array) -> "Lists":
        return Lists(*(np.take_along_axis(field, order, axis=1) for field in self))

    def compacted(self) -> "Lists":
        """With the entries whose position is -1 moved to the end."""
        return self.reordered(np.argsort(self.positions < 0, axis=1, kind="stable"))

    def assign(self, queries: Array | slice, other: "Lists") -> None:
        self.positions[queries], self.values[queries] = other

    @classmethod
    def empty(cls, queries: int, length: int) -> "Lists":
        shape = (queries, length)
        return cls(np.full(shape, -1, np.int32), np.zeros(shape, np.float32))


def spans(stop: int, step: int, start: int = 0) -> list[slice]:
    """Cut ``range(start, stop)`` into slices of at most ``step``."""
    return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]


def indices_of(span: slice) -> Array:
    return np.arange(span.start, span.stop, dtype=np.int32)


def is_run(numbers: Array) -> bool:
    """Whether they count upwards in steps of one, from 0 or later."""
    return bool(len(numbers) and numbers[0] >= 0 and np.all(np.diff(numbers) == 1))


def offsets_of(counts: Array | list[int]) -> Array:
    """Where each of these consecutive runs starts, followed by the total."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def ranges_of(counts: Array | list[int]) -> Array:
    """Where each of these consecutive runs starts and stops."""
    starts = offsets_of(counts)
    return np.stack([starts[:-1], starts[1:]], axis=1).astype(np.int32)


def ceil_div(count: int, step: int) -> int:
    return -(-count // step)


def power_of_two(about: float, low: int, high: int) -> int:
    """The largest power of two up to ``about``, kept within ``low`` and ``high``."""
    return min(max(1 << int(max(about, 1)).bit_length() - 1, low), high)


def aligned_empty(shape: tuple[int, ...], dtype: DTypeLike) -> Array:
    """An array that starts on a cache line, so that no vector load straddles two."""
    size = prod(shape) * np.dtype(dtype).itemsize
    padded = np.empty(size + _LINE_BYTES, np.uint8)
    skip = -padded.ctypes.data % _LINE_BYTES
    return padded[skip : skip + size].view(dtype).reshape(shape)


def aligned_zeros(*shape: int) -> Array:
    values = aligned_empty(shape, np.float32)
    values.fill(0)
    return values
