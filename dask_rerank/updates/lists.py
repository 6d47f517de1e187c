"""Neighbour lists after a change, with a new search only for the items that need one."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, Lists, indices_of, spans
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.mend import mend_lists
from dask_rerank.kernels.scan import Searchable, Visits, scan
from dask_rerank.knn import geometry
from dask_rerank.knn.metrics import METRICS
from dask_rerank.knn.space import Space
from dask_rerank.runtime.runner import Job
from dask_rerank.runtime.shuffle import Key, shuffle
from dask_rerank.storage.buckets import Bucket, records_of
from dask_rerank.storage.table import Table
from dask_rerank.updates.ids import Splice

_NEWCOMERS = 8  # a list that more added items enter is searched afresh


def mend_neighbors(job: Job, old: Space, new: Space, positions: Splice) -> None:
    moved = Table(job.scratch("moved"), (len(old),), "int32", old.items["rows"].chunk_rows)
    job.map("find neighbors/moves", partial(_store_moves, positions, moved), spans(len(old), 2**18))
    step = geometry.task_rows(len(new), new.neighbors.length)
    targets, width = spans(len(new), step), new.encoding.stored_width
    dtype = np.dtype([("target", "i4"), ("position", "i4"), ("vector", "f4", (width,))])
    produce, key = partial(_announce, new, positions, step), Key("target", 1, len(targets))
    buckets = shuffle(job, "find neighbors/announce", produce, targets, dtype, key)
    mend = partial(_mend_span, old, new, positions, moved)
    job.map("find neighbors/mend", mend, zip(targets, buckets, strict=True))


def _store_moves(positions: Splice, moved: Table, span: slice) -> None:
    moved.write(span.start, positions.forward(indices_of(span)))


def _announce(space: Space, positions: Splice, step: int, span: slice) -> Iterator[Array]:
    """Send each added item to the tasks whose cells it would probe."""
    first, last = np.searchsorted(positions.inserted, [span.start, span.stop])
    added, tasks = positions.inserted[first:last], len(spans(len(space), step))
    probes = space.probes_for(space.neighbors.with_spares().length)
    for part in spans(len(added), max(1, space.batch_rows // min(probes or tasks, tasks))):
        vectors = space.items["features"].take(added[part], cached=False)
        if probes is None:
            targets = np.tile(np.arange(tasks), (len(vectors), 1))
        else:
            ranges = space.items.children["cells"]["ranges"].take(space.route(vectors, probes))
            targets = ((ranges - [0, 1]).clip(0, len(space) - 1) // step).reshape(len(vectors), -1)
        item, target = np.divmod(
            np.unique(np.arange(len(vectors))[:, None] * tasks + targets), tasks
        )
        yield records_of(
            target=target.astype(np.int32),
            position=added[part][item].astype(np.int32),
            vector=vectors[item],
        )


def _mend_span(
    old: Space, new: Space, positions: Splice, moved: Table, task: tuple[slice, Bucket]
) -> None:
    span, bucket = task
    own = indices_of(span)
    origins = positions.backward(own)
    before = old.neighbors.with_spares().take(origins)
    renamed = np.where(before.positions >= 0, moved.take(before.positions), -1)
    lists, known = mend_lists(before._replace(positions=renamed), _newcomers(new, span, bucket))
    stale = np.flatnonzero((known < new.neighbors.length) | (origins < 0))
    lists.assign(stale, new.nearest_to_items(own[stale], lists.positions.shape[1]))
    new.neighbors.write(span.start, lists)


def _newcomers(space: Space, span: slice, bucket: Bucket) -> Lists:
    """For each item of the span, the nearest of the added items that were announced to it."""
    best, term = Best.empty(span.stop - span.start, _NEWCOMERS), METRICS[space.encoding.metric].term
    added = [np.empty(0, np.int32)]
    for piece in bucket.pieces(space.batch_rows):
        records, first = piece.read(), sum(map(len, added))
        panels = Searchable.pack(term, space.lift(records["vector"]), first)
        added.append(records["position"].copy())
        for part in spans(len(best.keys), space.batch_rows):
            items = space.items["features"].read(
                slice(span.start + part.start, span.start + part.stop)
            )
            nobody, visits = np.full(len(items), -1, np.int32), Visits.everything(len(items))
            scan(panels, np.array(space.lift(items)), nobody, visits, best.select(part))
    numbers, distances = space.finish(best)
    return Lists(np.concatenate([*added, [-1]], dtype=np.int32)[numbers], distances)
