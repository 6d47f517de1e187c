"""Changing stored results by hand, to reach states that small runs seldom give."""

import numpy as np

from dask_rerank.storage.folder import Folder
from dask_rerank.storage.names import ITEM_NAMES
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


def put_table(path, name, values):
    output = Output(Folder.at(path), "results")
    catalog = output.open()
    catalog.create(name, values.shape, values.dtype.name, 256).write(0, values)
    output.announce(catalog)
    return path


def give_ids(path, ids, table=ITEM_NAMES):
    ids = np.asarray(ids)
    if ids.dtype.kind == "U":
        ids = np.strings.encode(ids).view(np.uint8).reshape(len(ids), -1)
    return put_table(path, table, ids)
