"""Cutting lines into cells, and telling what a cell holds."""

import csv
import re
from contextlib import suppress
from typing import Any

import numpy as np

from dask_rerank.arrays import Array

WHOLE_LINE = "\x1f"  # a separator that no text has
_SEPARATORS = "\t;|,"  # the comma is last, since it may be a decimal mark

is_whole = re.compile(r"[+-]?\d+", re.ASCII).fullmatch
is_number = re.compile(
    r"[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|nan|inf|infinity)", re.A | re.I
).fullmatch
is_vector = re.compile(r"\[\s*[+-]?\.?\d[\w\s.,+-]*\]").fullmatch
is_missing = re.compile(r"|n/?a|null|none|[?-]|#[\w/]+[!?]?", re.IGNORECASE).fullmatch
# Also numbers that cannot be read, since taking their column for text would drop it in silence.
_is_spelled = re.compile(r"[(\u2212$€£+-]*[.,]?\d[\d\s.,']*(e[+-]?\d+)?[)%€-]?", re.I).fullmatch
_TRUTHS = ("true", "false")


def is_value(cell: str) -> bool:
    return bool(_is_spelled(cell) or is_number(cell) or is_vector(cell)) or cell.lower() in _TRUTHS


def parse(lines: list[str], separator: str | None, dtype: Any) -> Array:
    """A ``separator`` of None stands for any run of spaces."""
    return np.loadtxt(lines, dtype, delimiter=separator, quotechar='"', comments=None, ndmin=1)


def cells_of(line: str, separator: str | None) -> list[str]:
    return [cell.strip() for cell in parse([line], separator, object)]


def sniff_separator(lines: list[str]) -> str | None:
    bare = [re.sub(r"\"[^\"]*\"|['\"]", "x", line).rstrip("\n") for line in lines]
    sniffer = csv.Sniffer()
    sniffer.preferred = list(_SEPARATORS)
    # One line is asked too, so that a ragged row is reported as such.
    for sample in (bare, [bare[len(bare) // 2]]):
        with suppress(csv.Error):
            separator = sniffer.sniff("\n".join(sample), _SEPARATORS).delimiter
            if 2 * sum(separator in line.strip() for line in bare) > len(bare):
                return separator
    rows = [line.split() for line in bare]
    spaced = sum(len(words) > 1 and any(map(is_value, words)) for words in rows)
    return None if 2 * spaced > len(rows) else WHOLE_LINE
