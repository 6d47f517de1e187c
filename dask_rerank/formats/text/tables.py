"""CSV, TSV and numbers between spaces."""

import re
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import groupby
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.files import File
from dask_rerank.formats.ids import whole_if_all_are
from dask_rerank.formats.roles import Wanted
from dask_rerank.formats.sources import TEXT, Source
from dask_rerank.formats.streams import streamed
from dask_rerank.formats.text.cells import cells_of, is_missing, is_number, is_whole, parse
from dask_rerank.formats.text.layout import find_layout
from dask_rerank.formats.text.lines import records
from dask_rerank.storage.folder import Folder

Batch = list[tuple[int, str]]  # lines with their numbers

_BATCH_CHARACTERS = 2**20
_is_code = re.compile(r"0\d|\+|\d{16,}$").match
_is_summary = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE).fullmatch


class TextSheet:
    index: str | None = None

    def __init__(self, file: File, wanted: Wanted) -> None:
        self.file, self.name, self._wanted = file, file.name, wanted
        self.place: Folder | None = file.place
        self._layout = find_layout(file, wanted)
        self.kinds, self.has_header = self._layout.kinds, self._layout.has_header
        self._positions = {name: position for position, name in enumerate(self.kinds)}

    def numbers(self, columns: list[str]) -> Source:
        kinds = {self.kinds[name] for name in columns}
        dtype = np.int64 if self._wanted.is_ranking and "real" not in kinds else np.float64
        blocks = partial(self._blocks, columns, dtype)
        return streamed(self.name, blocks, (self._length, len(columns)), dtype, self.place)

    def vectors(self, column: str) -> Source:
        width = len(_vector(self._layout.first_row[self._positions[column]]))
        blocks = partial(self._vector_blocks, column, width)
        return streamed(self.name, blocks, (self._length, width), np.float64, self.place)

    def column(self, column: str) -> Array:
        texts = np.concatenate([self._texts(batch, column) for batch in self._batches()])
        if self.kinds[column] == "text":
            return texts
        values = whole_if_all_are(texts)
        return _reals_if_all_are(texts) if values is texts else values

    @cached_property
    def _length(self) -> int:
        rows = enumerate(records(self.file, self._layout.first_line), 1)
        [(count, (number, line))] = deque(rows, maxlen=1)
        if self.has_header and _is_summary(cells_of(line, self._layout.separator)[0]):
            raise InputError(f"line {number} of {self.name} looks like a row of totals; remove it")
        return count

    def _batches(self) -> Iterator[Batch]:
        batch, size = [], 0
        for record in records(self.file, self._layout.first_line):
            batch.append(record)
            size += len(record[1])
            if size > _BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
        if batch:
            yield batch

    def _blocks(self, columns: list[str], dtype: Any) -> Iterator[Array]:
        positions = [self._positions[name] for name in columns]
        ascending, order = sorted(positions), np.argsort(np.argsort(positions))
        for batch in self._batches():
            block = self._parse(batch, ascending, dtype)
            yield block if positions == ascending else block[:, order]

    def _vector_blocks(self, column: str, width: int) -> Iterator[Array]:
        for batch in self._batches():
            vectors = [_vector(text) for text in self._texts(batch, column)]
            for (number, _), vector in zip(batch, vectors, strict=True):
                if len(vector) != width or not width:
                    raise InputError(
                        f"line {number} of {self.name} has no whole vector in the column {column!r}"
                        + f", where the first row has {width} numbers" * bool(width)
                    )
            yield np.array(vectors)

    def _texts(self, batch: Batch, column: str) -> Array:
        cells = self._parse(batch, [self._positions[column]], object)
        return np.array([cell.strip() for cell in cells.ravel()], TEXT)

    def _parse(self, batch: Batch, positions: list[int], dtype: Any) -> Array:
        """Every column is given a type, since only then are ragged rows refused."""
        layout, chosen = self._layout, set(positions)
        runs = [(k, len(list(run))) for k, run in groupby(range(layout.width), chosen.__contains__)]
        fields = [(str(n), dtype if kept else "U1", (size,)) for n, (kept, size) in enumerate(runs)]
        lines = [line if dtype is object else self._with_points(line) for _, line in batch]
        try:
            rows = parse(lines, layout.separator, fields)
        except ValueError:
            for number, line in batch:
                self._check_line(number, line, positions, dtype)
            raise
        if len(rows) != len(batch):
            raise InputError(f"a quote is left open after line {batch[0][0]} of {self.name}")
        parts = [rows[str(n)] for n, (kept, _) in enumerate(runs) if kept]
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    def _with_points(self, text: str) -> str:
        # Beside decimal commas a point groups thousands, and must not pass for a decimal mark.
        return text.replace(".", "!").replace(",", ".") if self._layout.decimal_comma else text

    def _check_line(self, number: int, line: str, positions: list[int], dtype: Any) -> None:
        cells, width = cells_of(line, self._layout.separator), self._layout.width
        if len(cells) != width:
            raise InputError(
                f"line {number} of {self.name} has {len(cells)} cells, and other rows have {width}"
            )
        fits, kind = (
            (is_whole, "whole number") if dtype is np.int64 else (is_number, "plain number")
        )
        for position in positions if dtype is not object else ():
            if not fits(self._with_points(cells[position])):
                name = list(self.kinds)[position]
                raise InputError(
                    f"line {number} of {self.name} has {cells[position]!r} in the column {name!r}, "
                    f"which is not a {kind}; correct it, or leave the column out as FILE:-{name}"
                )


def _vector(text: str) -> Array:
    """The numbers between brackets, or none."""
    with suppress(ValueError):
        if text.startswith("[") and text.endswith("]"):
            return np.fromstring(text[1:-1], sep="," if "," in text else " ")
    return np.empty(0)


def _reals_if_all_are(texts: Array) -> Array:
    """With NaN for missing values. Codes such as 007, or 1.1 beside 1.10, stay text."""
    distinct, places = np.unique(texts, return_inverse=True)
    given = [text for text in distinct if not is_missing(text)]
    if not all(is_number(text) and not _is_code(text) for text in given):
        return texts
    if len(set(map(float, given))) < len(given):
        return texts
    return np.array([np.nan if is_missing(text) else float(text) for text in distinct])[places]
