"""Storing the items so that similar ones are adjacent.

An item's place in that order is its *position*; the table ``rows`` maps it back to the input.
Runs of positions form cells, runs of cells form leaves, and runs of leaves form branches.
Each of those levels has ``centres`` and ``ranges``, by which a search finds its way down.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, indices_of, offsets_of, spans
from dask_rerank.kernels import kmeans
from dask_rerank.knn import geometry
from dask_rerank.knn.partition import Vectors, partition
from dask_rerank.knn.survey import Piece, PieceReader, Surveyed
from dask_rerank.runtime.concatenate import concatenate
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.buckets import Bucket
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.table import Table

LEVELS = ("cells", "leaves", "branches")
FLAT_LIMIT = 2048  # a level with no more centres than this needs none above it


def store_items(job: Job, items: Catalog, data: Surveyed, sample: Array, seed: int) -> None:
    items.facts["encoding"] = data.encoding.as_json()
    if data.encoding.metric == "precomputed":
        _store_matrix(job, items, data)
    else:
        read = partial(_numbered, data.reader)
        store_vectors(job, items, Vectors(len(data), sample, read, data.pieces), seed)


def create_rows(items: Catalog, count: int) -> Table:
    return items.create("rows", (count,), "int32", geometry.block_rows(count))


def create_features(items: Catalog, count: int, width: int) -> Table:
    chunk_rows = geometry.feature_chunk_rows(count, width)
    return items.create("features", (count, width), "float32", chunk_rows)


def ranges_of(sizes: Array | list[int], first: int = 0) -> Array:
    starts = offsets_of(sizes) + first
    return np.stack([starts[:-1], starts[1:]], axis=1).astype(np.int32)


def _store_matrix(job: Job, items: Catalog, data: Surveyed) -> None:
    count, source = len(data), data.source
    step = max(n for n in range(1, source.working_rows + 1) if source.piece_rows % n == 0)
    matrix = items.create("features", (count, count), "float32", step)
    job.map("store items/matrix", partial(_copy_rows, data.reader, matrix), data.pieces)
    ranges = spans(count, create_rows(items, count).chunk_rows)
    lengths = [span.stop - span.start for span in ranges]
    concatenate(job, "store items/rows", items["rows"], indices_of, ranges, lengths)


def _copy_rows(reader: PieceReader, matrix: Table, piece: Piece) -> None:
    for span, values in reader.read(piece, matrix.chunk_rows):
        matrix.write(span.start, values)


def _numbered(reader: PieceReader, piece: Piece) -> Iterator[tuple[Array, Array]]:
    for span, vectors in reader.read(piece):
        yield indices_of(span), vectors


def store_vectors(job: Job, items: Catalog, data: Vectors, seed: int) -> None:
    leaves, width, folder = partition(job, data, seed), data.sample.shape[1], job.scratch("leaves")
    sizes = [len(leaf.bucket) for leaf in leaves]
    parts = list(enumerate(leaf.bucket for leaf in leaves))
    tasks = zip(parts, offsets_of(sizes).tolist(), strict=False)
    summaries = job.map("partition/cells", partial(_cut_leaf, folder, seed), tasks)
    cell_counts = [int(summary["cells"]) for summary in summaries]

    features = create_features(items, data.total, width)
    concatenate(job, "store items/features", features, partial(_ordered, folder), parts, sizes)
    cells = _create_level(items, "cells", sum(cell_counts), width)
    for name, table, lengths in (
        ("rows", create_rows(items, data.total), sizes),
        ("centres", cells["centres"], cell_counts),
        ("ranges", cells["ranges"], cell_counts),
    ):
        load = partial(_stored_field, folder, name)
        concatenate(job, f"store items/{name}", table, load, range(len(leaves)), lengths)

    if sum(cell_counts) > FLAT_LIMIT:
        centres = np.stack([summary["centre"] for summary in summaries])
        _store_level(items, "leaves", centres, cell_counts)
        if len(leaves) > FLAT_LIMIT:
            _, branches, counts = np.unique(
                [leaf.branch for leaf in leaves], return_inverse=True, return_counts=True
            )
            _store_level(items, "branches", kmeans.means(centres, branches), counts)
    job.scratch("").delete_all()


def _create_level(items: Catalog, name: str, count: int, width: int) -> Catalog:
    level = items.child(name)
    chunk_rows = geometry.feature_chunk_rows(8 * count, width)
    level.create("centres", (count, width), "float32", chunk_rows)
    level.create("ranges", (count, 2), "int32", 2**16)
    return level


def _store_level(items: Catalog, name: str, centres: Array, sizes: Array | list[int]) -> None:
    level = _create_level(items, name, *centres.shape)
    level["centres"].write(0, centres)
    level["ranges"].write(0, ranges_of(sizes))


def _cut_leaf(folder: Folder, seed: int, task: tuple[tuple[int, Bucket], int]) -> dict[str, Array]:
    (number, bucket), first = task
    records = bucket.read()
    rows, vectors = records["row"].copy(), np.ascontiguousarray(records["vector"])
    del records
    cells = kmeans.cut_into_cells(
        vectors, geometry.CELL_ROWS, np.random.default_rng([seed, number])
    )
    order, sizes = np.concatenate(cells), [len(cell) for cell in cells]
    labels = np.empty(len(order), np.int32)
    labels[order] = np.repeat(np.arange(len(cells)), sizes)
    centres = kmeans.means(vectors, labels)
    stored = {"order": order.astype(np.int32), "rows": rows[order], "centres": centres}
    write_bundle(folder, str(number), stored | {"ranges": ranges_of(sizes, first)})
    centre = np.average(centres, axis=0, weights=sizes).astype(np.float32)
    return {"cells": np.array(len(cells)), "centre": centre}


def _stored_field(folder: Folder, name: str, number: int) -> Array:
    return read_bundle(folder, str(number))[name]


def _ordered(folder: Folder, part: tuple[int, Bucket]) -> Array:
    number, bucket = part
    return bucket.read()["vector"][_stored_field(folder, "order", number)]
