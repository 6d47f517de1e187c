"""A few queries' stored lists, each beside its plain one."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.delivery.listing import Block, Listing
from dask_rerank.delivery.origins import Origins
from dask_rerank.delivery.plain import plain_lists
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.pipeline.session import Record, open_session
from dask_rerank.runtime.runner import Progress
from dask_rerank.settings import Resources, check_count
from dask_rerank.storage.folder import Location

_PLAIN_DEPTH = 1000  # how far down the plain list a result's old place is looked for


def show(
    results: Location,
    *ids: str | int,
    top: int = 10,
    data: Any = None,
    index: Location | None = None,
    queries: Any = None,
    resources: Resources | None = None,
    progress: Progress | None = None,
) -> Record:
    """The first ``top`` results of the queries with these ids, and their plain lists.

    An id is the user's own if the results have any, and else the query's number. ``data`` or
    ``index``, and ``queries``, are needed if the inputs have moved or were arrays.

    The answer's ``lists`` has an entry for each query, with its ``results`` and ``plain``. A
    result's ``plain_rank`` is None if it lies deeper than ``plain_depth``.
    """
    if not ids:
        raise SettingsError("give the id of a query to show")
    listing = Listing.open(results, check_count("top", top, 1))
    if not listing.top:
        raise InputError(f"the lists of {listing.catalog.folder} are empty")
    origins = Origins.open(listing, data, index, queries)
    depth = min(max(listing.top, _PLAIN_DEPTH), listing.scope.candidates)
    with open_session(resources, progress) as session:
        rows, order = np.unique(_rows_of(listing, ids), return_inverse=True)
        block = Block(listing, rows)
        plain = plain_lists(session, origins, block, depth)
        values = {"score": block.scores} if listing.has_scores else {}
        ranks = np.where(plain.places < 0, None, plain.places + 1)  # type: ignore[call-overload]
        stored = _entries(
            listing, block.items, **values, plain_distance=block.distances, plain_rank=ranks
        )
        nearest = _entries(listing, plain.items, plain_distance=plain.distances)
        names = block.query_names.tolist()
        listing.require_unchanged()
    lists = [{"query_id": names[n], "results": stored[n], "plain": nearest[n]} for n in order]
    return {"method": listing.method, "plain_depth": depth, "lists": lists}


def _rows_of(listing: Listing, ids: Sequence[str | int]) -> list[int]:
    wanted = [str(each) for each in ids]
    found: dict[str, int] = {}
    examples: list[Any] = []
    for span, names in listing.named_queries():
        examples = examples or names[:3].tolist()
        spelt = names.astype(np.dtypes.StringDType())
        for name in set(wanted) - found.keys():
            for place in np.flatnonzero(spelt == name)[:1].tolist():
                found[name] = span.start + place
        if found.keys() == set(wanted):
            return [found[name] for name in wanted]
    missing = next(name for name in wanted if name not in found)
    raise InputError(
        f"none of the {len(listing):,} queries has the id {missing!r}; "
        f"the first are {', '.join(map(repr, examples))}"
    )


def _entries(listing: Listing, items: Array, **columns: Array) -> list[list[Record]]:
    """For each query, a record for each item of its list."""
    items = items[:, : listing.top]
    names = listing.items.of(items).tolist()
    return [
        [
            {"rank": place + 1, "item_id": names[row][place]}
            | {name: _as_json(values[row, place]) for name, values in columns.items()}
            for place in np.flatnonzero(items[row] >= 0).tolist()
        ]
        for row in range(len(items))
    ]


def _as_json(value: Any) -> Any:
    if not isinstance(value, np.floating):
        return value
    return float(str(value)) if math.isfinite(value) else None  # with float32's digits only
