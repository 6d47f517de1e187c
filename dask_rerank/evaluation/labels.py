"""Class labels, read in pieces so that they need not fit in memory."""

import uuid
from dataclasses import dataclass, field

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.evaluation.lookup import places_among
from dask_rerank.formats.sources import Source
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.names import decoded


@dataclass(frozen=True)
class Labels:
    """One label, a number or text, for each id. A label's code is its place in `classes`."""

    source: Source
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # the file may change between jobs

    def check_shape(self, count: int, of: str, *, at_least: bool = False) -> None:
        source = self.source
        if not source.shape or source.shape[1:] not in ((), (1,)):
            raise InputError(f"{source.name} has shape {source.shape}; it needs one label a row")
        if len(source) < count or (len(source) > count and not at_least):
            raise InputError(f"{source.name} has {len(source)} labels, but there are {count} {of}")

    def check_given(self, *, minus_one: bool) -> None:
        """Check that no label is missing. With ``minus_one``, -1 is a label like any other."""
        source, classes = self.source, self.classes
        for piece in source.pieces() if source.dtype.kind in "fO" else ():
            missing = np.flatnonzero(_are_missing(source.read(piece).ravel()))
            if len(missing):
                raise InputError(f"row {piece.start + missing[0]} of {source.name} has no label")
        markers = classes[~self.are_given]
        # Beside several ordinary classes, -1 is the usual mark of an item without a label.
        is_mark = not minus_one and len(classes) > 3 and (self.is_text or classes[0] == -1)
        if len(markers) and (is_mark or markers[0] == ""):
            raise InputError(
                f"{source.name} holds the label {markers[0].item()!r}, which only `tune` takes to "
                "mean unknown; give each such item a class, or a label of its own"
            )

    @property
    def classes(self) -> Array:
        def find() -> Array:
            distinct = [np.unique(self._read(piece)) for piece in self.source.pieces()]
            return np.unique(np.concatenate(distinct))

        return CACHE.get((self.token, "classes"), find)

    @property
    def are_given(self) -> Array:
        """For each class. Where only some items are labelled, the others have -1, NaN or ""."""
        classes = self.classes
        if self.is_text:
            return np.asarray((classes != "") & (classes != "-1"))
        return np.asarray((classes == classes) & (classes != -1))

    @property
    def is_text(self) -> bool:
        return self.classes.dtype.kind == "U"

    def codes(self, ids: Array) -> Array:
        rows = self.source.piece_rows
        if len(self.source) <= rows:
            return self._piece_codes(0).take(ids)
        pieces, found = ids // rows, np.empty(ids.shape, np.int32)
        for number in np.flatnonzero(np.bincount(pieces.ravel())).tolist():
            inside = pieces == number
            found[inside] = self._piece_codes(number).take(ids[inside] - number * rows)
        return found

    def codes_in(self, other: "Labels", ids: Array) -> Array:
        """The codes that these ids' labels have in ``other``, or -1."""
        codes = self.codes(ids)
        return codes if other is self else places_among(other.classes, self.classes[codes])

    def _piece_codes(self, number: int) -> Array:
        def encode() -> Array:
            labels = self._read(self.source.pieces()[number])
            return np.searchsorted(self.classes, labels).astype(np.int32)

        return CACHE.get((self.token, number), encode)

    def _read(self, piece: slice) -> Array:
        labels = self.source.read(piece).ravel()
        if labels.dtype.kind in "biufU":
            return labels
        if labels.dtype.kind == "O":
            labels = np.where(_are_missing(labels), "", labels)
        return np.array(decoded(labels).tolist()).astype(str)


def _are_missing(labels: Array) -> Array:
    return np.asarray((labels != labels) | np.equal(labels, np.array(None)))
