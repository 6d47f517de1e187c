"""Sources made of other sources: stacked, transposed, or converted as they are read."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, offsets_of
from dask_rerank.errors import InputError
from dask_rerank.formats.sources import Source
from dask_rerank.formats.sparse import sparse_source
from dask_rerank.formats.streams import loaded_whole


class Grid:
    """Marks a reader that also takes ``[:, columns]`` without reading the rest."""


@dataclass(frozen=True)
class _Stack:
    parts: tuple[Source, ...]
    starts: list[int]
    dtype: np.dtype[Any]

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(self.starts[-1])
        found = [np.empty((0, *self.parts[0].shape[1:]), self.dtype)]
        while first < stop:
            number = bisect_right(self.starts, first) - 1
            start, end = self.starts[number], min(stop, self.starts[number + 1])
            found.append(self.parts[number].read(slice(first - start, end - start)))
            first = end
        if len(found) == 2:
            return found[1].astype(self.dtype, copy=False)
        return np.concatenate(found, dtype=self.dtype)


def stacked(*parts: Source) -> Source:
    """Each one's rows in turn, under the first one's name."""
    dtype = np.result_type(*{part.dtype for part in parts})
    starts = offsets_of([len(part) for part in parts]).tolist()
    return replace(
        parts[0],
        reader=_Stack(tuple(replace(part, find_ids=None) for part in parts), starts, dtype),
        shape=(starts[-1], *parts[0].shape[1:]),
        dtype=dtype,
        chunks=max(part.chunks for part in parts),
        streamed=any(part.streamed for part in parts),
    )


@dataclass(frozen=True)
class _Transposed:
    original: Source

    def __getitem__(self, rows: slice) -> Array:
        grid: Any = self.original.reader
        return np.ascontiguousarray(grid[:, rows].T)


def transposed(source: Source) -> Source:
    if len(source.shape) != 2:
        raise InputError(f"{source.name} has shape {source.shape}, so it cannot be transposed")
    if isinstance(source.reader, _Transposed):
        return source.reader.original
    name, shape = source.name, source.shape[::-1]
    if source.sparse is not None:
        return sparse_source(name, source.sparse.T, source.place)
    if not isinstance(source.reader, Grid):
        return loaded_whole(name, partial(_flipped, source), shape, source.dtype, source.place)
    flipped = Source.in_rows(name, _Transposed(source), shape, source.dtype, source.place)
    is_chunked = source.chunks != (1, source.shape[1])
    return replace(flipped, chunks=source.chunks[::-1]) if is_chunked else flipped


def _flipped(source: Source) -> Array:
    return source.read().T


@dataclass(frozen=True)
class _Converted:
    source: Source
    convert: Callable[[Array], Array]

    def __getitem__(self, rows: slice) -> Array:
        return self.convert(self.source.read(rows))


def converted(source: Source, convert: Callable[[Array], Array]) -> Source:
    """``convert`` turns rows into as many rows, and must accept none."""
    empty = convert(np.empty((0, *source.shape[1:]), source.dtype))
    return replace(
        source,
        reader=_Converted(source, convert),
        shape=(len(source), *empty.shape[1:]),
        dtype=empty.dtype,
        chunks=(source.chunks[0], *empty.shape[1:]),
    )
