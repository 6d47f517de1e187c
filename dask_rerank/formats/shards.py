"""A folder or a pattern of files, read as one array in natural order."""

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.files import File, suffix_of
from dask_rerank.formats.ids import alike, check_distinct, read_ids
from dask_rerank.formats.roles import Wanted, listed
from dask_rerank.formats.sources import TEXT, Source
from dask_rerank.formats.views import converted, stacked
from dask_rerank.storage.folder import Folder

Open = Callable[[File, Wanted], tuple[Source, str]]

is_pattern = re.compile(r"[*?[]").search
_BESIDE = ".parquet"


def open_shards(
    name: str, place: Folder, wanted: Wanted, open_file: Open, suffixes: Collection[str]
) -> tuple[Source, str]:
    folder, names = _listing(place)
    if folder == place:
        names = _one_family(name, [n for n in names if suffix_of(n) in suffixes], wanted)
    files = _files(folder, names)
    if not files:
        raise InputError(f"{name} does not exist" + " and matches no file" * bool(is_pattern(name)))
    parts, keys = zip(*(open_file(file, wanted) for file in files), strict=True)
    for part in parts:
        if (part.shape[1:], part.columns) != (parts[0].shape[1:], parts[0].columns):
            raise InputError(f"the shards differ: {_described(parts[0])}, but {_described(part)}")
    if len({part.dtype.kind in "biuf" for part in parts}) > 1:
        parts = tuple(converted(part, partial(np.asarray, dtype=TEXT)) for part in parts)
    source = replace(stacked(*parts), name=name, place=place, find_ids=None)
    if any(part.find_ids for part in parts):
        source = replace(source, find_ids=partial(_own_ids, name, parts))
    elif not wanted.is_column and (tables := _tables_beside(folder, files)):
        source = replace(source, find_ids=partial(_ids_beside, name, parts, tables, open_file))
    return source, keys[0]


def _listing(place: Folder) -> tuple[Folder, list[str]]:
    """A folder with its contents, or a pattern's folder with the matches."""
    if path := place.on_disk:
        if path.is_dir():
            return place, _visible(place.names())
        base = next(parent for parent in path.parents if parent.exists())
        pattern = path.relative_to(base).as_posix()
        matches = base.glob(pattern) if is_pattern(pattern) else ()
        return Folder.at(base), _visible([match.relative_to(base).as_posix() for match in matches])
    parent, _, pattern = place.path.rpartition("/")
    folder = replace(place, path=parent)
    if is_pattern(pattern):
        return folder, [name for name in _visible(folder.names()) if fnmatchcase(name, pattern)]
    names = _visible(place.names())
    return place if names else folder, names


def _visible(names: list[str]) -> list[str]:
    return [name for name in names if not name.rpartition("/")[2].startswith((".", "_"))]


def _files(folder: Folder, names: list[str]) -> list[File]:
    from natsort import natsorted

    found = folder.each(lambda name: File.at(str(folder / name), folder / name), natsorted(names))
    return [file for file in found if file]


def _one_family(name: str, names: list[str], wanted: Wanted) -> list[str]:
    """A folder's files are shards only if they differ by a number: train and test are not."""
    tables = [each for each in names if suffix_of(each) == _BESIDE]
    others = [each for each in names if suffix_of(each) != _BESIDE]
    names = (tables or others) if wanted.is_column else (others or tables)
    if not names:
        raise InputError(f"{name} is not a Zarr array or group, and holds no files of features")
    if len({(re.split(r"\d", each)[0], suffix_of(each)) for each in names}) > 1:
        raise InputError(
            f"{name} holds {listed(names)}; name one file, or the shards with a pattern "
            f"such as '{name}/*{suffix_of(names[0])}'"
        )
    return names


def _described(part: Source) -> str:
    columns = f" from the columns {listed(part.columns)}" * bool(part.columns)
    return f"{part.name} has shape {part.shape}{columns}"


def _tables_beside(folder: Folder, shards: list[File]) -> list[File]:
    """For each shard, the Parquet file that has the same numbers in its name."""
    tables = [name for name in _visible(folder.names()) if suffix_of(name) == _BESIDE]
    if shards[0].suffix == _BESIDE or not tables:
        return []
    numbered = {_numbers_in(name): name for name in tables}
    partners = [numbered.get(_numbers_in(shard.place.path)) for shard in shards]
    if not any(partners):
        return []
    if None in partners or len(numbered) < len(tables) or len(set(partners)) < len(shards):
        raise InputError(
            f"the shards in {folder} do not each have one Parquet file of ids: "
            f"there are {len(shards)} shards, and {listed(tables)}"
        )
    return [file for name in partners for file in _files(folder, [str(name)])]


def _numbers_in(path: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", path.rpartition("/")[2].rpartition(".")[0])))


def _own_ids(name: str, parts: tuple[Source, ...]) -> Array | None:
    found = [ids for part in parts if (ids := part.ids()) is not None]
    return _joined(name, found) if len(found) == len(parts) else None


def _ids_beside(name: str, parts: tuple[Source, ...], tables: list[File], open_file: Open) -> Array:
    found = [read_ids(open_file(table, Wanted("ids"))[0]) for table in tables]
    for part, table, ids in zip(parts, tables, found, strict=True):
        if len(ids) != len(part):
            raise InputError(f"{table.name} has {len(ids)} ids for {len(part)} rows of {part.name}")
    return _joined(name, found)


def _joined(name: str, parts: list[Array]) -> Array:
    ids = np.concatenate(alike(parts))
    check_distinct(ids, name)
    return ids
