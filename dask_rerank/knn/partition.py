"""Hierarchical k-means through the store, down to leaves that one task can hold."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from dask_rerank.arrays import Array, ceil_div
from dask_rerank.kernels import kmeans
from dask_rerank.knn import geometry
from dask_rerank.runtime import shuffle
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.buckets import Bucket, records_of
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.folder import Folder

_CLUSTERED_LEVELS = 4  # what is still too large then is mostly copies, and is cut evenly
_CENTRE_ITEMS, _CENTRE_SAMPLES, _MOST_CENTRES = 2048, 32, 4096


class Leaf(NamedTuple):
    """Items with the fields ``row`` and ``vector``."""

    branch: int
    bucket: Bucket


class Vectors(NamedTuple):
    """Items to partition. ``read(piece)`` yields some of their rows with their vectors."""

    total: int
    sample: Array
    read: Callable[[Any], Iterator[tuple[Array, Array]]]
    pieces: Sequence[Any]


class _Split(NamedTuple):
    parent: int
    piece: Bucket
    first: int
    children: range


class _Splitter(NamedTuple):
    """Many centres, of which runs of similar ones share a bucket.

    With one centre a bucket, k-means would cut through every cluster of data that has more
    clusters than there are buckets, and no later level could put them together again.
    """

    centres: Array
    buckets: Array

    @classmethod
    def fit(cls, sample: Array, total: int, count: int, rng: np.random.Generator) -> "_Splitter":
        fine = min(total // _CENTRE_ITEMS, len(sample) // _CENTRE_SAMPLES, _MOST_CENTRES)
        centres = kmeans.fit(sample, max(fine, count) if count > 1 else 1, rng)
        sizes = np.bincount(kmeans.assign(sample, centres), minlength=len(centres))
        middles = np.cumsum(sizes) - sizes / 2
        return cls(centres, np.minimum(middles * count // len(sample), count - 1).astype(np.int32))

    def label(self, vectors: Array) -> Array:
        return np.asarray(self.buckets[kmeans.assign(vectors, self.centres)])

    def store(self, folder: Folder, name: str) -> None:
        write_bundle(folder, name, self._asdict())


def partition(job: Job, data: Vectors, seed: int) -> list[Leaf]:
    width = data.sample.shape[1]
    limit = geometry.leaf_rows(width)
    dtype = np.dtype([("row", "i4"), ("vector", "f4", (width,))])
    centres = job.scratch("centres")
    write_bundle(centres, "sample", {"points": data.sample})
    count = _fan_out(data.total, limit)
    job.map("partition/root", partial(_fit_root, centres, seed, data.total), [count])
    produce = partial(_label_input, data.read, centres)
    buckets = shuffle.scatter(
        job, "partition/0", produce, data.pieces, dtype, lambda _: range(count)
    )
    leaves = [Leaf(branch, bucket) for branch, bucket in enumerate(buckets) if len(bucket)]
    for level in range(1, _CLUSTERED_LEVELS + 1):
        if all(len(leaf.bucket) <= limit for leaf in leaves):
            break
        leaves = _split_large(job, leaves, level, limit, seed)
    return leaves


def _fan_out(count: int, limit: int) -> int:
    # Buckets are uneven, so aim well below the limit.
    return 1 if count <= limit else min(ceil_div(2 * count, limit), shuffle.FAN_OUT)


def _split_large(job: Job, leaves: list[Leaf], level: int, limit: int, seed: int) -> list[Leaf]:
    large = {n: leaf.bucket for n, leaf in enumerate(leaves) if len(leaf.bucket) > limit}
    centres = job.scratch(f"centres/{level}") if level < _CLUSTERED_LEVELS else None
    if centres:
        fit = partial(_fit_bucket, centres, limit, [seed, level])
        job.map(f"partition/centres-{level}", fit, large.items())
    splits, children, taken = [], {}, 0
    for parent, bucket in large.items():
        count = _fan_out(len(bucket), limit) if centres else ceil_div(len(bucket), limit)
        children[parent] = range(taken, taken + count)
        taken, first = taken + count, 0
        for piece in bucket.pieces(limit):
            splits.append(_Split(parent, piece, first, children[parent]))
            first += len(piece)
    produce, dtype = partial(_label_bucket, centres, limit), leaves[0].bucket.dtype
    parts = shuffle.scatter(job, f"partition/{level}", produce, splits, dtype, lambda s: s.children)
    return [
        Leaf(leaf.branch, bucket)
        for number, leaf in enumerate(leaves)
        for bucket in ([parts[n] for n in children[number]] if number in large else [leaf.bucket])
        if len(bucket)
    ]


def _fit_root(folder: Folder, seed: int, total: int, count: int) -> None:
    sample = read_bundle(folder, "sample")["points"]
    _Splitter.fit(sample, total, count, np.random.default_rng(seed)).store(folder, "root")


def _fit_bucket(folder: Folder, limit: int, seed: list[int], task: tuple[int, Bucket]) -> None:
    number, bucket = task
    rng, total = np.random.default_rng([*seed, number]), len(bucket)
    wanted = rng.choice(total, geometry.sample_rows(total, bucket.dtype["vector"].shape[0]), False)
    sample, first = [], 0
    for piece in bucket.pieces(limit // 4):
        inside = np.sort(wanted[(wanted >= first) & (wanted < first + len(piece))])
        sample.append(piece.read()["vector"][inside - first])
        first += len(piece)
    splitter = _Splitter.fit(np.concatenate(sample), total, _fan_out(total, limit), rng)
    splitter.store(folder, str(number))


def _label_input(
    read: Callable[[Any], Iterator[tuple[Array, Array]]], folder: Folder, piece: Any
) -> Iterator[tuple[Array, Array]]:
    splitter = _Splitter(**read_bundle(folder, "root"))
    for rows, vectors in read(piece):
        yield records_of(row=rows, vector=vectors), splitter.label(vectors)


def _label_bucket(
    folder: Folder | None, limit: int, split: _Split
) -> Iterator[tuple[Array, Array]]:
    records = split.piece.read()
    if folder:
        splitter = _Splitter(**read_bundle(folder, str(split.parent)))
        yield records, splitter.label(np.ascontiguousarray(records["vector"]))
    else:
        yield records, (split.first + np.arange(len(records))) // limit
