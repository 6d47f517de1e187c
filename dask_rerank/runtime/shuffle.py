"""Moving records between tasks through the store."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from math import isqrt
from typing import Any, TypeVar

import numpy as np

from dask_rerank.arrays import Array, ceil_div
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.buckets import Bucket, collect, write_run
from dask_rerank.storage.folder import Folder

Item = TypeVar("Item")

FAN_OUT = 256
_PIECE_BYTES = 32 * 2**20


def scatter(
    job: Job,
    step: str,
    produce: Callable[[Item], Iterable[tuple[Array, Array]]],
    items: Iterable[Item],
    dtype: np.dtype[Any],
    buckets: Callable[[Item], range],
) -> list[Bucket]:
    """Sort what ``produce`` yields, records and their labels, into buckets.

    ``buckets(item)`` holds the buckets that the item's labels 0, 1, ... stand for.
    """
    items = list(items)
    folder = job.scratch(step)
    outcomes = job.map(step, partial(_write_runs, folder, produce), enumerate(items))
    segments = [np.empty((0, 5), np.int64)]
    for item, outcome in zip(items, outcomes, strict=True):
        segments.append(outcome["segments"] + [buckets(item).start, 0, 0, 0, 0])
    count = max((buckets(item).stop for item in items), default=0)
    return collect(folder, dtype, np.concatenate(segments), count)


@dataclass(frozen=True)
class Key:
    """Sends a record to target ``record[field] // step``, out of ``targets``."""

    field: str
    step: int
    targets: int


def shuffle(
    job: Job,
    step: str,
    produce: Callable[[Item], Iterable[Array]],
    items: Iterable[Item],
    dtype: np.dtype[Any],
    key: Key,
) -> list[Bucket]:
    """One bucket for each target, with the records that ``produce`` yields for it.

    With many targets it takes two rounds, since one would cost tasks x targets reads.
    """
    group = 1 if key.targets <= FAN_OUT else isqrt(key.targets - 1) + 1
    count = ceil_div(key.targets, group)
    coarse_key = Key(key.field, key.step * group, count)
    labelled = partial(_labelled, produce, coarse_key)
    coarse = scatter(job, f"{step}/1", labelled, items, dtype, lambda _: range(count))
    if group == 1:
        return coarse
    pieces = [
        (number * group, piece)
        for number, bucket in enumerate(coarse)
        for piece in bucket.pieces(_PIECE_BYTES // dtype.itemsize)
    ]
    relabelled = partial(_labelled, _reread, Key(key.field, key.step, group))
    fine = scatter(
        job, f"{step}/2", relabelled, pieces, dtype, lambda p: range(p[0], count * group)
    )
    job.scratch(f"{step}/1").delete_all()
    return (fine or coarse[:1] * key.targets)[: key.targets]


def _write_runs(
    folder: Folder, produce: Callable[[Any], Iterable[tuple[Array, Array]]], task: tuple[int, Any]
) -> dict[str, Array]:
    number, item = task
    segments = [np.empty((0, 5), np.int64)]
    for run, (records, labels) in enumerate(produce(item)):
        segments.append(write_run(folder, number, run, records, labels))
    return {"segments": np.concatenate(segments)}


def _labelled(
    produce: Callable[[Any], Iterable[Array]], key: Key, item: Any
) -> Iterator[tuple[Array, Array]]:
    for records in produce(item):
        yield records, records[key.field] // key.step % key.targets


def _reread(piece: tuple[int, Bucket]) -> Iterator[Array]:
    yield piece[1].read()
