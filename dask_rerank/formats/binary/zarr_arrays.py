"""Zarr arrays and groups, among them what `convert` and `extract` write."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import zarr
from zarr.errors import NodeNotFoundError
from zarr.storage import LocalStore, ObjectStore

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.files import WebFolder
from dask_rerank.formats.histograms import SHAPES, histogram_source
from dask_rerank.formats.sources import Source
from dask_rerank.formats.views import Grid, converted
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.names import ITEM_NAMES, decoded, unpacked
from dask_rerank.storage.results import FEATURES, Output
from dask_rerank.storage.table import Table


@dataclass(frozen=True)
class _Array(Grid):
    array: "zarr.Array[Any]"

    def __getitem__(self, where: slice | tuple[slice, slice]) -> Any:
        return self.array[where]


def from_zarr(name: str, array: "zarr.Array[Any]", place: Folder | None) -> Source:
    return Source(name, _Array(array), array.shape, array.dtype, array.chunks, place)


def from_table(name: str, table: Table) -> Source:
    source = Source.in_rows(name, table, table.shape, table.dtype, table.folder)
    return replace(source, chunks=(table.chunk_rows, *source.chunks[1:]))


def read_zarr(name: str, place: Folder, key: str) -> dict[str, Source] | None:
    """The array that ``key`` names and those of its group. None if Zarr stores nothing there."""
    root, node = _find_node(place, ""), _find_node(place, key) if key else None
    if isinstance(root, zarr.Array):
        return {"": from_zarr(name, root, place)}
    if root is None and node is None:
        return None
    if Output(place, FEATURES).is_finished():
        return _converted(name, place)
    group, prefix = (node, f"{key}/") if isinstance(node, zarr.Group) else (root, "")
    can_list = group is not None and not isinstance(place, WebFolder)
    arrays = {prefix + k: array for k, array in group.arrays()} if group and can_list else {}
    if isinstance(node, zarr.Array):
        arrays[key] = node
    return {k: from_zarr(f"{name}:{k}", array, place / k) for k, array in arrays.items()}


def _converted(name: str, place: Folder) -> dict[str, Source]:
    stored = Output(place, FEATURES).open()
    arrays = {
        shown: converted(from_table(f"{name}:{shown}", stored[key]), _values)
        for shown, key in (("ids", ITEM_NAMES), ("labels", "labels"))
        if key in stored.tables
    }
    if SHAPES in stored.facts:
        return arrays | {FEATURES: histogram_source(f"{name}:{FEATURES}", stored)}
    told = stored.facts["source"] | {"columns": tuple(stored.facts["source"]["columns"])}
    return arrays | {FEATURES: replace(from_table(f"{name}:{FEATURES}", stored[FEATURES]), **told)}


def _values(stored: Array) -> Array:
    return decoded(unpacked(stored))


def _find_node(place: Folder, key: str) -> "zarr.Array[Any] | zarr.Group | None":
    store: Any = LocalStore(place.on_disk, read_only=True) if place.on_disk else None
    path = key if store else place.key(key)
    store = store or ObjectStore(place.backend, read_only=True)
    try:
        with place.reporting("open"), suppress(NodeNotFoundError):
            return zarr.open(store, path=path, mode="r")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{place / key} is not a Zarr array that can be read: {error}") from error
    return None
