"""Moving each item to the nearest cell, whichever leaf that is in.

The coarse centres that choose an item's leaf send a few in a thousand to another cluster's. Such
a stray is lost to its true neighbours, and makes its own task read all of their chunks.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, offsets_of, ranges_of
from dask_rerank.knn import geometry
from dask_rerank.knn.routing import home_cells
from dask_rerank.runtime.runner import Job
from dask_rerank.runtime.shuffle import Key, shuffle
from dask_rerank.storage.buckets import Bucket, records_of
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.table import Table


@dataclass(frozen=True)
class Settled:
    """A leaf's items: those of its own that stay, and the strays that join them."""

    folder: Folder
    number: int
    buckets: tuple[Bucket, Bucket]
    size: int

    def vectors(self) -> Array:
        """In the order of their cells."""
        places = read_bundle(self.folder, str(self.number))["places"]
        # Those that left have place -1, which is the spare last row.
        ordered = np.empty((self.size + 1, *self.buckets[0].dtype["vector"].shape), np.float32)
        for bucket, own in zip(self.buckets, np.split(places, [len(self.buckets[0])]), strict=True):
            ordered[own] = bucket.read()["vector"]
        return ordered[:-1]


def settle(
    job: Job, items: Catalog, cut: Folder, leaves: list[Bucket], cells: list[int]
) -> list[Settled]:
    """``cut`` has each leaf's own choice of ``cells``, and ``items`` the centres of all.

    The folder of the result holds each leaf's ``rows`` and ``cells-ranges``.
    """
    moves, folder = job.scratch("moves"), job.scratch("settled")
    firsts = Table(job.scratch("first-cells"), (len(leaves) + 1,), "int64", len(leaves) + 1)
    firsts.write(0, offsets_of(cells))
    dtype = np.dtype([("leaf", "i4"), ("cell", "i4"), *leaves[0].dtype.descr])
    produce, key = partial(_strays, items, firsts, cut, moves), Key("leaf", 1, len(leaves))
    arrivals = shuffle(job, "partition/strays", produce, enumerate(leaves), dtype, key)
    # Copies of one point all have the same nearest cell, and might outgrow a task.
    limit = geometry.leaf_rows(dtype["vector"].shape[0])
    full = [number for number, bucket in enumerate(arrivals) if len(bucket) > limit]
    for number in full:
        arrivals[number] = arrivals[number].emptied()
    pairs = list(enumerate(zip(leaves, arrivals, strict=True)))
    found = job.map("partition/settle", partial(_order, firsts, moves, full, folder), pairs)
    return [
        Settled(folder, *pair, int(one["size"])) for pair, one in zip(pairs, found, strict=True)
    ]


def _strays(
    items: Catalog, firsts: Table, cut: Folder, moves: Folder, task: tuple[int, Bucket]
) -> Iterator[Array]:
    number, bucket = task
    records, stored, starts = bucket.read(), read_bundle(cut, str(number)), firsts.chunk(0)
    rows, vectors = records["row"].copy(), records["vector"].copy()
    del records
    homes = home_cells(items, vectors) if len(starts) > 2 else stored["cells"]
    leaves = (np.searchsorted(starts, homes, "right") - 1).astype(np.int32)
    away = np.flatnonzero(leaves != number)
    # A search can miss the item's own cell, and a tie is no reason to move.
    there = _squares(vectors[away], items.children["cells"]["centres"].take(homes[away]))
    is_nearer = there < _squares(vectors[away], stored["cells-centres"][stored["cells"][away]])
    leaves[away[~is_nearer]], away = number, away[is_nearer]
    write_bundle(moves, str(number), {"rows": rows, "cells": stored["cells"], "leaves": leaves})
    cells = (homes[away] - starts[leaves[away]]).astype(np.int32)
    yield records_of(leaf=leaves[away], cell=cells, row=rows[away], vector=vectors[away])


def _squares(vectors: Array, centres: Array) -> Array:
    centres -= vectors
    return np.asarray(np.einsum("ij,ij->i", centres, centres))


def _order(
    firsts: Table,
    moves: Folder,
    full: list[int],
    folder: Folder,
    task: tuple[int, tuple[Bucket, Bucket]],
) -> dict[str, int]:
    number, (_, arrivals) = task
    own, joining = read_bundle(moves, str(number)), arrivals.read()
    stays = np.isin(own["leaves"], [number, *full])
    cells = np.concatenate([np.where(stays, own["cells"], -1), joining["cell"]])
    order = np.argsort(cells, kind="stable")[np.count_nonzero(~stays) :]
    places = np.full(len(cells), -1, np.int32)
    places[order] = np.arange(len(order))
    sizes = np.bincount(cells[order], minlength=np.diff(firsts.chunk(0))[number])
    rows = np.concatenate([own["rows"], joining["row"]])[order]
    stored = {"places": places, "rows": rows, "cells-ranges": ranges_of(sizes)}
    write_bundle(folder, str(number), stored)
    return {"size": len(order)}
