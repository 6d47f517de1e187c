"""The options that choose which items are queries, and which may be results."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dask_rerank.arrays import Array, offsets_of
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats.columns import open_column
from dask_rerank.formats.ids import read_ids, rows_of, shown
from dask_rerank.formats.opening import open_source
from dask_rerank.formats.sources import TEXT, Source
from dask_rerank.knn.space import Space
from dask_rerank.pipeline.roster import Roster
from dask_rerank.ranking.restriction import Restriction
from dask_rerank.settings import flag
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder

ITEM_BYTES = 100  # the driver codes the columns
_COLUMNS = ("where", "same", "group", "query_same", "query_group")
_TRUTHS = {"1": 1, "1.0": 1, "true": 1, "yes": 1, "0": 0, "0.0": 0, "false": 0, "no": 0}
_MISSING = ("", "nan", "None")
_CHUNK_ROWS = 2**16


@dataclass(frozen=True)
class Selection:
    """``sources`` holds the chosen ids and the columns, by option."""

    sources: dict[str, Source] = field(default_factory=dict)

    @classmethod
    def taken_from(cls, options: dict[str, Any]) -> "Selection":
        """Remove our options from a call's keyword arguments."""
        given = {n: x for n in ("only", *_COLUMNS) if (x := options.pop(n, None)) is not None}
        return cls(
            {
                name: open_source(value, "chosen ids")
                if name == "only"
                else open_column(value, f"{flag(name)} values")
                for name, value in given.items()
            }
        )

    def __bool__(self) -> bool:
        return bool(self.sources)

    def resolved(self, items: Roster, count: int, queries: Roster, new: int | None) -> "Selected":
        """``count`` is the number of ids, and ``new`` that of any new queries."""
        given = self.sources
        for name in ("same", "group"):
            if f"query_{name}" in given and (new is None or name not in given):
                raise SettingsError(f"{flag(f'query_{name}')} needs --queries and {flag(name)}")
        if new is not None and "only" in given:
            raise SettingsError("--only chooses among the items, so it does not go with --queries")
        if new is not None and "same" in given and "query_same" not in given:
            raise SettingsError("with --same, new queries need their own values: give --query-same")
        texts = {
            name: _texts(given[name], *((queries, new or 0) if "query" in name else (items, count)))
            for name in _COLUMNS
            if name in given
        }
        chosen = _chosen(given["only"], items, count) if "only" in given else None
        if not texts:
            return Selected(chosen)
        pools, query_pools = _coded(texts, "same", 1, count, new)
        groups, query_groups = _coded(texts, "group", 0, count, new)
        allowed = _truths(texts["where"], given["where"].name) if "where" in texts else 1
        asked = np.column_stack([query_pools, query_groups])
        return Selected(chosen, np.column_stack([pools * allowed, groups]), asked)


@dataclass(frozen=True)
class Selected:
    """The ``chosen`` ids, and the pool and the group of each item and each query, by id."""

    chosen: Array | None = None
    items: Array | None = None
    queries: Array | None = None

    @property
    def fingerprint(self) -> list[str | None]:
        fields = (self.chosen, self.items, self.queries)
        return [None if x is None else hashlib.sha256(x.tobytes()).hexdigest() for x in fields]

    def positions(self, space: Space) -> Array | None:
        """Of the chosen items."""
        return None if self.chosen is None else rows_of(self.chosen, _ids(space)).astype(np.int32)

    def restriction(self, folder: Folder, space: Space, is_new: bool) -> Restriction | None:
        if self.items is None or self.queries is None:
            return None
        ids, catalog = _ids(space), Catalog(folder)
        items, asked = self.items[ids], self.queries
        if not is_new:
            asked = asked[np.sort(ids) if self.chosen is None else self.chosen]
        order = np.argsort(space.items["rows"].read())  # so that ties go to the lower row
        sizes = np.bincount(items[:, 0], minlength=asked[:, 0].max() + 1)
        members = order[np.argsort(items[order, 0], kind="stable")]
        tables = {"items": items, "queries": asked, "members": members, "starts": offsets_of(sizes)}
        for name, values in tables.items():
            catalog.create(name, values.shape, "int32", _CHUNK_ROWS).write(0, values)
        return Restriction(catalog)


def _ids(space: Space) -> Array:
    return space.ids(np.arange(len(space)))


def _chosen(source: Source, items: Roster, count: int) -> Array:
    ids = read_ids(source)
    if not len(ids):
        raise InputError(f"{source.name} names no item")
    numbers = items.numbers_of(ids, source.name)
    is_absent = (numbers < 0) | (numbers >= count)
    if items.present:
        is_absent = rows_of(numbers, items.present.read()) < 0
    for absent in ids[is_absent][:1]:
        raise InputError(f"{source.name} names the id {shown(absent)}, which no item has")
    return numbers


def _texts(column: Source, roster: Roster, count: int) -> Array:
    values = roster.join(column).read()
    if values.size != len(values) or len(values) != count:
        raise InputError(f"{column.name} has shape {values.shape}; it needs {count} values")
    texts = values.ravel().astype(TEXT)
    if values.dtype.kind == "f":  # 7.0 in one file is 7 in another
        whole = np.flatnonzero(np.abs(values.ravel()) < 2**53)
        whole = whole[values.take(whole) % 1 == 0]
        texts[whole] = values.take(whole).astype(np.int64).astype(TEXT)
    return texts


def _coded(
    texts: dict[str, Array], name: str, usual: int, count: int, new: int | None
) -> tuple[Array, Array]:
    """The items' values and the queries' as numbers from 1, and 0 where one is missing."""
    parts = [texts[key] for key in (name, f"query_{name}") if key in texts]
    codes = np.full(count + (new or 0), usual, np.int32)
    if parts:
        distinct, numbers = np.unique(np.concatenate(parts), return_inverse=True)
        is_given = np.all([distinct != missing for missing in _MISSING], axis=0)
        codes[: len(numbers)] = (numbers + 1) * is_given[numbers]
    return codes[:count], codes[:count] if new is None else codes[count:]


def _truths(texts: Array, name: str) -> Array:
    distinct, numbers = np.unique(texts, return_inverse=True)
    truths = np.array([_TRUTHS.get(text.lower(), -1) for text in distinct.tolist()], np.int32)
    for row in np.flatnonzero(truths[numbers] < 0)[:1]:
        raise InputError(f"row {row} of {name} is {texts[row]!r}; --where takes true or false")
    return np.asarray(truths[numbers])
