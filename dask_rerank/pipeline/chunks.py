"""Stages over every chunk of a catalog: checking them, and linking them into another folder."""

from collections.abc import Iterable

from dask_rerank.arrays import spans
from dask_rerank.errors import DamagedError
from dask_rerank.runtime.runner import Runner
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.table import METADATA, Table

_TASK_CHUNKS = 128


def find_damage(
    runner: Runner, catalog: Catalog, *, metadata: bool = False, under: Folder | None = None
) -> list[str]:
    """Read every chunk, and describe each one that is missing or fails its checksum.

    ``metadata`` adds the Zarr metadata, and ``under`` leaves out the tables stored elsewhere.
    """
    damage = []
    for folder, expected in catalog.metadata() if metadata else ():
        try:
            if folder.read_json(METADATA) != expected:
                damage.append(f"{folder / METADATA} does not match the manifest")
        except DamagedError as error:
            damage.append(str(error))
    tables = [t for t in catalog.all_tables() if under is None or under.contains(t.folder)]
    if metadata and not damage:  # a worker without the store would report every chunk as missing
        runner.scheduler.check_shared(catalog.folder, METADATA)
    found = runner.map("verify", _check, [(t, part) for t in tables for part in _parts(t)])
    return damage + [message for messages in found for message in messages]


def require_whole(
    runner: Runner, catalog: Catalog, *, metadata: bool = False, under: Folder | None = None
) -> None:
    if damage := find_damage(runner, catalog, metadata=metadata, under=under):
        others = f", and {len(damage) - 1} more objects are damaged" if len(damage) > 1 else ""
        raise DamagedError(damage[0] + others)


def link(runner: Runner, catalog: Catalog, folder: Folder) -> Catalog:
    """Put the catalog's chunks into another folder; within one store, without reading them."""
    linked = Catalog.from_json(folder, catalog.as_json())
    pairs = zip(catalog.all_tables(), linked.all_tables(), strict=True)
    runner.map("publish", _copy, [(a, b, part) for a, b in pairs for part in _parts(a)])
    return linked


def _parts(table: Table) -> Iterable[slice]:
    return spans(table.chunk_count, _TASK_CHUNKS)


def _check(task: tuple[Table, slice]) -> list[str]:
    table, part = task
    damage = []
    for number in range(part.start, part.stop):
        try:
            table.read(table.chunk_span(number))
        except DamagedError as error:
            damage.append(str(error))
    return damage


def _copy(task: tuple[Table, Table, slice]) -> None:
    source, target, part = task
    for number in range(part.start, part.stop):
        name = source.chunk_name(number)
        if source.folder.root == target.folder.root:
            source.folder.copy(name, target.folder)
        else:
            target.folder.write(name, source.folder.read(name))
