"""A text file as lines."""

import csv
import gzip
import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from dask_rerank.errors import InputError
from dask_rerank.formats.files import File

_BLANK = ' \t\n,;|"'
_DECODED_BYTES = 2**17  # at once; with the usual 8 KiB, finding lines takes twice as long
_TO_COMMAS = str.maketrans("\t;|", ",,,")


@contextmanager
def open_text(file: File) -> Iterator[TextIO]:
    with file.open() as stream:
        is_packed = file.place.path.lower().endswith(".gz")
        content: Any = gzip.GzipFile(fileobj=stream) if is_packed else stream
        try:
            with io.TextIOWrapper(content, encoding="utf-8-sig") as text:
                text._CHUNK_SIZE = _DECODED_BYTES  # type: ignore[attr-defined]
                yield text
        except UnicodeDecodeError:
            raise InputError(
                f"{file.name} is neither a known format nor UTF-8 text; save a table as UTF-8"
            ) from None


def records(file: File, first_line: int = 1) -> Iterator[tuple[int, str]]:
    """Each row of a table that is not blank, with the number of the line on which it starts."""
    with open_text(file) as text:
        lines = enumerate(text, 1)
        for number, line in lines:
            if '"' in line and line.count('"') % 2:
                line = _whole_record(line, lines)
            if number >= first_line and line.lstrip(_BLANK):
                yield number, line


def _whole_record(first: str, lines: Iterator[tuple[int, str]]) -> str:
    """A quoted cell may hold line breaks, and the CSV reader knows where it ends."""
    taken = [first]

    def supply() -> Iterator[str]:
        yield first.translate(_TO_COMMAS)
        for _, line in lines:
            taken.append(line)
            yield line.translate(_TO_COMMAS)

    next(csv.reader(supply()))
    return "".join(taken)
