"""One value for each item, such as a label: from a column, an array or a line of text each."""

import unicodedata
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.formats.ids import read_ids, whole_if_all_are
from dask_rerank.formats.opening import open_source
from dask_rerank.formats.sources import TEXT, Source


def open_column(data: Any, role: str) -> Source:
    """`Roster.join` then puts it into the items' order."""
    source = open_source(data, role, column=True)
    if not source.columns or source.dtype != TEXT:
        return source
    texts = _composed(source.read())
    if source.columns == ("0",) and not source.find_ids:
        # UDLF's classes are lines of name:class.
        names, colons, classes = np.strings.rpartition(source.read(), np.array(":", TEXT))
        if np.all(colons == ":") and 2 * len(np.unique(names)) > len(names):
            ids = Source.holding(source.name, whole_if_all_are(np.strings.strip(names)))
            texts = whole_if_all_are(_composed(np.strings.strip(classes)))
            source = replace(source, find_ids=partial(read_ids, ids))
    return replace(source, reader=texts, dtype=texts.dtype)


def _composed(texts: Array) -> Array:
    """An accent typed in two ways must not make two classes."""
    return np.array([unicodedata.normalize("NFC", text) for text in texts.tolist()], TEXT)
