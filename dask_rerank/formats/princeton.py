"""The Princeton Shape Benchmark's ``.matrix`` and ``.cla``."""

import re
from dataclasses import replace
from itertools import islice
from math import isqrt
from pathlib import PurePosixPath

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.binary.raw import raw_array
from dask_rerank.formats.files import File
from dask_rerank.formats.ids import shown, whole_if_all_are
from dask_rerank.formats.sources import TEXT, Source
from dask_rerank.formats.text.lines import open_text


def read_matrix(file: File) -> dict[str, Source]:
    count = isqrt(file.size // 4)
    if 4 * count**2 != file.size:
        raise InputError(f"{file.name} has {file.size:,} bytes, which is no square of float32")
    source = raw_array(file.name, file, 0, (count, count), "<f4")
    return {"": replace(source, by_class=True)}


def read_cla(file: File) -> dict[str, Source]:
    """Each model's class and id, in the file's order."""
    with open_text(file) as text:
        words = iter(text.read().split())
    header = list(islice(words, 4))
    if len(header) < 4 or header[0] != "PSB":
        raise InputError(f"{file.name} does not start with PSB, a version and two counts")
    labels, models, classes = list[str](), list[str](), 0
    for name in words:
        rest = list(islice(words, 2))
        count = int(rest[1]) if len(rest) == 2 and rest[1].isdecimal() else None
        members = list(islice(words, min(count or 0, file.size)))
        if len(members) != count:
            raise InputError(
                f"{file.name} lacks a class's name, parent, count or models near {name!r}"
            )
        labels += [name] * len(members)
        models += members
        classes += 1
    if [classes, len(models)] != [int(word) for word in header[2:]]:
        raise InputError(
            f"{file.name} claims {header[2]} classes and {header[3]} models, "
            f"but lists {classes} and {len(models)}"
        )
    ids = Source.holding(file.name, whole_if_all_are(np.array(models, TEXT)), file.place)
    source = Source.holding(file.name, np.array(labels, TEXT), file.place)
    return {"labels": replace(source, by_class=True), "ids": ids}


def model_numbers(ids: Array, listed: Array) -> Array:
    """Ids as a ``.cla`` file has them: if it lists numbers, ``chair/m12.off`` is model 12."""
    if ids.dtype.kind != "S" or listed.dtype.kind != "i":
        return ids
    numbers = [re.findall("[0-9]+", PurePosixPath(name.decode()).stem) for name in ids.tolist()]
    for name, found in zip(ids, numbers, strict=True):
        if len(found) != 1 or int(found[0]) >= 2**63:
            raise InputError(
                f"a .cla file lists models by number, but the name {shown(name)} does not hold "
                "exactly one; to match by position instead, give --label-order file"
            )
    return np.array([int(number) for [number] in numbers], np.int64)
