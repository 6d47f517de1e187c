"""Opening ground truth, and putting it in terms of the rows that are ranked."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.evaluation.truth import HARD, JUNK, RELEVANT, Scope
from dask_rerank.formats.columns import open_column
from dask_rerank.formats.id_lists import PADDING, are_pairs, from_pairs, open_id_lists
from dask_rerank.formats.ids import encoded, rows_of, shown
from dask_rerank.formats.sources import Source
from dask_rerank.formats.views import converted
from dask_rerank.pipeline.roster import LabelOrder, Roster

LIST_GRADES = {"relevant": RELEVANT, "easy": RELEVANT, "hard": HARD, "junk": JUNK}
_OXFORD_LISTS = (":gnd/ok", ":gnd/easy")


def open_truth(given: Mapping[str, Any]) -> dict[str, Source]:
    """Each option's file or array."""
    sources = {
        name: open_id_lists(value, name)
        if name in LIST_GRADES
        else open_column(value, name.replace("_", " "))
        for name, value in given.items()
    }
    # Scoring Oxford's lists without their junk would give other figures than everyone's.
    for address in [source.address or "" for source in sources.values()]:
        if "junk" not in sources and address.endswith(_OXFORD_LISTS):
            sources["junk"] = open_id_lists(address.rpartition(":")[0], "junk")
    return sources


def join_truth(
    sources: Mapping[str, Source],
    scope: Scope,
    items: Roster,
    queries: Roster,
    order: LabelOrder | None,
) -> dict[str, Source]:
    """``queries`` is the items' roster if they are the queries."""
    joined = {}
    for name, source in sources.items():
        if name not in LIST_GRADES:
            joined[name] = (queries if name.startswith("query") else items).join(source, order)
        elif are_pairs(source):
            joined[name] = _lists_of_pairs(source, scope, items, queries)
        elif order != "file" and items.ids is not None and (ids := source.ids()) is not None:
            numbers = np.append(items.numbers_of(ids, source.name), PADDING)
            joined[name] = converted(source, partial(np.take, numbers))
        else:
            joined[name] = source
    return joined


def _lists_of_pairs(pairs: Source, scope: Scope, items: Roster, queries: Roster) -> Source:
    """Judgements of queries that were not asked are left out, as trec_eval leaves them."""
    count, asked = scope.queries if scope.is_new else scope.id_count, pairs.ids()
    assert asked is not None
    rows: Array
    if queries.ids is not None:
        rows = rows_of(asked, queries.ids)
        if len(rows) and rows.max() < 0:
            raise InputError(f"no query has an id of {pairs.name}, such as {shown(asked[0])}")
    else:
        rows = queries.numbers_of(asked, pairs.name)
        for row in rows[(rows < 0) | (rows >= count)][:1]:
            raise InputError(
                f"{pairs.name} names query {row}, but rows run from 0 to {count - 1}; "
                "give the queries' ids"
            )
    found = items.numbers_of(encoded(pairs.read()[rows >= 0], pairs.name), pairs.name)
    return replace(from_pairs(pairs.name, rows[rows >= 0], found, count), place=pairs.place)
