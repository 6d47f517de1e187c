"""How a table was saved as text, worked out from its first rows.

Whatever is concluded here is checked against every row as it is read.
"""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from dask_rerank.errors import InputError
from dask_rerank.formats.files import File
from dask_rerank.formats.roles import Wanted, meaning_of
from dask_rerank.formats.sheets import Kind
from dask_rerank.formats.text.cells import (
    cells_of,
    is_missing,
    is_value,
    is_vector,
    is_whole,
    sniff_separator,
)
from dask_rerank.formats.text.lines import records

Row = list[str]

_FEWEST_ROWS, _MOST_ROWS, _SAMPLE_CHARACTERS = 12, 200, 2**16
_SNIFFED_ROWS = 20
_SHORTEST_COUNTER = 5


@dataclass(frozen=True)
class Layout:
    """``width`` also counts an empty last column, which has no name."""

    separator: str | None
    first_line: int
    width: int
    kinds: dict[str, Kind]
    has_header: bool
    decimal_comma: bool
    first_row: Row


def find_layout(file: File, wanted: Wanted) -> Layout:
    numbers, lines = _sample(file)
    middle = len(lines) // 2  # titles and headers are above it
    separator = sniff_separator(lines[middle:][:_SNIFFED_ROWS])
    rows = [cells_of(line.removeprefix("# ") or line, separator) for line in lines]
    [(width, _)] = Counter(map(len, rows[middle:])).most_common(1)
    lower = [row for row in rows[middle:] if len(row) == width]
    used = width - (width > 1 and not any(row[-1] for row in rows if len(row) == width))
    top = _Top(file.name, wanted, separator, [row[:used] for row in lower], width)
    header, start = top.split(rows, numbers)
    body = [row[:used] for row in rows[start:] if len(row) == width]
    if not body:
        raise InputError(f"{file.name} has no rows below its header")
    names = _names(file, rows[header][:used]) if header is not None else map(str, range(used))
    kinds = dict(zip(names, map(_kind, zip(*body, strict=True)), strict=True))
    cells = [
        cell
        for (name, kind), column in zip(kinds.items(), zip(*body, strict=True), strict=True)
        if kind == "real" and not meaning_of(name)
        for cell in column
    ]
    comma = _has_decimal_commas(file, cells, separator)
    return Layout(separator, numbers[start], width, kinds, header is not None, comma, body[0])


def _sample(file: File) -> tuple[list[int], list[str]]:
    numbers, lines, size = [], list[str](), 0
    for number, line in records(file):
        if len(lines) >= (_MOST_ROWS if size < _SAMPLE_CHARACTERS else _FEWEST_ROWS):
            break
        if line.strip("#` \n"):
            numbers.append(number)
            lines.append(line)
            size += len(line)
    if not lines:
        raise InputError(f"{file.name} is empty")
    return numbers, lines


class _Top:
    """Tells titles and the header from data, by how they differ from the ``lower`` rows."""

    def __init__(
        self, name: str, wanted: Wanted, separator: str | None, lower: list[Row], width: int
    ) -> None:
        self.name, self.wanted, self.separator = name, wanted, separator
        self.columns, self.width = list(zip(*lower, strict=True)), width
        self.valued = [n for n, cells in enumerate(self.columns) if _holds_values(cells)]

    def split(self, rows: list[Row], numbers: list[int]) -> tuple[int | None, int]:
        """Which row is the header, and which is the first of the data."""
        first = next((n for n, row in enumerate(rows) if self._is_data(row)), len(rows) // 2)
        headers = [n for n in range(first + 1) if self._is_header(rows[n], rows[n + 1 :])]
        if len(headers) > 1:
            lines = " and ".join(str(numbers[n]) for n in headers[:2])
            raise InputError(f"lines {lines} of {self.name} both look like its header; keep one")
        if headers:
            return headers[0], headers[0] + 1
        return None, next((n for n in range(first) if not self._is_title(rows[n])), first)

    def _is_data(self, row: Row) -> bool:
        if len(row) != self.width:
            return False
        if not self.valued:
            return all(row[: len(self.columns)])
        return all(is_value(row[column]) for column in self.valued)

    def _is_title(self, row: Row) -> bool:
        if len(row) == self.width and not self.valued:
            return False
        # A first row whose values are all missing is data, and must be reported.
        is_blank_data = len(row) == self.width and any(row[1:]) and not all(row[1:])
        return not is_blank_data and not any(map(is_value, row))

    def _is_header(self, row: Row, below: list[Row]) -> bool:
        if len(row) not in (self.width, len(self.columns)):
            return False
        row, asked = row[: len(self.columns)], self.wanted.key.lower().split(",")
        for column, cell in enumerate(row):
            is_named = meaning_of(cell) or (cell.lower() in asked and cell and not is_value(cell))
            if is_named and all(other[column : column + 1] != [cell] for other in below):
                return True
        if not all(row[1:]):
            return False
        values = [row[column] for column in self.valued if is_value(row[column])]
        if not row[0] and all(self.columns[0]):  # how pandas heads its index
            return all(map(is_whole, values))
        if not values:
            return any(not is_missing(row[column]) for column in self.valued)
        return self._are_column_numbers(values)

    def _are_column_numbers(self, cells: Row) -> bool:
        """Pandas numbers columns that have no names."""
        if len(cells) < 2 or cells[0] not in ("0", "1") or not _counts(cells):
            return False
        if len(cells) < len(self.valued):
            return True
        below = [cell for column in self.valued for cell in self.columns[column]]
        are_reals = 2 * sum(map(bool, map(is_whole, below))) < len(below)
        if cells[0] == "0" and are_reals:
            return True
        is_likely = cells[0] == "0" and self.separator and not self.wanted.is_column
        if are_reals or is_likely:
            raise InputError(
                f"the first row of {self.name} counts {cells[0]}, {cells[1]} and so on, and may be "
                "a header or data; add a header of names, or change that row to one"
            )
        return False


def _holds_values(cells: Sequence[str]) -> bool:
    given = [cell for cell in cells if not is_missing(cell)]
    return bool(given) and 2 * sum(map(is_value, given)) >= len(given)


def _counts(cells: Sequence[str]) -> bool:
    return all(map(is_whole, cells)) and all(int(b) - int(a) == 1 for a, b in pairwise(cells))


def _kind(cells: Sequence[str]) -> Kind:
    given = [cell for cell in cells if not is_missing(cell)]
    if given and not _holds_values(given):
        return "text"
    if any(map(is_vector, given[:1])):
        return "vector"
    # A column of zeros says nothing: that is how many programs print 0.0.
    if not all(map(is_whole, given)) or set(given) <= {"0"}:
        return "real"
    return "counter" if len(cells) >= _SHORTEST_COUNTER and _counts(cells) else "whole"


def _names(file: File, header: Row) -> Row:
    names = [cell or ("index" if not n else f"unnamed {n}") for n, cell in enumerate(header)]
    if names.count("index") > 1:
        names[0] = "unnamed 0"
    [(name, count)] = Counter(names).most_common(1)
    if count > 1:
        raise InputError(f"the header of {file.name} has {name!r} {count} times")
    return names


def _has_decimal_commas(file: File, cells: Row, separator: str | None) -> bool:
    commas = [cell for cell in cells if "," in cell]
    if separator == "," or len(commas) <= sum("." in cell for cell in cells):
        return False
    if separator != ";" and all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", cell) for cell in commas):
        raise InputError(
            f"the comma in {commas[0]!r} in {file.name} may mark decimals or thousands; "
            "save it with decimal points and no grouping"
        )
    return True
