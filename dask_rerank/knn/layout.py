"""Storing the items so that similar ones are adjacent.

An item's place in that order is its *position*; the table ``rows`` maps it back to the input.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, indices_of, offsets_of, ranges_of, spans
from dask_rerank.kernels import kmeans
from dask_rerank.knn import geometry
from dask_rerank.knn.partition import Vectors, partition
from dask_rerank.knn.strays import Settled, settle
from dask_rerank.knn.survey import Piece, PieceReader, Surveyed
from dask_rerank.runtime.concatenate import concatenate
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.buckets import Bucket
from dask_rerank.storage.bundles import Bundle, read_bundle, write_bundle
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.table import Table

FLAT_LIMIT = 1024  # so few centres need no level above them; groups may be 8 times as many


def store_items(job: Job, items: Catalog, data: Surveyed, sample: Array, seed: int) -> None:
    items.facts["encoding"] = data.encoding.as_json()
    if data.encoding.metric == "precomputed":
        _store_matrix(job, items, data)
    else:
        read = partial(_numbered, data.reader)
        store_vectors(job, items, Vectors(len(data), sample, read, data.pieces), seed)


def create_rows(items: Catalog, count: int, name: str = "rows") -> Table:
    return items.create(name, (count,), "int32", geometry.block_rows(count))


def create_features(items: Catalog, count: int, width: int) -> Table:
    chunk_rows = geometry.feature_chunk_rows(count, width)
    return items.create("features", (count, width), "float32", chunk_rows)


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
    buckets = [leaf.bucket for leaf in leaves]
    summaries = job.map("partition/cells", partial(_cut_leaf, folder, seed), enumerate(buckets))
    _store_centres(job, items, folder, [leaf.branch for leaf in leaves], summaries)

    cells = [int(summary["cells"]) for summary in summaries]
    settled = settle(job, items, folder, buckets, cells)
    features, sizes = create_features(items, data.total, width), [leaf.size for leaf in settled]
    concatenate(job, "store items/features", features, Settled.vectors, settled, sizes)
    _store_field(job, settled[0].folder, "rows", create_rows(items, data.total), sizes, sizes)
    _store_field(
        job, settled[0].folder, "cells-ranges", items.child("cells")["ranges"], cells, sizes
    )
    job.scratch("").delete_all()


def _store_centres(
    job: Job, items: Catalog, folder: Folder, branches: list[int], summaries: list[Bundle]
) -> None:
    """Every level, without the cells' ranges."""
    cells, groups = ([int(leaf[name]) for leaf in summaries] for name in ("cells", "groups"))
    centres = np.stack([leaf["centre"] for leaf in summaries])
    level = _create_level(items, "cells", sum(cells), centres.shape[1])
    _store_field(job, folder, "cells-centres", level["centres"], cells, cells)
    if sum(cells) <= FLAT_LIMIT:
        return
    for field, table in _create_level(
        items, "groups", sum(groups), centres.shape[1]
    ).tables.items():
        _store_field(job, folder, f"groups-{field}", table, groups, cells)
    if sum(groups) <= 8 * FLAT_LIMIT:
        return
    _store_level(items, "leaves", centres, groups)
    if len(centres) > FLAT_LIMIT:
        _, numbers, members = np.unique(branches, return_inverse=True, return_counts=True)
        _store_level(items, "branches", kmeans.means(centres, numbers), members)


def _store_field(
    job: Job, folder: Folder, field: str, table: Table, lengths: list[int], below: list[int]
) -> None:
    """Join the leaves' parts. ``below`` counts their entries in the level that ranges refer to."""
    load, located = (
        partial(_stored_field, folder, field),
        enumerate(offsets_of(below).tolist()[:-1]),
    )
    concatenate(job, f"store items/{field}", table, load, list(located), lengths)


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


def _cut_leaf(folder: Folder, seed: int, part: tuple[int, Bucket]) -> dict[str, Any]:
    number, bucket = part
    vectors, rng = bucket.read()["vector"].copy(), np.random.default_rng([seed, number])
    cells = kmeans.cut_into_cells(vectors, geometry.CELL_ROWS, rng)
    centres = np.array([vectors[cell].mean(axis=0, dtype=float) for cell in cells], np.float32)
    groups = kmeans.cut_into_cells(centres, geometry.GROUP_CELLS, rng)
    labels = np.empty(len(vectors), np.int32)
    for label, cell in enumerate(np.concatenate(groups)):
        labels[cells[cell]] = label
    stored = {
        "cells": labels,
        "cells-centres": centres[np.concatenate(groups)],
        "groups-centres": np.stack([centres[group].mean(axis=0) for group in groups]),
        "groups-ranges": ranges_of([len(group) for group in groups]),
    }
    write_bundle(folder, str(number), stored)
    return {"cells": len(cells), "groups": len(groups), "centre": centres.mean(axis=0)}


def _stored_field(folder: Folder, name: str, leaf: tuple[int, int]) -> Array:
    """``leaf`` is its number, and where it starts in the level that its ranges refer to."""
    values = read_bundle(folder, str(leaf[0]))[name]
    return values + leaf[1] if name.endswith("ranges") else values
