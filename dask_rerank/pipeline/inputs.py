"""Inputs that come in several parts: fused descriptors, and items followed by queries."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, indices_of
from dask_rerank.errors import InputError
from dask_rerank.formats.sources import Source, open_source
from dask_rerank.knn.metrics import Encoding
from dask_rerank.knn.survey import Piece, PieceReader, check_queries, survey_queries
from dask_rerank.runtime.runner import Runner

Sources = tuple[Source, ...]


class Fused:
    """Several descriptors of the same items, in the same order: features, matrices or both.

    Pass it in place of the data, and likewise in place of the queries.
    """

    def __init__(self, *descriptors: Any) -> None:
        if not descriptors:
            raise InputError("Fused needs at least one input")
        self.descriptors = descriptors


def open_sources(data: Any, role: str) -> Sources:
    """One source for each descriptor; none for None."""
    if data is None:
        return ()
    parts = data.descriptors if isinstance(data, Fused) else [data]
    first, *others = sources = tuple(open_source(part, role) for part in parts)
    for other in others:
        if other.shape[:1] != first.shape[:1]:
            raise InputError(
                f"fused inputs need the same rows, but {first.name} has shape {first.shape} "
                f"and {other.name} has {other.shape}"
            )
    return sources


def open_single(data: Any) -> Source:
    if isinstance(data, Fused):
        raise InputError("only `run`, `rerank` and `Index` take several inputs")
    return open_source(data, "data")


def check_like(sources: Sources, encodings: Sequence[Encoding]) -> None:
    """Check that new rows have the descriptors of an index."""
    if len(sources) != len(encodings):
        raise InputError(
            f"the index has {len(encodings)} descriptors, but {len(sources)} were given"
        )
    for source, encoding in zip(sources, encodings, strict=True):
        check_queries(source, encoding)


@dataclass(frozen=True)
class RowsReader:
    readers: tuple[PieceReader, ...]

    def read(self, piece: Piece, step: int) -> Iterator[tuple[slice, Array]]:
        """Row ranges of the piece, with every descriptor's encoded values side by side."""
        first, *others = self.readers
        step = min(step, *(reader.source.working_rows for reader in self.readers))
        for span, vectors in first.read(piece, step):
            rest = [
                r.encoding.encode(r.source.read(span), indices_of(span), r.source.name)
                for r in others
            ]
            yield span, np.hstack([vectors, *rest]) if rest else vectors


@dataclass(frozen=True)
class NewRows:
    """Checked queries, or items to add."""

    reader: RowsReader
    pieces: list[Piece]
    fingerprints: list[str]

    @classmethod
    def survey(
        cls, runner: Runner, sources: Sequence[Source], encodings: Sequence[Encoding]
    ) -> "NewRows":
        parts = [survey_queries(runner, *pair) for pair in zip(sources, encodings, strict=True)]
        reader = RowsReader(tuple(part.reader for part in parts))
        return cls(reader, parts[0].pieces, [part.fingerprint for part in parts])

    def __len__(self) -> int:
        return int(self.pieces[-1].rows.stop)

    @property
    def width(self) -> int:
        return sum(reader.encoding.stored_width for reader in self.reader.readers)


@dataclass(frozen=True)
class _Stack:
    upper: Source
    lower: Source

    def __getitem__(self, rows: slice) -> Array:
        seam, parts = len(self.upper), []
        if rows.start < seam:
            parts.append(self.upper.read(slice(rows.start, min(rows.stop, seam))))
        if rows.stop > seam:
            parts.append(self.lower.read(slice(max(rows.start - seam, 0), rows.stop - seam)))
        return np.concatenate(parts, dtype=np.result_type(self.upper.dtype, self.lower.dtype))


def stacked(items: Source, queries: Source) -> Source:
    """The items' rows followed by the queries'."""
    return replace(
        items,
        reader=_Stack(items, queries),
        shape=(len(items) + len(queries), items.shape[1]),
        dtype=np.result_type(items.dtype, queries.dtype),
    )
