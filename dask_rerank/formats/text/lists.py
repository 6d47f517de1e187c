"""Lists of items as text: a line of numbers for each query, as UDLF writes, or TREC qrels."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.files import File
from dask_rerank.formats.id_lists import PADDING
from dask_rerank.formats.ids import read_ids, whole_if_all_are
from dask_rerank.formats.sources import TEXT, Source
from dask_rerank.formats.streams import streamed
from dask_rerank.formats.text.cells import is_number
from dask_rerank.formats.text.lines import open_text, records

_BLOCK_ENTRIES = 2**17
_SAMPLE_LINES = 50


def read_lists(file: File) -> dict[str, Source]:
    rows = [_spaced(line).split() for _, line in islice(records(file), _SAMPLE_LINES)]
    if not rows:
        raise InputError(f"{file.name} is empty")
    is_trec = all(len(row) == 4 and row[1] in ("0", "Q0") for row in rows)
    has_header = len(rows[0]) == 3 and not any(map(is_number, rows[0]))  # as BEIR saves them
    is_qrels = is_trec or has_header or "qrel" in file.place.path.rpartition("/")[2].lower()
    return {"": _qrels(file, has_header) if is_qrels else _numbers(file)}


def _spaced(line: str) -> str:
    return line.replace(",", " ").replace(";", " ").replace("\t", " ")


def _numbers(file: File) -> Source:
    """A blank line is an empty list, unless only blank lines follow it."""
    count = width = 0
    with open_text(file) as text:
        for number, line in enumerate(text, 1):
            if line := _spaced(line).strip():
                count = number
                if line.count(" ") >= width:  # counting is much faster than splitting
                    width = max(width, len(line.split()))
    blocks = partial(_blocks, file, count, width)
    return streamed(file.name, blocks, (count, width), np.int64, file.place)


def _blocks(file: File, count: int, width: int) -> Iterator[Array]:
    step = max(1, _BLOCK_ENTRIES // width)
    with open_text(file) as text:
        for first in range(0, count, step):
            lines = [_spaced(line) for line in islice(text, min(step, count - first))]
            yield _block(file, lines, first, width)


def _block(file: File, lines: list[str], first: int, width: int) -> Array:
    with suppress(ValueError):
        if not any(map(str.isspace, lines)):
            return np.loadtxt(lines, np.int64, comments=None).reshape(len(lines), width)
    block = np.full((len(lines), width), PADDING)
    for row, words in enumerate(map(str.split, lines)):
        try:
            block[row, : len(words)] = words
        except (ValueError, OverflowError):
            raise InputError(
                f"line {first + row + 1} of {file.name} is not a list of row numbers"
            ) from None
    return block


def _qrels(file: File, has_header: bool) -> Source:
    """The item of each relevant pair, with the pair's query as its id."""
    grades: dict[tuple[str, str], bool] = {}
    for number, line in islice(records(file), has_header, None):
        words = (_spaced(line) if has_header else line).split()
        if len(words) not in (3, 4) or not is_number(words[-1]):
            raise InputError(f"line {number} of {file.name} is not 'query 0 item grade'")
        is_relevant = float(words[-1]) > 0
        if grades.setdefault((words[0], words[-2]), is_relevant) != is_relevant:
            raise InputError(f"line {number} of {file.name} contradicts an earlier line")
    pairs = np.array([pair for pair, grade in grades.items() if grade], TEXT).reshape(-1, 2)
    queries, items = (Source.holding(file.name, whole_if_all_are(c), file.place) for c in pairs.T)
    return replace(items, find_ids=partial(read_ids, queries, distinct=False))
