"""The stored items with a change spliced in: each added item joins its nearest cell."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, indices_of, ranges_of, spans
from dask_rerank.knn import geometry
from dask_rerank.knn.layout import create_features, create_rows, store_vectors
from dask_rerank.knn.partition import Vectors
from dask_rerank.knn.routing import LEVELS, home_cells
from dask_rerank.knn.space import Space
from dask_rerank.runtime.runner import Job
from dask_rerank.runtime.shuffle import Key, shuffle
from dask_rerank.storage.buckets import Bucket, records_of
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.updates.ids import Renumbering, Splice

_CROWDED = 16  # times the usual size: a cell that has grown so large slows every search


@dataclass(frozen=True)
class Added:
    """``read(piece)`` yields ranges of the added items with their encoded vectors."""

    read: Callable[[Any], Iterator[tuple[slice, Array]]]
    pieces: Sequence[Any]


def splice_items(
    job: Job, old: Space, new: Catalog, change: Renumbering, added: Added
) -> tuple[Splice, bool]:
    """Returns the change in positions, and whether a cell has become crowded."""
    width, ranges = old.encoding.stored_width, old.items.children["cells"]["ranges"].read()
    routed = job.map("store items/route", partial(_nearest_cells, old, added.read), added.pieces)
    cells = np.concatenate([np.empty(0, np.int32), *(part["cells"] for part in routed)])
    dead = job.map(
        "store items/dropped", partial(_dropped, old, change.rows), spans(len(old), 2**18)
    )
    dropped, order = (
        np.concatenate([part["positions"] for part in dead]),
        np.argsort(cells, kind="stable"),
    )
    positions = Splice.store(job.scratch("positions"), len(old), dropped, ranges[cells[order], 1])

    count = len(create_features(new, positions.length, width))
    places, folder = np.empty(len(cells), np.int32), job.scratch("added")
    places[order] = positions.inserted
    write_bundle(folder, "places", {"positions": places, "rows": change.added_rows})
    step = max(create_rows(new, count).chunk_rows, geometry.task_rows(count, width // 4))
    targets = spans(count, step)
    dtype = np.dtype([("target", "i4"), ("row", "i4"), ("vector", "f4", (width,))])
    produce, key = partial(_placed, folder, added.read), Key("target", step, len(targets))
    buckets = shuffle(job, "store items/added", produce, added.pieces or [None], dtype, key)
    write = partial(_write_span, old.items, new, change.rows, positions)
    job.map("store items/features", write, zip(targets, buckets, strict=True))

    sizes = np.diff(np.searchsorted(dropped, ranges), axis=1).ravel()
    sizes = ranges[:, 1] - ranges[:, 0] - sizes + np.bincount(cells, minlength=len(ranges))
    for name in set(LEVELS) & old.items.children.keys():
        new.child(name).tables |= old.items.children[name].tables
    new.child("cells").create("ranges", ranges.shape, "int32", 2**16).write(0, ranges_of(sizes))
    return positions, bool(sizes.max() > _CROWDED * geometry.CELL_ROWS)


def repartition(job: Job, spliced: Catalog, new: Catalog, seed: int) -> None:
    """Partition the items afresh, as a build would."""
    features = spliced["features"]
    size = geometry.sample_rows(*features.shape)
    folder = job.work / "sample"
    job.map("partition/sample", partial(_store_sample, spliced, size, folder), [seed])
    pieces = spans(len(features), 8 * features.chunk_rows)
    sample = read_bundle(folder, "sample")["points"]
    store_vectors(job, new, Vectors(len(features), sample, partial(_stored, spliced), pieces), seed)


def _nearest_cells(
    old: Space, read: Callable[[Any], Iterator[tuple[slice, Array]]], piece: Any
) -> dict[str, Array]:
    return {"cells": np.concatenate([home_cells(old.items, vectors) for _, vectors in read(piece)])}


def _dropped(old: Space, rows: Splice, span: slice) -> dict[str, Array]:
    return {"positions": indices_of(span)[rows.forward(old.items["rows"].read(span)) < 0]}


def _placed(
    folder: Folder, read: Callable[[Any], Iterator[tuple[slice, Array]]], piece: Any
) -> Iterator[Array]:
    places = read_bundle(folder, "places")
    for span, vectors in read(piece) if piece else ():
        yield records_of(target=places["positions"][span], row=places["rows"][span], vector=vectors)


def _write_span(
    old: Catalog, new: Catalog, rows: Splice, positions: Splice, task: tuple[slice, Bucket]
) -> None:
    span, bucket = task
    added, origins = bucket.read(), positions.backward(indices_of(span))
    added = added[np.argsort(added["target"])]
    new_rows = rows.forward(old["rows"].take(origins))
    new_rows[origins < 0] = added["row"]
    new["rows"].write(span.start, new_rows)
    for part in spans(len(origins), 8 * new["features"].chunk_rows):
        vectors = old["features"].take(origins[part], cached=False)
        first, last = np.searchsorted(added["target"] - span.start, [part.start, part.stop])
        vectors[origins[part] < 0] = added["vector"][first:last]
        new["features"].write(span.start + part.start, vectors)


def _store_sample(items: Catalog, size: int, folder: Folder, seed: int) -> None:
    chosen = np.random.default_rng(seed).choice(len(items["features"]), size, replace=False)
    write_bundle(folder, "sample", {"points": items["features"].take(chosen, cached=False)})


def _stored(items: Catalog, span: slice) -> Iterator[tuple[Array, Array]]:
    yield items["rows"].read(span), np.array(items["features"].read(span))
