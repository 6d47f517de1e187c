"""Each metric as a change of the features, followed by a sum that the kernel knows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.kernels.tile import ABSOLUTES, DIVERGENCES, ROOTS, SQUARES

KLD_EPSILON = 1e-10
_LARGEST = 1e15  # squares of this, summed over the widest vector, still fit float32
_UNRELATED = 1e25  # matrix entries past this are markers, and must not set the scale
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _unchanged(values: Array) -> Array:
    return values


def _scaled_to_one(rows: Array) -> Array:
    rows = rows.astype(np.float64)
    peaks = np.abs(rows).max(axis=1, keepdims=True)
    rows /= np.where(peaks > 0, peaks, 1)
    return rows


def _unit_vectors(rows: Array) -> Array:
    # Zero vectors get a direction of their own, at distance 1 from every other vector.
    rows = _scaled_to_one(rows)
    norms = np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]
    return np.concatenate([rows / np.maximum(norms, 1), norms == 0], axis=1, dtype=np.float32)


def _root_distributions(rows: Array) -> Array:
    # Euclidean distance between roots tracks the divergence, so k-means can partition them.
    rows = _scaled_to_one(rows)
    rows = rows / np.maximum(rows.sum(axis=1, keepdims=True), 1) + KLD_EPSILON
    return np.asarray(np.sqrt(rows / rows.sum(axis=1, keepdims=True)))


def _with_logarithms(roots: Array) -> Array:
    shares = np.square(roots)
    return np.stack([shares, np.log(shares)], axis=2).reshape(len(roots), -1)


def _packed_lists(rows: Array) -> Array:
    ids, distances = np.hsplit(rows, 2)
    distances = distances.clip(max=_FLOAT32_MAX / 4).astype(np.float32)
    return np.hstack([ids.astype(np.int32).view(np.float32), distances])


def _minus(rows: Array, offset: Array) -> Array:
    if rows.dtype.kind == "f" or rows.dtype.itemsize < 8:
        return np.asarray(rows - offset)
    # Float64 cannot hold every 64-bit integer, but it can hold each half of one.
    low_half = rows & 0xFFFFFFFF
    return np.asarray(rows - low_half - offset + low_half)


def _row_sizes(rows: Array, metric: str) -> Array:
    """The largest magnitude of each row that is not all zeros."""
    if metric == "precomputed":
        related = np.where(np.abs(rows, dtype=float) < _UNRELATED, rows, 0)
        rows = related if related.any() else rows
    peaks = np.maximum(rows.max(axis=1).astype(float), -rows.min(axis=1).astype(float))
    return np.asarray(peaks[peaks > 0])


@dataclass(frozen=True)
class Metric:
    """``prepare`` gives the stored features, ``lift`` the kernel's, ``finish`` the distance."""

    term: int
    prepare: Callable[[Array], Array] = _unchanged
    lift: Callable[[Array], Array] = _unchanged
    finish: Callable[[Array], Array] = _unchanged


METRICS = {
    "l2": Metric(SQUARES, finish=np.sqrt),
    "cosine": Metric(SQUARES, _unit_vectors, finish=lambda sums: sums / 2),
    "l1": Metric(ABSOLUTES),
    "l0.5": Metric(ROOTS, finish=np.square),
    "kld": Metric(DIVERGENCES, _root_distributions, _with_logarithms),
    "precomputed": Metric(SQUARES),
    "neighbors": Metric(SQUARES, _packed_lists),
}


@dataclass(frozen=True)
class Encoding:
    """Turns a user's rows into float32 without losing what tells them apart.

    Features become ``(row - offset) * scale``. The offset keeps the digits of wide values far
    from zero; the scale, a power of four, keeps sums of squares in range. Stored distances are
    in scaled units. A similarity matrix has a negative scale, and ``ceiling`` is its maximum.
    """

    metric: str
    width: int
    offset: list[float] | None = None
    scale: float = 1.0
    ceiling: float | None = None
    sparse: bool = False

    @classmethod
    def fit(cls, metric: str, sample: Array, ceiling: float | None = None) -> "Encoding":
        width = sample.shape[1]
        if METRICS[metric].prepare is not _unchanged:
            return cls(metric, width)
        offset, sizes = None, _row_sizes(sample, metric)
        if metric != "precomputed" and sample.dtype.itemsize >= 4:
            low, high = sample.min(axis=0).astype(float), sample.max(axis=0).astype(float)
            far = np.abs(low) / 32 > high / 2 - low / 2
            if far.any():
                offset = np.where(far, low, 0)
                shifted = _row_sizes(_minus(sample, offset), metric)
                sizes = shifted if len(shifted) else sizes
        exponent = int(np.median(np.log2(sizes)) / 2) if len(sizes) else 0
        scale = 4.0 ** -max(exponent, -500) if abs(exponent) > 8 else 1.0
        listed = None if offset is None else offset.tolist()
        return cls(metric, width, listed, scale if ceiling is None else -scale, ceiling)

    @property
    def stored_width(self) -> int:
        return self.width + (self.metric == "cosine")

    def encode(self, rows: Array, numbers: Array, name: str) -> Array:
        rows = METRICS[self.metric].prepare(rows)
        if self.metric == "neighbors":
            return rows
        with np.errstate(over="ignore"):
            if self.offset is not None:
                rows = _minus(rows, np.array(self.offset))
            if self.scale != 1:
                rows = rows * np.float64(self.scale)
            encoded = np.require(rows, np.float32, ["C", "W"])
        if self.metric == "precomputed":  # huge values are a common way to say "unrelated"
            return np.asarray(encoded.clip(-_LARGEST, _LARGEST))
        if max(encoded.max(), -encoded.min()) > _LARGEST:
            row = numbers[np.argmax(np.abs(encoded).max(axis=1) > _LARGEST)]
            raise InputError(
                f"row {row} of {name} is too large beside the other rows for float32 distances: "
                f"its values must stay within {_LARGEST / self.scale:.0e}"
            )
        return encoded

    def distances(self, sums: Array) -> Array:
        if self.ceiling is not None:
            sums = sums + np.float32(min(self.ceiling * -self.scale, _LARGEST))
        return np.asarray(np.maximum(METRICS[self.metric].finish(sums), 0))

    def to_stored_units(self, distance: float) -> float:
        return distance * abs(self.scale)

    def to_user_units(self, distances: Array) -> Array:
        if abs(self.scale) == 1:
            return distances
        with np.errstate(over="ignore"):
            unscaled = distances / np.float64(abs(self.scale))
        return np.asarray(unscaled.clip(max=_FLOAT32_MAX), np.float32)

    def as_json(self) -> dict[str, Any]:
        return dict(vars(self))
