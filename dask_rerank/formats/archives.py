"""Choosing among the arrays of one file."""

from dataclasses import replace
from functools import partial

import numpy as np

from dask_rerank.errors import InputError
from dask_rerank.formats.binary.pickles import Unread
from dask_rerank.formats.ids import first_usable
from dask_rerank.formats.roles import Wanted, listed, meaning
from dask_rerank.formats.sources import Source
from dask_rerank.formats.views import converted, transposed
from dask_rerank.storage.results import FEATURES

Arrays = dict[str, Source]

_ANN_BENCHMARKS = {"data": "train", "queries": "test", "relevant lists": "neighbors"}
_OXFORD = {
    "relevant lists": "gnd/ok",
    "junk lists": "gnd/junk",
    "easy lists": "gnd/easy",
    "hard lists": "gnd/hard",
}


def choose_array(name: str, arrays: Arrays, wanted: Wanted) -> tuple[Source, str]:
    """The array and its key."""
    if wanted.key and list(arrays) == [""]:
        raise InputError(f"{name} holds one array, so it takes no :{wanted.key}")
    key = wanted.key if wanted.key in arrays else _obvious(name, arrays, wanted)
    source = arrays[key]
    if isinstance(source.reader, Unread):
        source.reader.refuse()
    if wanted.is_column:
        source = _as_column(source)
    if source.find_ids or wanted.noun in ("ids", "lists") or not source.shape:
        return source, key
    return _with_ids(source, {k: a for k, a in arrays.items() if k != key}), key


def _obvious(name: str, arrays: Arrays, wanted: Wanted) -> str:
    found = listed(f"{key} {arrays[key].shape}" for key in sorted(arrays))
    keys = [key for key in arrays if not wanted.key or key.startswith(f"{wanted.key}/")]
    if wanted.key and not keys:
        raise InputError(f"{name} has no array {wanted.key!r}; it holds {found}")
    is_benchmark = set(_ANN_BENCHMARKS.values()) <= set(keys)
    if (usual := (_ANN_BENCHMARKS if is_benchmark else _OXFORD).get(wanted.role)) in keys:
        return usual
    if wanted.is_column:
        columns = [key for key in keys if _long_axes(arrays[key]) == 1 or arrays[key].shape == (1,)]
        named = meaning(columns, wanted.noun)
        if wanted.noun == "ids":
            fitting = named or meaning(columns, "names") or columns
        else:
            fitting = named or [key for key in columns if not meaning([key], "ids", "names")]
    else:
        fitting = [key for key in keys if _long_axes(arrays[key]) > 1]
        # A single query, beside its id.
        fitting = fitting or [key for key in keys if key == FEATURES]
    for choices in (keys, fitting):
        if len(choices) == 1:
            return choices[0]
    raise InputError(f"{name} holds {found}; name the {wanted.role} as {name}:KEY")


def _long_axes(source: Source) -> int:
    return sum(size > 1 for size in source.shape)


def _as_column(source: Source) -> Source:
    """MATLAB has no vectors, only matrices of one row or one column."""
    if len(source.shape) != 2 or 1 not in source.shape or isinstance(source.reader, Unread):
        return source
    return converted(transposed(source) if source.shape[1] != 1 else source, np.ravel)


def _with_ids(source: Source, others: Arrays) -> Source:
    columns = {key: _as_column(others[key]) for key in meaning(others, "ids", "names")}
    fitting = [key for key, column in columns.items() if column.shape == source.shape[:1]]
    sure = meaning(fitting, "ids")
    candidates = [partial(replace, columns[key]) for key in sure or fitting]
    find = partial(first_usable, candidates, are_sure=bool(sure))
    return replace(source, find_ids=find) if candidates else source
