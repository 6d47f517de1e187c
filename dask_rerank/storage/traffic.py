"""Bytes that this process has read from and written to stores."""

import threading

_lock = threading.Lock()
_totals = [0, 0]


def count(read: int = 0, written: int = 0) -> None:
    with _lock:
        _totals[0] += read
        _totals[1] += written


def drain() -> tuple[int, int]:
    """Bytes read and written since the last call."""
    with _lock:
        read, written = _totals
        _totals[:] = 0, 0
    return read, written
