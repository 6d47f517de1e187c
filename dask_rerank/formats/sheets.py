"""Choosing among the columns of a table, whatever its format."""

from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from typing import Literal, Protocol

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.ids import first_usable
from dask_rerank.formats.roles import Wanted, listed, meaning, meaning_of
from dask_rerank.formats.sources import Source
from dask_rerank.storage.folder import Folder

# A counter holds whole numbers that rise by one from row to row.
Kind = Literal["real", "whole", "counter", "vector", "text"]
_NUMBERS = ("real", "whole", "counter")
_MANY_COLUMNS = 8


class Sheet(Protocol):
    """``index`` is the column that a data frame had as its named index."""

    name: str
    place: Folder | None
    kinds: dict[str, Kind]
    has_header: bool
    index: str | None

    def numbers(self, columns: list[str]) -> Source: ...

    def vectors(self, column: str) -> Source: ...

    def column(self, column: str) -> Array: ...


def choose_columns(sheet: Sheet, wanted: Wanted) -> tuple[Source, str]:
    """The features or the column, and the key that chooses the same again."""
    chosen, left_out = _parse(sheet, wanted.key)
    rest = [name for name in sheet.kinds if name not in left_out]
    chosen = [name for name in chosen if name not in left_out]
    if wanted.is_column or (len(chosen) == 1 and sheet.kinds[chosen[0]] == "text"):
        return _choose_column(sheet, wanted, chosen, rest)
    chosen = chosen or _features(sheet, wanted, rest)
    if [sheet.kinds[name] for name in chosen] == ["vector"]:
        source = sheet.vectors(chosen[0])
    else:
        for name in chosen:
            if sheet.kinds[name] not in _NUMBERS:
                raise InputError(f"the column {name!r} of {sheet.name} does not hold numbers")
        source = replace(sheet.numbers(chosen), columns=tuple(chosen))
    taken = set(chosen)
    candidates, are_sure = _id_columns(sheet, [name for name in rest if name not in taken])
    return _with_ids(source, sheet, candidates, are_sure), wanted.key


def _parse(sheet: Sheet, key: str) -> tuple[list[str], set[str]]:
    """The columns that a key names, and those that it leaves out."""
    chosen, left_out = list[str](), set[str]()
    for term in [key] if key in sheet.kinds else filter(None, key.split(",")):
        if term.startswith("-") and term not in sheet.kinds:
            left_out.update(_matching(sheet, term[1:]))
        else:
            chosen += _matching(sheet, term)
    return list(dict.fromkeys(chosen)), left_out


def _matching(sheet: Sheet, term: str) -> list[str]:
    names = list(sheet.kinds)
    first, _, last = term.partition("..")
    if term in sheet.kinds:
        return [term]
    if term == "*":
        found = [name for name in names if sheet.kinds[name] in _NUMBERS]
    elif first in sheet.kinds and last in sheet.kinds:
        found = names[names.index(first) : names.index(last) + 1]
    else:
        found = [name for name in names if fnmatchcase(name.lower(), term.lower())]
    if not found:
        raise InputError(f"{sheet.name} has no column {term!r}; it has {listed(names)}")
    return found


def _features(sheet: Sheet, wanted: Wanted, names: list[str]) -> list[str]:
    kinds = sheet.kinds
    if vectors := [name for name in names if kinds[name] == "vector"]:
        if len(vectors) > 1:
            raise InputError(
                f"{sheet.name} has vectors in {listed(vectors)}; name one as {sheet.name}:COLUMN"
            )
        return vectors
    found = [n for n in names if kinds[n] in _NUMBERS and n != sheet.index and not meaning_of(n)]
    if not found:
        raise InputError(
            f"{sheet.name} has no columns of numbers to serve as features; it has {listed(names)}"
        )
    wholes = [name for name in found if kinds[name] != "real"]
    stands_out = len(wholes) <= 2 < len(found) and (
        len(found) > _MANY_COLUMNS or not sheet.has_header
    )
    for name in wholes if len(found) > 1 and wanted.noun != "lists" else ():
        is_counter = kinds[name] == "counter" and name == found[0]
        if is_counter or (stands_out and name in (found[0], found[-1])):
            others = "".join(f",{term}" for term in wanted.key.split(",") if term)
            raise InputError(
                f"the column {name!r} of {sheet.name} holds whole numbers that may be ids or "
                f"labels; give {sheet.name}:-{name}{others} to leave it out, or name the columns "
                f"to use, as in {sheet.name}:{found[0]}..{found[-1]}"
            )
    return found


def _id_columns(sheet: Sheet, names: list[str]) -> tuple[list[str], bool]:
    """The columns that may hold ids, and whether they are sure to."""
    if sure := meaning(names, "ids"):
        return sure[:1], True
    first, found = next(iter(sheet.kinds)), meaning(names, "names")
    found += [name for name in meaning(names, "index") if sheet.kinds[name] == "text"]
    if sheet.index in names and meaning_of(sheet.index) in (None, "names"):
        found.insert(0, sheet.index)
    is_pair = len(sheet.kinds) == 2 and "vector" not in sheet.kinds.values()
    if first in names and not meaning_of(first):
        is_text = sheet.kinds[first] == "text"
        found += [first] * (is_pair or (is_text and not sheet.has_header))
    return [n for n in dict.fromkeys(found) if sheet.kinds[n] not in ("real", "vector")], False


def _choose_column(
    sheet: Sheet, wanted: Wanted, chosen: list[str], names: list[str]
) -> tuple[Source, str]:
    if len(chosen) > 2:
        raise InputError(f"name the {wanted.role} as {sheet.name}:COLUMN or {sheet.name}:ID,COLUMN")
    name = chosen[-1] if chosen else _obvious_column(sheet, wanted, names)
    candidates = chosen[:-1] or _id_columns(sheet, [other for other in names if other != name])[0]
    source = replace(_column(sheet, name), columns=(*chosen[:-1], name))
    return _with_ids(source, sheet, candidates, are_sure=True), wanted.key if chosen else name


def _obvious_column(sheet: Sheet, wanted: Wanted, names: list[str]) -> str:
    ids = _id_columns(sheet, names)[0]
    unindexed = [name for name in names if meaning_of(name) != "index"]
    if wanted.noun == "ids":
        fitting = ids
    else:
        fitting = meaning(names, wanted.noun) or [name for name in unindexed if name not in ids]
    for choices in (names, fitting, unindexed):
        if len(choices) == 1:
            return choices[0]
    raise InputError(
        f"{sheet.name} has the columns {listed(names)}; "
        f"name the {wanted.role} as {sheet.name}:COLUMN"
    )


def _column(sheet: Sheet, name: str) -> Source:
    if sheet.kinds[name] == "vector":
        raise InputError(f"the column {name!r} of {sheet.name} holds vectors, not single values")
    shown = f"{sheet.name}:{name}" if len(sheet.kinds) > 1 else sheet.name
    return Source.holding(shown, sheet.column(name), sheet.place)


def _with_ids(source: Source, sheet: Sheet, names: list[str], are_sure: bool) -> Source:
    candidates = [partial(_column, sheet, name) for name in names]
    find = partial(first_usable, candidates, are_sure=are_sure)
    return replace(source, find_ids=find) if names else source
