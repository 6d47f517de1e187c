"""The components and hubs of the graph that links each query to its first results."""

from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array, indices_of, spans
from dask_rerank.delivery.listing import Block, Listing
from dask_rerank.kernels.compiler import inlined, kernel
from dask_rerank.runtime.runner import Runner

LINKS = 10
_HUBS, _LARGEST = 10, 5
_NODE_BYTES = 20
_COUNTED_ROWS = 2**20


class Health(NamedTuple):
    """An item's degree is how many lists name it. ``degrees[n]`` items have degree n."""

    links: int
    components: int
    largest: list[int]  # in items
    hubs: list[int]  # ids
    hub_degrees: list[int]
    degrees: Array


def measure_health(runner: Runner, listing: Listing) -> Health:
    """One pass over the results. An item that is neither listed nor a query joins no component."""
    count, links = listing.scope.items, min(LINKS, listing.top)
    table = listing.catalog["indices"]
    reading = 4 * table.chunk_rows * table.row_bytes
    runner.reserve(count * _NODE_BYTES + reading + 2**26, "measuring the graph's health")
    parents, degrees = np.full(count, -1, np.int32), np.zeros(count, np.int32)

    def add(rows: slice) -> None:
        block = Block(listing, indices_of(rows))
        lists = listing.item_rows(block.items[:, :links]).astype(np.int32)
        # A new query is no item, so its results are joined through the first of them.
        owners = lists[:, 0] if listing.scope.is_new else listing.item_rows(block.queries)
        _link(parents, degrees, owners.astype(np.int32), lists)

    runner.map("graph health", add, spans(len(listing), table.chunk_rows), on_driver=True)
    sizes = -1 - np.sort(parents[parents < -1])
    hubs = _highest(degrees)
    return Health(
        links,
        len(sizes),
        sizes[:_LARGEST].tolist(),
        listing.item_ids(hubs).tolist(),
        degrees[hubs].tolist(),
        np.bincount(degrees),
    )


def _highest(degrees: Array) -> Array:
    best = np.empty(0, np.int64)
    for span in spans(len(degrees), _COUNTED_ROWS):
        rows = np.append(best, span.start + np.flatnonzero(degrees[span]))
        best = rows[np.argsort(-degrees[rows], kind="stable")[:_HUBS]]
    return best


@inlined
def _root(parents: Array, item: int) -> int:
    """A root holds its component's negated size, less one. Thus -1 is an item not yet met."""
    while parents[item] >= 0:
        above = parents[item]
        if parents[above] >= 0:
            parents[item] = parents[above]
        item = above
    parents[item] = min(parents[item], -2)
    return item


@kernel
def _link(parents: Array, degrees: Array, owners: Array, lists: Array) -> None:
    for query in range(len(lists)):
        for item in lists[query]:
            if item >= 0:
                degrees[item] += 1
                large, small = _root(parents, owners[query]), _root(parents, item)
                if parents[large] > parents[small]:
                    large, small = small, large
                if large != small:
                    parents[large] += parents[small] + 1
                    parents[small] = large
