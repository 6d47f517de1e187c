"""The layouts that evaluation programs read: TREC runs, UDLF's lists and SHREC's rank lists."""

import re
from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.delivery.listing import Listing
from dask_rerank.delivery.staging import Staging
from dask_rerank.delivery.writers.base import Writer
from dask_rerank.delivery.writers.lines import Cells, Each, Ids, Layout, Spelling
from dask_rerank.delivery.writers.tables import cells_of
from dask_rerank.errors import InputError
from dask_rerank.formats.escapes import file_name

_TAG = "dask-rerank"
_NOT_ONE_WORD = re.compile(r"[\s\0]|\A\Z")
_SUBNORMALS, _LARGEST = 0x007FFFFF, 0x7F7FFFFF  # as bits


def strictly_falling(scores: Array) -> Array:
    """Rows that never rise, with each tie broken by the least step that float32 can take."""
    # Steps are counted without the subnormal numbers, which some readers take for zero.
    sizes = np.abs(scores).view(np.int32).clip(_SUBNORMALS, _LARGEST) - _SUBNORMALS
    places = np.arange(scores.shape[1], dtype=np.int32)
    levels = np.where(scores < 0, -np.minimum(sizes, _LARGEST - _SUBNORMALS - len(places)), sizes)
    levels = np.minimum.accumulate(levels + places, axis=1) - places
    sizes = np.abs(levels) + np.int32(_SUBNORMALS) * (levels != 0)
    return np.asarray(np.copysign(sizes.view(np.float32), levels, dtype=np.float32))


def _require_words(listing: Listing, layout: str) -> dict[str, Any]:
    for name in filter(_NOT_ONE_WORD.search, listing.text_ids()):
        raise InputError(
            f"the id {name!r} is not one word, and {layout} splits its lines at white space; "
            "export as CSV, JSON Lines or Parquet"
        )
    return {}


class Trec(Writer):
    suffixes = (".trec", ".run")
    mark = rf"\A\S+ Q0 \S+ 1 \S+ {_TAG}\.\S+\n"
    can_be_wide = False

    def check(self) -> dict[str, Any]:
        return _require_words(self.listing, "a TREC run")

    def write(self, rows: slice, file: BinaryIO) -> None:
        layout = Layout.of(Each(f"$query Q0 $item $rank $score {_TAG}.{self.listing.method}\n"))
        for block in self.listing.blocks(rows):
            cells = cells_of(block, Spelling())._replace(scores=strictly_falling(block.scores))
            layout.write(cells, file)


class Udlf(Writer):
    can_be_sharded = False

    def check(self) -> dict[str, Any]:
        if self.listing.scope.is_new or len(self.listing) != self.listing.scope.items:
            raise InputError(f"UDLF needs a list for every item, not {self.listing.scope}")
        return _require_words(self.listing, "UDLF")

    def save(self, staging: Staging, shard: tuple[str, slice]) -> None:
        super().save(staging, ("ranked_lists.txt", shard[1]))
        with staging.create("list.txt") as file:
            for _, names in self.listing.named_queries():
                file.write("".join(f"{name}\n" for name in names.tolist()).encode())

    def write(self, rows: slice, file: BinaryIO) -> None:
        layout, unused = Layout.of("$query", Each(" $item"), "\n"), np.empty((0, 0), np.float32)
        for block in self.listing.blocks(rows):
            items = Ids.numbers(self.listing.item_rows(block.items))
            layout.write(Cells(Ids.numbers(block.rows), items, unused, unused), file)


class Shrec(Writer):
    can_be_wide = False

    def check(self) -> dict[str, Any]:
        return _require_words(self.listing, "a SHREC rank list")

    def check_files(self, count: int) -> None:
        if count != len(self.listing):
            raise InputError(
                f"SHREC needs a file for each query, but the ids of {len(self.listing):,} queries "
                f"give only {count:,} names that this file system tells apart"
            )

    def save(self, staging: Staging, shard: tuple[str, slice]) -> None:
        layout = Layout.of("$query\n", Each("$item $distance\n"))
        for block in self.listing.blocks(shard[1]):
            # Readers sort by this column, so the plain distance would undo the re-ranking.
            rising = -strictly_falling(block.scores - block.scores[:, :1].clip(min=0))
            pieces = layout.fill(cells_of(block, Spelling())._replace(distances=rising))
            lists = (text[start:end] for text, bounds in pieces for start, end in pairwise(bounds))
            for name, text in zip(block.query_names.tolist(), lists, strict=True):
                with staging.create(file_name(str(name))) as file:
                    file.write(text)
