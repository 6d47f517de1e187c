"""Changing stored results by hand, to reach states that small runs seldom give."""

from contextlib import contextmanager

import numpy as np

from dask_rerank.storage.folder import Folder
from dask_rerank.storage.names import ITEM_NAMES, Names
from dask_rerank.storage.results import Output

AWKWARD_IDS = [
    "=1+1",
    "'=1+1",
    "-3",
    "@home",
    'say "hi", twice',
    "two\nlines",
    "007",
    "naïve 猫",
    "<img src=x onerror=alert(1)>",
    "\x1b[31m[bold]red",
    "back\\slash$item",
]


@contextmanager
def _changing(path):
    output = Output(Folder.at(path), "results")
    yield (catalog := output.open())
    output.announce(catalog)


def put_table(path, name, values):
    with _changing(path) as catalog:
        catalog.create(name, values.shape, values.dtype.name, 256).write(0, values)
    return path


def give_ids(path, ids, table=ITEM_NAMES):
    ids = np.asarray(ids)
    with _changing(path) as catalog:
        Names.write(catalog, table, np.strings.encode(ids) if ids.dtype.kind == "U" else ids)
    return path
