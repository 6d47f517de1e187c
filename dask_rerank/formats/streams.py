"""Sources for formats that can only be decoded from their start."""

import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.formats.sources import Source
from dask_rerank.storage.folder import Folder

Blocks = Callable[[], Iterator[Array]]


class _Stream:
    """It keeps its position, so that reading all the rows in order decodes the file once."""

    def __init__(self, blocks: Blocks, length: int, empty: Array) -> None:
        self._open, self._length, self._empty = blocks, length, empty
        self._lock = threading.Lock()
        self._rewind()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Stream, (self._open, self._length, self._empty)

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(self._length)
        with self._lock:
            try:
                parts = list(self._parts(first, stop))
            except BaseException:
                self._rewind()
                raise
        return parts[0] if len(parts) == 1 else np.concatenate([self._empty, *parts])

    def _rewind(self) -> None:
        self._blocks, self._block, self._start = self._open(), self._empty, 0

    def _parts(self, first: int, stop: int) -> Iterator[Array]:
        if first < self._start:
            self._rewind()
        while first < stop:
            end = self._start + len(self._block)
            if first < end:
                yield self._block[first - self._start : stop - self._start]
                first = end
            elif (block := next(self._blocks, None)) is not None:
                self._block, self._start = block, end
            else:
                raise ValueError(f"it ends after {end:,} of its {self._length:,} rows")
        if stop == self._length:
            # Reaching the end also lets a decompressor compare its checksum.
            if first > stop or any(map(len, self._blocks)):
                raise ValueError(f"it has more than the {self._length:,} rows that it had")
            self._rewind()


def streamed(
    name: str, blocks: Blocks, shape: tuple[int, ...], dtype: Any, place: Folder | None
) -> Source:
    """``blocks`` is a generator of consecutive runs of rows."""
    reader = _Stream(blocks, shape[0], np.empty((0, *shape[1:]), dtype))
    return replace(Source.in_rows(name, reader, shape, dtype, place), streamed=True)


def loaded_whole(
    name: str, load: Callable[[], Array], shape: tuple[int, ...], dtype: Any, place: Folder | None
) -> Source:
    """The array is one chunk, so that the memory plan counts all of it."""
    source = streamed(name, partial(_one_block, load), shape, dtype, place)
    return replace(source, chunks=tuple(max(size, 1) for size in shape))


def _one_block(load: Callable[[], Array]) -> Iterator[Array]:
    yield load()
