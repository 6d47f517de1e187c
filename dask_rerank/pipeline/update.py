"""Updating an index: keep its partitions, mend its neighbour lists and rebuild its graph."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats.sources import open_source
from dask_rerank.knn.lists import create_neighbors, meets_target, plan_effort, store_neighbors
from dask_rerank.knn.space import Space
from dask_rerank.knn.survey import Surveyed, survey_queries
from dask_rerank.pipeline.build import build_method
from dask_rerank.pipeline.inputs import Sources, check_like, open_sources
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.publish import publish
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import Method, method_of
from dask_rerank.ranking.methods.base import items_name
from dask_rerank.runtime.gather import gather
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.versions import Retention, Versions, digest
from dask_rerank.updates.ids import Renumbering, renumber
from dask_rerank.updates.items import Added, repartition, splice_items
from dask_rerank.updates.lists import mend_neighbors

_MOST_DRIFT = 0.5  # changes since the last partitioning, as a share of the items
_LARGEST_ID = 2**62


@dataclass(frozen=True)
class Change:
    add: Sources
    ids: Array | None
    remove: Array

    @classmethod
    def of(cls, add: Any, ids: Any, remove: Any) -> "Change":
        if add is None and (ids is not None or remove is None):
            raise SettingsError("give --add, with or without --ids, or --remove")
        sources = open_sources(add, "added items")
        added = None if ids is None else _read_ids(ids, "ids")
        removed = _read_ids([] if remove is None else remove, "removed ids")
        if added is not None and added.shape != sources[0].shape[:1]:
            raise InputError(
                f"there are {len(added)} ids for added items of shape {sources[0].shape}"
            )
        if added is not None and len(both := np.intersect1d(added, removed)):
            raise InputError(f"id {both[0]} is both added and removed; adding alone replaces it")
        return cls(tuple(source for source in sources if source.shape[:1] != (0,)), added, removed)


def update_index(
    session: Session, versions: Versions, change: Change, retention: Retention
) -> Record:
    base = versions.published()
    old = method_of(versions.open(base.entry()))
    encodings = [space.encoding for space in old.spaces]
    if any(space.is_matrix for space in old.spaces):
        raise InputError("an index of a precomputed matrix cannot be updated; build it again")
    if change.add:
        check_like(change.add, encodings)
    count = len(change.add[0]) if change.add else 0
    Plan().update(old, change.add, count + len(change.remove)).reserve(session.runner)
    sources = map(session.adopt, change.add)
    added = [
        survey_queries(session.runner, *pair) for pair in zip(sources, encodings, strict=False)
    ]

    given = [
        None if ids is None else hashlib.sha256(ids.data).hexdigest()
        for ids in (change.ids, change.remove)
    ]
    key = digest(["update", [part.fingerprint for part in added], given])
    id_limit = old.space.items.facts.get("id_limit", len(old.space))
    ids = id_limit + np.arange(count) if change.ids is None else change.ids
    make = partial(
        _updated, old, added, ids, change.remove, max(id_limit, int(ids.max(initial=-1)) + 1)
    )
    return publish(session, versions, base, key, make, retention)


def _updated(
    old: Method, added: list[Surveyed], ids: Array, removed: Array, id_limit: int, job: Job
) -> Catalog:
    index = Catalog(job.work / "index", {"settings": old.index.facts["settings"]})
    primary = index.child("items")
    change = renumber(job.within("ids"), old.space.items, primary, ids, removed)
    index.facts["change"] = change.counts | {"first_id": int(ids[0]) if len(ids) else None}
    for number in range(len(old.spaces)):
        rows = (
            Added(added[number].reader.read, added[number].pieces) if added else Added(_nothing, [])
        )
        name = items_name(number)
        _update_descriptor(job.within(name), old, number, index.child(name), change, rows)
    primary.facts["id_limit"] = id_limit
    table = primary.create("ids", primary["rows"].shape, "int64", primary["rows"].chunk_rows)
    gather(job, "match ids/positions", primary["row_ids"], primary["rows"], table)
    return build_method(job, index)


def _update_descriptor(
    job: Job, method: Method, number: int, new: Catalog, change: Renumbering, added: Added
) -> None:
    old, settings = method.spaces[number], method.settings.descriptors[number]
    spliced = Catalog(job.work / "spliced")
    positions, crowded = splice_items(job, old, spliced, change, added)
    drift = old.items.facts.get("drift", 0) + sum(change.counts.values())
    new.facts["encoding"] = old.items.facts["encoding"]
    if crowded or drift > _MOST_DRIFT * min(len(old), positions.length):
        repartition(job.within("layout"), spliced, new, settings.seed)
    else:
        new.tables |= spliced.tables
        new.children |= spliced.children
        new.facts["drift"] = drift
        lists, space = create_neighbors(new, method.list_length), Space(new)
        if 0 < lists.positions.shape[1] == old.neighbors.positions.shape[1] < len(old) - 1:
            sample = plan_effort(job, space, settings)
            mend_neighbors(job, old, space, positions)
            if meets_target(job, space, sample, "mended"):
                return
            new.children["neighbors"] = Catalog(new.folder / "searched")
    store_neighbors(job.within("lists"), new, method.list_length, settings)


def _nothing(_: Any) -> Iterator[tuple[slice, Array]]:
    return iter(())


def _read_ids(data: Any, role: str) -> Array:
    source = open_source(data, role)
    if len(source.shape) != 1 or (len(source) and source.dtype.kind not in "iu"):
        raise InputError(
            f"{source.name} must be a list of whole numbers, not {source.dtype} {source.shape}"
        )
    ids = source.read()
    if len(ids) and not 0 <= ids.min() <= ids.max() < _LARGEST_ID:
        raise InputError(f"{source.name} must lie from 0 to 2**62, not {ids.min()} to {ids.max()}")
    distinct, counts = np.unique(ids, return_counts=True)
    if len(distinct) < len(ids):
        raise InputError(f"id {distinct[counts > 1][0]} is repeated in {source.name}")
    return np.ascontiguousarray(ids, np.int64)
