"""Looking up rows of one table by the values of another, when those lie all over it.

`Table.take` would have each task read the whole source. Here requests and answers are shuffled.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.runtime.runner import Job
from dask_rerank.runtime.shuffle import Key, shuffle
from dask_rerank.storage.buckets import Bucket, records_of
from dask_rerank.storage.table import Table

TASK_ROWS = 2**20

_REQUEST = np.dtype([("target", "i4"), ("value", "i4")])


def invert(job: Job, step: str, order: Table, out: Table) -> None:
    """``out[order[i]] = i``, for a permutation."""
    _store(job, step, out, _requests(job, step, order, out))


def gather(job: Job, step: str, source: Table, order: Table, out: Table) -> None:
    """``out[i] = source[order[i]]``, for a permutation."""
    requests, key = _requests(job, step, order, source), _key(out)
    dtype = np.dtype([("target", "i4"), ("value", out.dtype)])
    answers = shuffle(job, f"{step}/answer", partial(_answer, source), requests, dtype, key)
    _store(job, step, out, answers)


def _key(table: Table) -> Key:
    step = max(TASK_ROWS, table.chunk_rows)  # both are powers of two
    return Key("target", step, len(spans(len(table), step)))


def _requests(job: Job, step: str, order: Table, asked: Table) -> list[Bucket]:
    ranges = spans(len(order), _key(order).step)
    return shuffle(job, f"{step}/ask", partial(_ask, order), ranges, _REQUEST, _key(asked))


def _ask(order: Table, span: slice) -> Iterator[Array]:
    yield records_of(target=order.read(span), value=indices_of(span))


def _answer(source: Table, bucket: Bucket) -> Iterator[Array]:
    asked = bucket.read()
    yield records_of(target=asked["value"], value=source.take(asked["target"], cached=False))


def _store(job: Job, step: str, out: Table, buckets: list[Bucket]) -> None:
    job.map(f"{step}/store", partial(store_bucket, out), buckets)
    job.scratch(step).delete_all()


def store_bucket(out: Table, bucket: Bucket) -> None:
    """Write the values of records whose targets are consecutive rows."""
    records = bucket.read_in_order("target")
    out.write(int(records["target"][0]), records["value"])
