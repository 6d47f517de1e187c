"""Updating an index: keep its partitions, mend its neighbour lists and rebuild its graph."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats.ids import read_ids, rows_of, shown
from dask_rerank.formats.opening import open_source
from dask_rerank.knn.lists import create_neighbors, meets_target, plan_effort, store_neighbors
from dask_rerank.knn.space import Space
from dask_rerank.knn.survey import Surveyed, survey_queries
from dask_rerank.pipeline.build import build_method
from dask_rerank.pipeline.inputs import Sources, check_index_columns, check_like, open_sources
from dask_rerank.pipeline.plan import Plan
from dask_rerank.pipeline.publish import publish
from dask_rerank.pipeline.roster import Roster
from dask_rerank.pipeline.session import Record, Session
from dask_rerank.ranking.methods import Method, method_of
from dask_rerank.ranking.methods.base import items_name
from dask_rerank.runtime.gather import gather
from dask_rerank.runtime.runner import Job
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.names import ITEM_NAMES
from dask_rerank.storage.versions import Retention, Versions, digest
from dask_rerank.updates.ids import Renumbering, renumber
from dask_rerank.updates.items import Added, repartition, splice_items
from dask_rerank.updates.lists import mend_neighbors
from dask_rerank.updates.names import number_names

_MOST_DRIFT = 0.5  # changes since the last partitioning, as a share of the items
_LARGEST_ID = 2**62


@dataclass(frozen=True)
class Change:
    """``ids`` and ``remove`` are as the user knows them. ``ids`` may come from the added file."""

    add: Sources
    ids: Array | None
    remove: Array
    are_ids_given: bool

    @classmethod
    def of(cls, add: Any, ids: Any, remove: Any) -> "Change":
        if add is None and (ids is not None or remove is None):
            raise SettingsError("give --add, with or without --ids, or --remove")
        sources = open_sources(add, "added items", ids)
        added = Roster.of(sources).ids
        removed = read_ids(open_source([] if remove is None else remove, "removed ids"))
        for both in () if added is None else removed[rows_of(removed, added) >= 0][:1]:
            raise InputError(
                f"id {shown(both)} is both added and removed; adding alone replaces it"
            )
        filled = tuple(source for source in sources if len(source))
        return cls(filled, added, removed, ids is not None)

    def check_ids(self, index: Catalog) -> None:
        """Whether they are of the kind that the index has."""
        if ITEM_NAMES in index.tables:
            if self.add and self.ids is None:
                raise SettingsError("the index has ids, so the added items need some: give --ids")
            return
        if self.add and self.ids is not None and not self.are_ids_given:
            raise SettingsError(
                f"{self.add[0].name} has ids, but the index was built without; build it with "
                "ids, leave the column out as FILE:-COLUMN, or give row numbers as --ids"
            )
        for ids in (self.remove,) if self.ids is None else (self.ids, self.remove):
            is_text = ids.dtype.kind == "S"
            for wrong in (ids if is_text else ids[(ids < 0) | (ids >= _LARGEST_ID)])[:1]:
                raise InputError(
                    "the index was built without ids, so its ids are whole numbers from 0 to "
                    f"2**62, not {shown(wrong)}"
                )


def update_index(
    session: Session, versions: Versions, change: Change, retention: Retention
) -> Record:
    base = versions.published()
    old = method_of(versions.open(base.entry()))
    encodings = [space.encoding for space in old.spaces]
    if not all(space.has_cells or space.encoding.sparse for space in old.spaces):
        raise InputError(
            "an index of a precomputed matrix or of neighbour lists cannot be updated; "
            "build it again"
        )
    if change.add:
        check_like(change.add, encodings)
        check_index_columns(change.add, old.index)
    change.check_ids(old.index)
    count = len(change.add[0]) if change.add else 0
    Plan().update(old, change.add, count + len(change.remove)).reserve(session.runner)
    sources = map(session.adopt, change.add)
    added = [
        survey_queries(session.runner, *pair) for pair in zip(sources, encodings, strict=False)
    ]

    given = [Roster(ids).fingerprint for ids in (change.ids, change.remove)]
    key = digest(["update", [part.fingerprint for part in added], given])
    return publish(session, versions, base, key, partial(_updated, old, added, change), retention)


def _updated(old: Method, added: list[Surveyed], asked: Change, job: Job) -> Catalog:
    kept = {name: fact for name, fact in old.index.facts.items() if name != "change"}
    index = Catalog(job.work / "index", kept)
    id_limit = old.space.items.facts.get("id_limit", len(old.space))
    ids, removed = asked.ids, asked.remove
    if ids is None:
        ids = id_limit + np.arange(len(added[0]) if added else 0)
    if is_named := ITEM_NAMES in old.index.tables:
        ids, removed = number_names(old.index, index, ids, removed)
    primary = index.child("items")
    change = renumber(job.within("ids"), old.space.items, primary, ids, removed)
    first_id = int(ids[0]) if len(ids) and not is_named else None
    index.facts["change"] = change.counts | {"first_id": first_id}
    for number in range(len(old.spaces)):
        rows = (
            Added(added[number].reader.read, added[number].pieces) if added else Added(_nothing, [])
        )
        name = items_name(number)
        _update_descriptor(job.within(name), old, number, index.child(name), change, rows)
    primary.facts["id_limit"] = max(id_limit, int(ids.max(initial=-1)) + 1)
    table = primary.create("ids", primary["rows"].shape, "int64", primary["rows"].chunk_rows)
    gather(job, "match ids/positions", primary["row_ids"], primary["rows"], table)
    return build_method(job, index)


def _update_descriptor(
    job: Job, method: Method, number: int, new: Catalog, change: Renumbering, added: Added
) -> None:
    old, settings = method.spaces[number], method.settings.descriptors[number]
    if old.encoding.sparse:
        from dask_rerank.updates.sparse import splice_sparse  # others are spared SciPy's import

        splice_sparse(old.items, change, added).store(job, new, method.list_length, settings.seed)
        return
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
