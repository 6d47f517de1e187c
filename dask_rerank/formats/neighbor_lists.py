"""Neighbour lists from elsewhere, as one source whose rows hold ids and then distances."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.id_lists import PADDING, open_id_lists
from dask_rerank.formats.opening import open_source
from dask_rerank.formats.sources import Source

_KEYS = (("indices", "distances"), ("neighbors", "distances"), ("ids", "distances"), ("I", "D"))
_ROUNDING = 1e-3  # of a similarity, or of a list's largest distance
# Ranks stand in for missing distances, as if the items filled a space of so many dimensions.
_DIMENSIONS = 8
_FAISS_INNER_PRODUCT, _FAISS_L2 = 0, 1


@dataclass(frozen=True)
class NeighborLists:
    """Each row's nearest items, nearest first. Pass it in place of the data or the queries.

    Attributes
    ----------
    indices
        The items' row numbers, padded with -1. An item may list itself.
    distances
        Their distances, not squared, if they are known.
    similarity
        They are cosine similarities instead.
    """

    indices: Any
    distances: Any = None
    similarity: bool = False

    @classmethod
    def from_faiss(cls, index: Any, vectors: Any, k: int = 100) -> "NeighborLists":
        """Search a faiss index. Under inner products, the vectors must have length 1."""
        values, indices = index.search(np.asarray(vectors, np.float32), k + 1)
        if index.metric_type == _FAISS_L2:
            values = np.sqrt(np.maximum(values, 0))
        return cls(indices, values, index.metric_type == _FAISS_INNER_PRODUCT)

    @classmethod
    def among(cls, parts: tuple[Any, ...], similarity: bool) -> "NeighborLists":
        """Ids and distances, ids alone, or one file that holds both under the usual names."""
        if len(parts) > 2:
            raise InputError(f"neighbour lists are ids and distances, not {len(parts)} inputs")
        if len(parts) == 1 and isinstance(parts[0], str | os.PathLike):
            for keys in _KEYS:
                with suppress(InputError):
                    both = [open_source(f"{os.fspath(parts[0])}:{key}", "lists") for key in keys]
                    return cls(both[0], both[1], similarity)
        return cls(parts[0], parts[1] if len(parts) > 1 else None, similarity)

    def open(self, role: str, items: int | None = None, length: int | None = None) -> Source:
        """For new queries, give the index's number of ``items`` and its lists' ``length``."""
        ids = open_id_lists(self.indices, role)
        values = None if self.distances is None else open_source(self.distances, "distances")
        if len(ids.shape) != 2 or ids.shape[1] < 2 - bool(length):
            raise InputError(f"{ids.name} has shape {ids.shape}; it needs two or more ids a row")
        if values is not None and (values.shape != ids.shape or values.dtype.kind not in "iuf"):
            raise InputError(
                f"{ids.name} has shape {ids.shape}, but its distances, {values.name}, are "
                f"{values.dtype} {values.shape}"
            )
        length, parts = length or ids.shape[1], [ids, *([] if values is None else [values])]
        reader = _Reader(ids, values, self.similarity, items or len(ids), length, not items)
        place = None if any(part.is_held for part in parts) else ids.place
        return replace(
            Source.in_rows(ids.name, reader, (len(ids), 2 * length), float, place),
            metric="neighbors",
            streamed=any(part.streamed for part in parts),
            ids_place=parts[-1].place,
        )


@dataclass(frozen=True)
class _Reader:
    """Unknown distances are the negated ones that ranks suggest."""

    ids: Source
    values: Source | None
    similarity: bool
    items: int
    length: int
    are_items: bool

    def __getitem__(self, rows: slice) -> Array:
        ids, first = self.ids.read(rows).astype(np.int64), rows.start or 0
        ordered = np.sort(ids, axis=1)
        repeats = (ordered[:, 1:] == ordered[:, :-1]) & (ordered[:, 1:] != PADDING)
        outside = (ids < PADDING) | (ids >= self.items)
        _refuse(self.ids, first, outside, f"names a row outside 0 to {self.items - 1:,}")
        _refuse(self.ids, first, repeats, "names an item twice")
        own = first + np.arange(len(ids))[:, None] if self.are_items else PADDING
        is_alone = np.all((ids == PADDING) | (ids == own), axis=1, keepdims=True)
        _refuse(self.ids, first, is_alone & (self.items > 1), "has no neighbour")
        if self.values is None:
            distances = -((1.0 + np.indices(ids.shape)[1]) ** (1 / _DIMENSIONS))
        else:
            distances = self._distances(self.values, rows, ids == PADDING)
        found, kept = np.zeros((len(ids), 2, self.length)), min(self.length, ids.shape[1])
        found[:, 0] = PADDING
        found[:, 0, :kept], found[:, 1, :kept] = ids[:, :kept], distances[:, :kept]
        return found.reshape(len(ids), -1)

    def _distances(self, source: Source, rows: slice, padding: Array) -> Array:
        values, first = np.where(padding, 0, source.read(rows).astype(float)), rows.start or 0
        _refuse(source, first, ~np.isfinite(values), "holds NaN or infinity")
        if self.similarity:
            fault = "is above 1, so it holds no cosine similarities; leave the values out"
            _refuse(source, first, values > 1 + _ROUNDING, fault)
            values = np.where(padding, 0, 1 - values)
        slack = _ROUNDING * np.abs(values).max(axis=1, keepdims=True).clip(self.similarity)
        sorted_values = np.maximum.accumulate(values.clip(0), axis=1)
        fault = (
            "rises" if self.similarity else "falls or is negative; similarities need --similarity"
        )
        _refuse(source, first, (values < sorted_values - slack) & ~padding, fault)
        return np.asarray(sorted_values)


def _refuse(source: Source, first: int, faults: Array, fault: str) -> None:
    for row in np.flatnonzero(faults.any(axis=1))[:1]:
        raise InputError(f"row {first + row} of {source.name} {fault}")
