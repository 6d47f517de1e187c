"""The first pass over an input: check it, fingerprint it and sample it. It writes nothing."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from xxhash import xxh3_128_hexdigest

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.errors import InputError
from dask_rerank.formats.sources import Source
from dask_rerank.knn import geometry
from dask_rerank.knn.metrics import Encoding
from dask_rerank.runtime.runner import Runner
from dask_rerank.settings import MAX_DIMENSIONS, MAX_ITEMS, Settings

_SCALE_ROWS = 64  # a matrix is sampled only for its scale
_ROUNDING = 1e-5  # of the largest distance: what 1 - cos can leave below zero


class Piece(NamedTuple):
    rows: slice
    digest: str


class _Findings(NamedTuple):
    digest: str
    sample: Array
    lowest: float
    lowest_row: int
    highest: float
    high_diagonals: int


@dataclass(frozen=True)
class Surveyed:
    """An input that has passed its checks, with the encoding under which it is read."""

    source: Source
    encoding: Encoding
    pieces: list[Piece]

    def __len__(self) -> int:
        return len(self.source)

    @property
    def fingerprint(self) -> str:
        parts = [str(self.source.shape), str(self.source.dtype), *(p.digest for p in self.pieces)]
        return hashlib.sha256(" ".join(parts).encode()).hexdigest()

    @property
    def reader(self) -> "PieceReader":
        return PieceReader(self.source, self.encoding)


@dataclass(frozen=True)
class PieceReader:
    source: Source
    encoding: Encoding

    def read(self, piece: Piece, step: int | None = None) -> Iterator[tuple[slice, Array]]:
        """Row ranges of the piece with their encoded values, if it is as it was surveyed."""
        rows, name = self.source.read(piece.rows), self.source.name
        if _digest(rows) != piece.digest:
            raise InputError(f"{name} changed while it was being read; run the job again")
        first = piece.rows.start
        for part in spans(len(rows), step or self.source.working_rows):
            span = slice(first + part.start, first + part.stop)
            yield span, self.encoding.encode(rows[part], indices_of(span), name)


def check_table(source: Source) -> None:
    if len(source.shape) != 2:
        raise InputError(f"{source.name} has shape {source.shape}; it needs one row for each item")
    if source.dtype.kind not in "biuf":
        raise InputError(f"{source.name} holds {source.dtype}; it needs real numbers")
    if 0 in source.shape:
        raise InputError(f"{source.name} is empty: its shape is {source.shape}")
    if len(source) > MAX_ITEMS:
        raise InputError(f"{source.name} has {len(source):,} rows; the limit is {MAX_ITEMS:,}")


def check_database(source: Source, settings: Settings) -> None:
    """Refuse what the shape alone rules out."""
    check_table(source)
    count, width = source.shape
    if settings.metric == "precomputed" and count != width:
        raise InputError(f"{source.name} is {count} x {width}; a precomputed matrix must be square")
    if settings.metric not in ("precomputed", "neighbors") and width > MAX_DIMENSIONS:
        raise InputError(f"{source.name} has {width:,} dimensions; the limit is {MAX_DIMENSIONS:,}")


def check_queries(source: Source, encoding: Encoding) -> None:
    check_table(source)
    if source.shape[1] != encoding.width:
        unit = "items" if encoding.metric == "precomputed" else "dimensions"
        raise InputError(
            f"{source.name} has {source.shape[1]} columns, "
            f"but the index has {encoding.width} {unit}"
        )


def survey_database(runner: Runner, source: Source, settings: Settings) -> tuple[Surveyed, Array]:
    """The checked input, and an encoded sample of its rows. ``settings`` name one metric."""
    (count, width), metric = source.shape, str(settings.metric)
    size = min(
        geometry.sample_rows(count, width), _SCALE_ROWS if metric == "precomputed" else count
    )
    sampled = np.sort(np.random.default_rng(settings.seed).choice(count, size, replace=False))
    pieces, findings = _survey(runner, source, metric, sampled)
    if metric == "precomputed" and not settings.similarity:
        if 2 * sum(found.high_diagonals for found in findings) > count:
            raise InputError(
                f"{source.name} looks like similarities, not distances: its diagonal is high in "
                "its rows; pass --similarity, or set the diagonal to 0 if they are distances"
            )
        _check_distances(source, findings)
    sample = np.concatenate([found.sample for found in findings])
    ceiling = max(found.highest for found in findings) if settings.similarity else None
    del findings
    encoding = Encoding.fit(metric, sample[:: 1 + sample.size // 2**21], ceiling)
    encoded = np.empty((size, encoding.stored_width), np.float32)
    for part in spans(size, 1 + 2**20 // width):
        encoded[part] = encoding.encode(sample[part], sampled[part], source.name)
    return Surveyed(source, encoding, pieces), encoded


def survey_queries(runner: Runner, source: Source, encoding: Encoding) -> Surveyed:
    pieces, findings = _survey(runner, source, encoding.metric, np.empty(0, int))
    if encoding.metric == "precomputed" and encoding.ceiling is None:
        _check_distances(source, findings)
    return Surveyed(source, encoding, pieces)


def _survey(
    runner: Runner, source: Source, metric: str, sampled: Array
) -> tuple[list[Piece], list[_Findings]]:
    ranges = source.pieces()
    samples = np.split(sampled, np.searchsorted(sampled, [rows.start for rows in ranges[1:]]))
    findings = runner.map(
        "check input", partial(_inspect, source, metric), zip(ranges, samples, strict=True)
    )
    return [Piece(rows, f.digest) for rows, f in zip(ranges, findings, strict=True)], findings


def _inspect(source: Source, metric: str, task: tuple[slice, Array]) -> _Findings:
    span, sampled = task
    rows = source.read(span)
    # NaN and infinity both show in a row's extremes.
    lows, highs = rows.min(axis=1).astype(float), rows.max(axis=1).astype(float)
    finite = np.isfinite(lows) & np.isfinite(highs)
    if not finite.all():
        row = span.start + int(np.argmin(finite))
        raise InputError(f"row {row} of {source.name} holds NaN or infinity")
    if metric == "kld" and lows.min() < 0:
        row = span.start + int(np.argmax(lows < 0))
        raise InputError(f"row {row} of {source.name} is negative, which kld does not allow")
    high_diagonals = 0
    if metric == "precomputed" and len(source) == source.shape[1]:
        diagonal = rows.diagonal(span.start)
        with np.errstate(over="ignore"):
            means = rows.mean(axis=1, dtype=float)
        high_diagonals = int(np.sum((diagonal > means) & (diagonal > lows)))
    lowest_row = span.start + int(np.argmin(lows))
    sample = rows[sampled - span.start]
    return _Findings(_digest(rows), sample, lows.min(), lowest_row, highs.max(), high_diagonals)


def _check_distances(source: Source, findings: list[_Findings]) -> None:
    worst = min(findings, key=lambda found: found.lowest)
    if worst.lowest < -_ROUNDING * max(found.highest for found in findings):
        raise InputError(
            f"row {worst.lowest_row} of {source.name} holds the negative distance "
            f"{worst.lowest:g}; a matrix of similarities needs --similarity"
        )


def _digest(rows: Array) -> str:
    return xxh3_128_hexdigest(np.ascontiguousarray(rows).data)
