"""A list of item ids for each query, as one padded array that is read by rows."""

from collections.abc import Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, offsets_of
from dask_rerank.errors import InputError
from dask_rerank.formats.opening import open_source
from dask_rerank.formats.sources import Source

PADDING = -1


@dataclass(frozen=True)
class _Ragged:
    """Pads only the rows that are read, since one long list must not widen them all in memory."""

    ids: Array
    starts: Array
    width: int

    def __getitem__(self, rows: slice) -> Array:
        first, stop, _ = rows.indices(len(self.starts) - 1)
        filled = np.arange(self.width) < np.diff(self.starts[first : stop + 1])[:, None]
        padded = np.full(filled.shape, PADDING, np.int64)
        padded[filled] = self.ids[self.starts[first] : self.starts[stop]]
        return padded


def open_id_lists(lists: Any, role: str) -> Source:
    """Open a sequence of lists or sets, or whatever `open_source` opens, padded with -1.

    TREC qrels stay a column of items whose ids are their queries, until `Roster` numbers them.
    """
    role = f"{role} lists"
    is_objects = isinstance(lists, np.ndarray) and lists.dtype.kind == "O" and lists.ndim
    if is_objects or isinstance(lists, list | tuple):
        return from_lists(lists, f"the {role}")
    source = open_source(lists, role)
    if are_pairs(source):
        return source
    if len(source.shape) != 2 or not source.shape[1] or source.dtype.kind not in "iu":
        raise InputError(
            f"{source.name} holds {source.dtype} {source.shape}; it needs a row of whole-number "
            f"ids for each query, padded with {PADDING}"
        )
    return source


def are_pairs(source: Source) -> bool:
    return len(source.shape) == 1 and source.find_ids is not None and not source.by_class


def from_pairs(name: str, queries: Array, items: Array, count: int) -> Source:
    """For each of so many queries, the items that it is paired with."""
    lengths = np.bincount(queries, minlength=count)
    return _padded(name, items[np.argsort(queries, kind="stable")], lengths)


def from_lists(lists: Sequence[Any], name: str) -> Source:
    rows = [_ids_of(row, f"row {number} of {name}") for number, row in enumerate(lists)]
    ids = np.concatenate([np.empty(0, np.int64), *rows])
    return _padded(name, ids, np.array([len(row) for row in rows], np.int64))


def _padded(name: str, ids: Array, lengths: Array) -> Source:
    width = int(lengths.max(initial=1))
    reader = _Ragged(ids, offsets_of(lengths), width)
    return Source.in_rows(name, reader, (len(lengths), width), np.int64, None)


def _ids_of(row: Any, name: str) -> Array:
    with suppress(TypeError, ValueError):
        ids = np.asarray(list(row) if isinstance(row, Set) else row)
        if ids.ndim == 1 and (ids.dtype.kind in "iu" or not len(ids)):
            return ids.astype(np.int64)
    raise InputError(f"{name} is not a list of whole-number ids")
