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


def partition(job: Job, data: Vectors, seed: int) -> list[Leaf]:
    width = data.sample.shape[1]
    limit = geometry.leaf_rows(width)
    dtype = np.dtype([("row", "i4"), ("vector", "f4", (width,))])
    centres = job.scratch("centres")
    write_bundle(centres, "sample", {"points": data.sample})
    count = _fan_out(data.total, limit)
    job.map("partition/root", partial(_fit_root, centres, seed), [count])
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
    # Clusters are uneven, so aim well below the limit.
    return 1 if count <= limit else min(ceil_div(3 * count, limit), shuffle.FAN_OUT)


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


def _fit_root(centres: Folder, seed: int, count: int) -> None:
    sample = read_bundle(centres, "sample")["points"]
    write_bundle(
        centres, "root", {"points": kmeans.fit(sample, count, np.random.default_rng(seed))}
    )


def _fit_bucket(centres: Folder, limit: int, seed: list[int], task: tuple[int, Bucket]) -> None:
    number, bucket = task
    rng, count = np.random.default_rng([*seed, number]), _fan_out(len(bucket), limit)
    wanted = rng.choice(len(bucket), min(count * kmeans.SAMPLE_PER_CENTRE, limit), replace=False)
    sample, first = [], 0
    for piece in bucket.pieces(limit):
        inside = np.sort(wanted[(wanted >= first) & (wanted < first + len(piece))])
        sample.append(piece.read()["vector"][inside - first])
        first += len(piece)
    write_bundle(centres, str(number), {"points": kmeans.fit(np.concatenate(sample), count, rng)})


def _label_input(
    read: Callable[[Any], Iterator[tuple[Array, Array]]], centres: Folder, piece: Any
) -> Iterator[tuple[Array, Array]]:
    points = read_bundle(centres, "root")["points"]
    for rows, vectors in read(piece):
        yield records_of(row=rows, vector=vectors), kmeans.assign(vectors, points)


def _label_bucket(
    centres: Folder | None, limit: int, split: _Split
) -> Iterator[tuple[Array, Array]]:
    records = split.piece.read()
    if centres:
        points = read_bundle(centres, str(split.parent))["points"]
        yield records, kmeans.assign(np.ascontiguousarray(records["vector"]), points)
    else:
        yield records, (split.first + np.arange(len(records))) // limit
