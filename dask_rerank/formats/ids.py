"""Users' ids as one array: int64, or else UTF-8 bytes of one width, which sort and store simply."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from numbers import Integral

import numpy as np

from dask_rerank.arrays import Array, spans
from dask_rerank.errors import InputError
from dask_rerank.formats.sources import TEXT, Source
from dask_rerank.settings import MAX_ID_BYTES

_STEP = 2**16
_EXACT_FLOATS = 2**53


def read_ids(source: Source, *, distinct: bool = True) -> Array:
    if sum(size > 1 for size in source.shape) > 1:
        raise InputError(f"{source.name} has shape {source.shape}; it needs one id a row")
    ids = encoded(source.read().ravel(), source.name)
    if ids.dtype.kind == "S" and (empty := ids == b"").any():
        raise InputError(f"row {empty.argmax()} of {source.name} has no id")
    if distinct:
        check_distinct(ids, source.name)
    return ids


def first_usable(candidates: Sequence[Callable[[], Source]], *, are_sure: bool) -> Array | None:
    """The first that can serve as ids. If none can, and they ``are_sure`` to be ids, say why."""
    faults = []
    for candidate in candidates:
        try:
            return read_ids(candidate())
        except InputError as fault:
            faults.append(fault)
    if faults and are_sure:
        raise faults[0]
    return None


def encoded(values: Array, name: str) -> Array:
    kind = values.dtype.kind
    if kind == "O" and all(isinstance(value, Integral) for value in values):
        return encoded(whole_if_all_are(values.astype(TEXT)), name)
    if kind == "u" and values.max(initial=0) >= 2**63:
        return encoded(values.astype(TEXT), name)
    if kind in "iu" or not len(values):
        return values.astype(np.int64, copy=False)
    if kind == "f":
        is_whole = (np.abs(values) <= _EXACT_FLOATS) & (values == np.round(values))
        if not is_whole.all():
            raise _not_an_id(values, int(is_whole.argmin()), name)
        return values.astype(np.int64)
    return np.concatenate([_utf8(values, part, name) for part in spans(len(values), _STEP)])


def _utf8(values: Array, part: slice, name: str) -> Array:
    texts = []
    for row, value in enumerate(values[part].tolist(), part.start):
        if not isinstance(value, str | bytes):
            raise _not_an_id(values, row, name)
        texts.append(value.encode() if isinstance(value, str) else value)
    if (longest := max(map(len, texts))) > MAX_ID_BYTES:
        raise InputError(f"{name} has a value of {longest:,} bytes; the limit is {MAX_ID_BYTES:,}")
    return np.array(texts)


def _not_an_id(values: Array, row: int, name: str) -> InputError:
    return InputError(f"ids are text or whole numbers, but row {row} of {name} is {values[row]}")


def whole_if_all_are(texts: Array) -> Array:
    """As int64 if that loses nothing: 007 stays text."""
    with suppress(ValueError, OverflowError):
        numbers = texts.astype(np.int64)
        if np.array_equal(numbers.astype(TEXT), texts):
            return numbers
    return texts


def check_distinct(ids: Array, name: str) -> None:
    ordered = np.sort(ids)
    if len(repeats := ordered[1:][ordered[1:] == ordered[:-1]]):
        first, second = np.flatnonzero(ids == repeats[0])[:2]
        raise InputError(
            f"id {shown(repeats[0])} is repeated in {name}, in rows {first} and {second}"
        )


def alike(parts: Iterable[Array]) -> list[Array]:
    """In one type. Beside text, the number 7 is the text 7."""
    arrays = list(parts)
    kinds = {ids.dtype.kind for ids in arrays if len(ids)}
    if "S" not in kinds:
        return [ids.astype(np.int64, copy=False) for ids in arrays]
    arrays = [ids if ids.dtype.kind == "S" else _digits(ids) for ids in arrays]
    return [ids.astype(np.result_type(*arrays), copy=False) for ids in arrays]


def _digits(numbers: Array) -> Array:
    ends = numbers.min(initial=0), numbers.max(initial=0)
    return numbers.astype(f"S{max(len(str(end)) for end in ends)}")


def are_same(first: Array, second: Array) -> bool:
    first, second = alike([first, second])
    return np.array_equal(first, second)


def rows_of(wanted: Array, ids: Array) -> Array:
    """Where each wanted id is among the distinct ``ids``, or -1."""
    wanted, ids = alike([wanted, ids])
    rows = np.full(len(wanted), -1)
    if len(ids):
        # Sorted searches walk through memory in order, which is several times as fast.
        order, asked = np.argsort(ids), np.argsort(wanted)
        found = order[np.searchsorted(ids[order], wanted[asked]).clip(max=len(ids) - 1)]
        rows[asked] = np.where(ids[found] == wanted[asked], found, -1)
    return rows


def shown(value: object) -> str:
    return repr(value.decode(errors="replace")) if isinstance(value, bytes) else str(value)
