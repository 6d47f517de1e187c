"""One cache a process, bounded in bytes, for what tasks read from immutable objects."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

Value = TypeVar("Value")


def _size(value: Any) -> int:
    return sum(map(_size, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)


class Cache:
    """Holds arrays and tuples of arrays, and drops the least recently used."""

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()
        self._held = 0
        self._lock = threading.Lock()

    def get(self, key: Hashable, load: Callable[[], Value]) -> Value:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
                found: Value = self._entries[key]
                return found
        value = load()
        with self._lock:
            if key not in self._entries and _size(value) <= self.capacity:
                self._entries[key] = value
                self._held += _size(value)
            while self._held > self.capacity:
                self._held -= _size(self._entries.popitem(last=False)[1])
        return value

    def held_first(self, owner: Hashable, numbers: Iterable[int]) -> list[int]:
        """In a fixed order, a pass over more than fits would drop each just before its use."""
        return sorted(numbers, key=lambda number: (owner, number) not in self._entries)

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
            self._held = 0


CACHE = Cache(256 * 2**20)
