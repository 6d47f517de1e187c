"""The queries and hubs that the page shows one by one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.delivery.listing import Listing
from dask_rerank.delivery.naming import Naming
from dask_rerank.delivery.reporting.effect import Change, Judged, Side
from dask_rerank.delivery.reporting.thumbnails import Thumbnails, data_url

_SHOWN = 4


@dataclass
class Tile:
    """``mark`` is hit, miss, junk, new or nothing."""

    number: int
    name: str
    mark: str = ""
    distance: float | None = None
    picture: str | None = None


class Strip(NamedTuple):
    """``values`` are the query's measure before and after, if there is ground truth."""

    query: Tile
    plain: list[Tile]
    ranked: list[Tile]
    values: tuple[float, float] | None


def tiles_of(naming: Naming, numbers: Array) -> list[Tile]:
    numbers = numbers[numbers >= 0]
    pairs = zip(numbers.tolist(), naming.of(numbers).tolist(), strict=True)
    return [Tile(number, str(name)) for number, name in pairs]


def choose_strips(change: Change, judged: Judged | None) -> dict[str, list[Strip]]:
    """The largest gains and losses or, without ground truth, the largest changes."""
    if judged:
        gains = judged.gains(judged.measure)
        groups = {"best": gains, "worst": -gains}
    else:
        groups = {"changed": change.are_new.sum(axis=1)}
    return {
        name: [
            _strip(change, judged, slot)
            for slot in np.argsort(-sizes, kind="stable")[:_SHOWN].tolist()
            if sizes[slot] > 0
        ]
        for name, sizes in groups.items()
    }


def add_pictures(
    listing: Listing,
    strips: Iterable[Strip],
    hubs: list[Tile],
    images: Thumbnails | None,
    query_images: Thumbnails | None,
) -> None:
    items, queries = list(hubs), list[Tile]()
    for strip in strips:
        items += strip.plain + strip.ranked
        (queries if listing.scope.is_new else items).append(strip.query)
    _illustrate(items, listing.items, images)
    _illustrate(queries, listing.queries, query_images)


def _illustrate(tiles: list[Tile], naming: Naming, source: Thumbnails | None) -> None:
    names = {tile.number: tile.name for tile in tiles}
    if source is None or not names:
        return
    pictures = source.pictures(list(names), list(names.values()) if naming.names else None)
    urls = {n: data_url(p) for n, p in zip(names, pictures, strict=True) if p is not None}
    for tile in tiles:
        tile.picture = urls.get(tile.number)


def _strip(change: Change, judged: Judged | None, slot: int) -> Strip:
    block, plain, head = change.block, change.plain, change.head

    def row(items: Array, distances: Array, marks: Array) -> list[Tile]:
        tiles = tiles_of(block.listing.items, items[slot, :head])
        for tile, mark, distance in zip(tiles, marks, distances[slot].tolist(), strict=False):
            tile.mark, tile.distance = str(mark), distance if np.isfinite(distance) else None
        return tiles

    def graded(side: Side, positives: tuple[int, ...]) -> Array:
        grades = side.grades[slot, :head]
        return np.where(np.isin(grades, positives), "hit", np.where(grades, "junk", "miss"))

    before, after, values = np.full(head, ""), np.where(change.are_new[slot], "new", ""), None
    if judged:
        before, after = (graded(side, judged.positives) for side in (judged.before, judged.after))
        old, new = judged.values(judged.measure)
        values = float(old[slot]), float(new[slot])
    [query] = tiles_of(block.listing.queries, block.queries[slot : slot + 1])
    plain_row = row(plain.items, plain.distances, before)
    return Strip(query, plain_row, row(block.items, block.distances, after), values)
