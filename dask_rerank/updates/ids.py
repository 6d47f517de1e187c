"""Which rows a change of ids removes and adds. Rows are always in the order of their ids."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.errors import InputError
from dask_rerank.knn import geometry
from dask_rerank.runtime.runner import Job
from dask_rerank.settings import MAX_ITEMS
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.cache import CACHE
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.table import Table

_TASK_ROWS = 2**20


@dataclass(frozen=True)
class Splice:
    """A sequence with the entries ``dropped`` taken out, and new ones put at ``inserted``.

    Both ascend; ``dropped`` counts in the old sequence and ``inserted`` in the new. They are
    kept in the store, so that a task carries only their address.
    """

    folder: Folder
    length: int

    @classmethod
    def store(cls, folder: Folder, old_length: int, dropped: Array, before: Array) -> "Splice":
        """New entry i goes in front of the old entry ``before[i]``."""
        inserted = before - np.searchsorted(dropped, before) + np.arange(len(before))
        write_bundle(folder, "splice", {"dropped": dropped, "inserted": inserted})
        return cls(folder, old_length - len(dropped) + len(inserted))

    @property
    def inserted(self) -> Array:
        return self._read()[1]

    def forward(self, old: Array) -> Array:
        """Where these old entries are now, or -1."""
        return _carry_over(old, *self._read())

    def backward(self, new: Array) -> Array:
        """Where these entries were, or -1."""
        return _carry_over(new, *reversed(self._read()))

    def _read(self) -> tuple[Array, Array]:
        def read() -> tuple[Array, Array]:
            stored = read_bundle(self.folder, "splice")
            return stored["dropped"], stored["inserted"]

        return CACHE.get((self.folder, "splice"), read)


def _carry_over(numbers: Array, leaving: Array, arriving: Array) -> Array:
    gone = np.searchsorted(leaving, numbers)
    among_kept = numbers - gone
    moved = among_kept + np.searchsorted(arriving - np.arange(len(arriving)), among_kept, "right")
    return np.where(np.append(leaving, -1)[gone] == numbers, -1, moved).astype(np.int32)


@dataclass(frozen=True)
class Renumbering:
    """``added_rows`` holds the new row of each added item, in the order in which they came."""

    rows: Splice
    added_rows: Array
    row_ids: Table
    counts: dict[str, int]


def renumber(job: Job, old: Catalog, new: Catalog, added: Array, removed: Array) -> Renumbering:
    """Write the new version's ``row_ids``. An added id that exists replaces its item."""
    count, order = len(old["rows"]), np.argsort(added)
    asked = job.scratch("ids")
    write_bundle(asked, "ids", {"added": added[order], "removed": removed})
    [found] = job.map("match ids", partial(_look_up, old), [asked])
    is_known, places = (
        np.split(found["known"], [len(added)]),
        np.split(found["places"], [len(added)]),
    )
    if not is_known[1].all():
        raise InputError(f"cannot remove id {removed[~is_known[1]][0]}: the index has no such item")
    dropped = np.union1d(places[0][is_known[0]], places[1])
    rows = Splice.store(job.scratch("rows"), count, dropped, places[0])
    if not 0 < rows.length <= MAX_ITEMS:
        raise InputError(f"the update would leave {rows.length:,} items")

    row_ids = new.create("row_ids", (rows.length,), "int64", 16 * geometry.block_rows(rows.length))
    job.map(
        "match ids/write",
        partial(_write_ids, old, rows, asked, row_ids),
        spans(rows.length, _TASK_ROWS),
    )
    added_rows = np.empty(len(added), np.int32)
    added_rows[order] = rows.inserted
    replaced = int(is_known[0].sum())
    counts = {"added": len(added) - replaced, "replaced": replaced, "removed": len(removed)}
    return Renumbering(rows, added_rows, row_ids, counts)


def _look_up(old: Catalog, asked: Folder) -> dict[str, Array]:
    """The first row whose id is not below each asked id, and whether it is that id."""
    stored, count = read_bundle(asked, "ids"), len(old["rows"])
    ids = np.concatenate([stored["added"], stored["removed"]])
    if "row_ids" not in old.tables:
        return {"places": np.minimum(ids, count), "known": ids < count}
    places, known = np.zeros(len(ids), np.int64), np.zeros(len(ids), bool)
    for span in spans(count, _TASK_ROWS):
        present = old["row_ids"].read(span)
        below = np.searchsorted(present, ids)
        places += below
        known |= np.append(present, -1)[below] == ids
    return {"places": places, "known": known}


def _write_ids(old: Catalog, rows: Splice, asked: Folder, table: Table, span: slice) -> None:
    origins = rows.backward(indices_of(span))
    ids = old["row_ids"].take(origins) if "row_ids" in old.tables else origins.astype(np.int64)
    first, last = np.searchsorted(rows.inserted, [span.start, span.stop])
    ids[origins < 0] = read_bundle(asked, "ids")["added"][first:last]
    table.write(span.start, ids)
