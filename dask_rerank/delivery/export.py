"""Stored results as the files that other programs read."""

import time
from functools import partial
from itertools import pairwise
from pathlib import Path

from dask_rerank.arrays import ceil_div
from dask_rerank.delivery.listing import BLOCK_BYTES, Listing
from dask_rerank.delivery.ownership import check_own_export, write_manifest
from dask_rerank.delivery.staging import path_on_disk, staged
from dask_rerank.delivery.writers import WRITERS
from dask_rerank.delivery.writers.base import Writer
from dask_rerank.errors import SettingsError
from dask_rerank.pipeline.session import Record, open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import Resources, check_count
from dask_rerank.storage.folder import Folder, Location
from dask_rerank.storage.ownership import check_apart

SHARD_RESULTS = 10_000_000
_MOST_SHARDS = 100_000


def export(
    results: Location,
    out: Location,
    *,
    format: str | None = None,
    top: int | None = None,
    wide: bool = False,
    shards: int | None = None,
    verbatim: bool = False,
    resources: Resources | None = None,
    progress: Progress | None = None,
) -> Record:
    """Write stored results in another format, whole or not at all, and return a record of it.

    Parameters
    ----------
    results
        The output of `run`, `search` or `neighbors`.
    out
        A file, or a folder if there are shards. Only an earlier export is replaced.
    format
        ``parquet``, ``csv``, ``jsonl``, ``npz``, ``trec``, ``udlf`` or ``shrec``. By default,
        the ending of ``out`` says which.
    top
        Keep only so many results of each query.
    wide
        One row for each query, in place of one for each result.
    shards
        How many files to write side by side. By default, one for every 10 million results.
    verbatim
        In CSV, put no apostrophe before the ids that a spreadsheet would take for formulas.
    """
    path = path_on_disk(out)
    format = _format_of(path, format)
    listing = Listing.open(results, None if top is None else check_count("top", top, 1))
    writer = WRITERS[format](listing, wide, verbatim)
    if wide and not writer.can_be_wide:
        raise SettingsError(f"--wide does not go with {format}, which has a line for each result")
    tasks = _shards(writer, shards)
    is_folder = not writer.suffixes or (shards > 1 if shards else len(tasks) > 1 or path.is_dir())
    check_apart(Folder.at(path), [listing.catalog.folder])
    check_own_export(path)
    with open_session(resources, progress) as session, staged(path) as staging:
        chunks = sum(table.chunk_rows * table.row_bytes for table in listing.catalog.all_tables())
        session.runner.reserve(2 * BLOCK_BYTES + chunks, "an export")
        notes = writer.check()
        session.check_shared(Folder.at(staging.work))
        session.runner.map("export", partial(writer.save, staging), tasks)
        sizes = {file.name: file.stat().st_size for file in staging.new.iterdir()}
        writer.check_files(len(sizes))
        write_manifest(staging, sorted(sizes))
        listing.require_unchanged()
        check_own_export(path)
        staging.commit(None if is_folder else tasks[0][0])
        return notes | {
            "out": str(path),
            "format": format,
            "queries": len(listing),
            "top": listing.top,
            "files": len(sizes),
            "bytes": sum(sizes.values()),
            "seconds": round(time.perf_counter() - session.clock, 3),
        }


def _format_of(path: Path, asked: str | None) -> str:
    by_ending = (name for name, w in WRITERS.items() if path.suffix.lower() in w.suffixes)
    implied, known = next(by_ending, None), ", ".join(WRITERS)
    if asked is None:
        if implied is None:
            raise SettingsError(f"the name {path.name!r} shows no format; give --format: {known}")
        return implied
    if asked not in WRITERS:
        raise SettingsError(f"--format must be one of {known}, not {asked!r}")
    if implied not in (None, asked):
        raise SettingsError(f"--format {asked} contradicts the name {path.name!r}")
    return asked


def _shards(writer: Writer, asked: int | None) -> list[tuple[str, slice]]:
    """Each task's file and rows. Their names sort in the order of the queries."""
    queries = len(writer.listing)
    if asked is not None and not writer.suffixes:
        raise SettingsError("--shards does not go with udlf or shrec, whose files are fixed")
    count = ceil_div(queries * writer.listing.top, SHARD_RESULTS) * writer.can_be_sharded
    count = count if asked is None else check_count("shards", asked, 1, _MOST_SHARDS)
    count = max(1, min(count, queries, _MOST_SHARDS))
    bounds = pairwise(queries * number // count for number in range(count + 1))
    suffix = "".join(writer.suffixes[:1])
    return [(f"part-{number:05d}{suffix}", slice(*rows)) for number, rows in enumerate(bounds)]
