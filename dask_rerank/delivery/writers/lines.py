"""Lists as text. A format is a few patterns, and one kernel fills them in."""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from numba.core import cgutils, types
from numba.extending import intrinsic

from dask_rerank.arrays import Array, offsets_of, spans
from dask_rerank.delivery.naming import Naming
from dask_rerank.delivery.writers.digits import NUMBER_BYTES, put_decimal, put_float
from dask_rerank.kernels.compiler import inlined, kernel

# A step that is not negative is the number of a literal.
_QUERY, _ITEM, _RANK, _SCORE, _DISTANCE = _STEPS = range(-5, 0)
_FIELDS = dict(zip(("$query", "$item", "$rank", "$score", "$distance"), _STEPS, strict=True))
_MISSING = 0
_SPELT_IDS = 2**16
_MOVE_BYTES = 32  # words and the text have this much spare room at their ends
_PIECE_BYTES = 2**21  # stays in the processor's cache until it is written
_Cell = tuple[int, int]  # a query, and a place in its list


class Words(NamedTuple):
    """Texts in UTF-8, end to end. Word n is ``data[starts[n] : starts[n + 1]]``."""

    data: Array
    starts: Array

    @classmethod
    def of(cls, batches: Iterable[Iterable[str]]) -> "Words":
        data, lengths = bytearray(), [np.empty(0, np.int64)]
        for batch in batches:
            encoded = list(map(str.encode, batch))
            data += b"".join(encoded)
            lengths.append(np.fromiter(map(len, encoded), np.int64, len(encoded)))
        data += bytes(_MOVE_BYTES)
        return cls(np.frombuffer(data, np.uint8), offsets_of(np.concatenate(lengths)))


class Ids(NamedTuple):
    """Each code stands for one of the words or, if there are none, for itself."""

    words: Words
    codes: Array

    @classmethod
    def numbers(cls, numbers: Array) -> "Ids":
        return cls(Words.of([]), numbers.astype(np.int64, copy=False))

    @property
    def longest(self) -> int:
        return int(np.diff(self.words.starts).max(initial=NUMBER_BYTES))


@dataclass(frozen=True)
class Spelling:
    """How a format writes an id that is text."""

    escape: Callable[[str], str] = str

    def __call__(self, ids: Array) -> Words:
        spell = str if ids.dtype.kind in "iu" else self.escape
        return Words.of(map(spell, ids[part].tolist()) for part in spans(len(ids), _SPELT_IDS))

    def ids(self, naming: Naming, numbers: Array) -> Ids:
        if not naming.names:
            return Ids.numbers(numbers)
        words, codes = naming.coded(numbers, self)
        return Ids(words, codes.astype(np.int64, copy=False))


class Each(NamedTuple):
    """A pattern that is repeated for each result of a query."""

    pattern: str
    between: str = ""


class Cells(NamedTuple):
    queries: Ids
    items: Ids
    scores: Array
    distances: Array


class Layout(NamedTuple):
    """What is written for one query. A part is its first step, its end, and whether it repeats."""

    literals: Words
    steps: Array
    parts: Array
    pads: bool

    @classmethod
    def of(cls, *patterns: str | Each, missing: str = "", pads: bool = False) -> "Layout":
        """``missing`` stands for NaN. With ``pads``, a short list keeps its empty places."""
        literals, steps, parts = [missing], list[int](), []
        for each in patterns:
            pattern, between = each if isinstance(each, Each) else (each, "")
            first = len(steps)
            for piece in between, *filter(None, re.split(r"(\$[a-z]+)", pattern)):
                steps.append(_FIELDS.get(piece, len(literals)))
                literals += [] if piece in _FIELDS else [piece]
            parts.append((first, len(steps), isinstance(each, Each)))
        return cls(Words.of([literals]), np.array(steps), np.array(parts), pads)

    def fill(self, cells: Cells) -> Iterator[tuple[memoryview, Array]]:
        """Pieces of text, each with the bounds of its queries. The next overwrites the last."""
        count, top = cells.items.codes.shape
        longest = max(cells.queries.longest, cells.items.longest)
        entry_bytes = len(self.literals.data) + longest * int(np.sum(self.steps < 0))
        query_bytes = (top + 1) * entry_bytes + _MOVE_BYTES
        out = np.empty(max(query_bytes, _PIECE_BYTES), np.uint8)
        for rows in spans(count, len(out) // query_bytes):
            bounds = np.zeros(rows.stop - rows.start + 1, np.int64)
            _fill(self, cells, rows.start, out, bounds)
            yield out[: bounds[-1]].data, bounds

    def write(self, cells: Cells, file: BinaryIO) -> None:
        for text, _ in self.fill(cells):
            file.write(text)


@intrinsic  # type: ignore[untyped-decorator]
def _move(_: Any, target: Any, at: Any, source: Any, start: Any) -> Any:
    """Copy `_MOVE_BYTES` in one instruction. Ids are too short to repay a loop's set-up."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        to, origin = (
            builder.gep(
                context.make_array(signature.args[n])(context, builder, values[n]).data,
                [values[n + 1]],
            )
            for n in (0, 2)
        )
        cgutils.raw_memcpy(builder, to, origin, context.get_constant(types.intp, _MOVE_BYTES), 1)

    return types.void(target, types.intp, source, types.intp), generate


@inlined
def _put_word(out: Array, at: int, words: Words, number: int) -> int:
    start: int = words.starts[number]
    length: int = words.starts[number + 1] - start
    moved = 0
    while moved < length:
        _move(out, at + moved, words.data, start + moved)
        moved += _MOVE_BYTES
    return at + length


@inlined
def _put_step(out: Array, at: int, layout: Layout, cells: Cells, step: int, cell: _Cell) -> int:
    row, place = cell
    if step >= 0:
        return _put_word(out, at, layout.literals, step)
    if step == _RANK:
        return put_decimal(out, at, place + 1, 0)
    if step == _QUERY:
        words, code = cells.queries.words, cells.queries.codes[row]
    else:
        words, code = cells.items.words, cells.items.codes[row, place]
    if code < 0:
        return at
    if step in (_QUERY, _ITEM):
        is_named = len(words.starts) > 1
        return _put_word(out, at, words, code) if is_named else put_decimal(out, at, code, 0)
    value = cells.scores[row, place] if step == _SCORE else cells.distances[row, place]
    if np.isfinite(value):
        return put_float(out, at, value)
    return _put_word(out, at, layout.literals, _MISSING)


@kernel
def _fill(layout: Layout, cells: Cells, first_row: int, out: Array, bounds: Array) -> None:
    at, codes = 0, cells.items.codes
    for row in range(first_row, first_row + len(bounds) - 1):
        found = codes.shape[1]
        while found and codes[row, found - 1] < 0 and not layout.pads:
            found -= 1
        for first, end, repeats in layout.parts:
            for place in range(found if repeats else 1):
                for step in range(first + (place == 0), end):  # the first step goes between
                    at = _put_step(out, at, layout, cells, layout.steps[step], (row, place))
        bounds[row - first_row + 1] = at
