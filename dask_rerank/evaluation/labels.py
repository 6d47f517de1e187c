"""Class labels, read in pieces so that they need not fit in memory."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.sources import Source
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.table import Table


@dataclass(frozen=True)
class Labels:
    """One label, a number or text, for each id."""

    source: Source
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # the file may change between jobs

    def check_shape(self, count: int, of: str, *, at_least: bool = False) -> None:
        source = self.source
        if not source.shape or source.shape[1:] not in ((), (1,)):
            raise InputError(f"{source.name} has shape {source.shape}; it needs one label a row")
        if len(source) < count or (len(source) > count and not at_least):
            raise InputError(f"{source.name} has {len(source)} labels, but there are {count} {of}")

    def check(self, count: int, of: str, *, at_least: bool = False) -> None:
        """Check the shape, and that no label is missing."""
        self.check_shape(count, of, at_least=at_least)
        source = self.source
        if at_least:  # unused ids may have any label
            return
        for piece in source.pieces() if source.dtype.kind in "fO" else ():
            missing = np.flatnonzero(_are_missing(source.read(piece).ravel()))
            if len(missing):
                raise InputError(f"row {piece.start + missing[0]} of {source.name} has no label")
        classes = self._count(None)[0]
        markers = classes[~self.are_given(classes)]
        # Beside several ordinary classes, -1 is the usual mark of an item without a label.
        is_mark = len(classes) > 3 and (self.is_text or classes[0] == -1)
        if len(markers) and (is_mark or markers[0] == ""):
            raise InputError(
                f"{source.name} holds the label {markers[0].item()!r}, which only `tune` takes to "
                "mean unknown; give each such item a class, or a label of its own"
            )

    def has_pairs(self) -> bool:
        return bool(self._count(None)[1].max() > 1)

    @staticmethod
    def are_given(labels: Array) -> Array:
        """Where only some items are labelled, the others have -1, NaN or empty text."""
        if labels.dtype.kind == "U":
            return np.asarray((labels != "") & (labels != "-1"))
        return np.asarray((labels == labels) & (labels != -1))

    def count_with_company(self) -> int:
        """How many items have a given label that another item shares."""
        classes, sizes = self._count(None)
        return int(sizes[self.are_given(classes) & (sizes > 1)].sum())

    @property
    def is_text(self) -> bool:
        return self._piece(0).dtype.kind == "U"

    def take(self, ids: Array) -> Array:
        pieces = ids // self.source.piece_rows
        numbers = np.flatnonzero(np.bincount(pieces.ravel(), minlength=1)).tolist() or [0]
        found = np.empty(ids.shape, self._piece(numbers[0]).dtype)
        for number in numbers:
            labels, inside = self._piece(number), pieces == number
            found = found.astype(np.result_type(found, labels), copy=False)
            found[inside] = labels[ids[inside] % self.source.piece_rows]
        return found

    def class_sizes(self, wanted: Array, item_ids: Table | None) -> Array:
        """How many items have each of these labels."""
        classes, sizes = CACHE.get((self.token, item_ids), lambda: self._count(item_ids))
        places = np.minimum(np.searchsorted(classes, wanted), len(classes) - 1)
        return np.where(classes[places] == wanted, sizes[places], 0)

    def _count(self, item_ids: Table | None) -> tuple[Array, Array]:
        counted = [np.unique(labels, return_counts=True) for labels in self._of_items(item_ids)]
        names, counts = (np.concatenate(field) for field in zip(*counted, strict=True))
        classes, numbers = np.unique(names, return_inverse=True)
        return classes, np.bincount(numbers, counts).astype(np.int32)

    def _of_items(self, item_ids: Table | None) -> Iterator[Array]:
        if item_ids is None:
            return map(self._piece, range(len(self.source.pieces())))
        return (self.take(item_ids.chunk(number)) for number in range(item_ids.chunk_count))

    def _piece(self, number: int) -> Array:
        def read() -> Array:
            labels = self.source.read(self.source.pieces()[number]).ravel()
            if labels.dtype.kind in "biufU":
                return labels
            if labels.dtype.kind == "O":
                labels = np.where(_are_missing(labels), "", labels)
            return np.array(labels.tolist()).astype(str)

        return CACHE.get((self.token, number), read)


def _are_missing(labels: Array) -> Array:
    return np.asarray((labels != labels) | np.equal(labels, np.array(None)))
