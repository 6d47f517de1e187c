"""The user's ids in an update. Each keeps its number for good, even while its item is removed."""

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.ids import alike, rows_of, shown
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.names import ITEM_NAMES, Names


def number_names(old: Catalog, new: Catalog, added: Array, removed: Array) -> tuple[Array, Array]:
    """The numbers of the added and the removed ids. Writes the new version's table of ids."""
    known, added = alike([Names(old[ITEM_NAMES]).read(), added])
    found = rows_of(np.concatenate(alike([added, removed])), known)
    numbers, dropped = np.split(found, [len(added)])
    present = old.children["items"].tables.get("row_ids")
    is_absent = dropped < 0 if present is None else ~np.isin(dropped, present.read())
    for absent in removed[is_absent][:1]:
        raise InputError(f"cannot remove id {shown(absent)}: the index has no such item")
    is_new = numbers < 0
    numbers[is_new] = len(known) + np.arange(is_new.sum())
    Names.write(new, ITEM_NAMES, np.concatenate([known, added[is_new]]))
    return numbers, dropped
