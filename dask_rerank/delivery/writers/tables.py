"""CSV and JSON Lines."""

from json.encoder import encode_basestring
from typing import Any, BinaryIO

from dask_rerank.delivery.listing import Block
from dask_rerank.delivery.writers.base import DISTANCE, ITEM, QUERY, RANK, SCORE, Writer
from dask_rerank.delivery.writers.lines import Cells, Each, Layout, Spelling
from dask_rerank.formats import escapes

_FIELDS = {QUERY: "$query", RANK: "$rank", ITEM: "$item", SCORE: "$score", DISTANCE: "$distance"}


def cells_of(block: Block, spelling: Spelling) -> Cells:
    queries = spelling.ids(block.listing.queries, block.queries)
    items = spelling.ids(block.listing.items, block.items)
    return Cells(queries, items, block.scores, block.distances)


class Csv(Writer):
    suffixes = (".csv",)
    mark = (
        rf"\A{QUERY}(,{RANK},{ITEM}(,{SCORE})?,{DISTANCE}\n"
        rf"|,{ITEM}_1(,{SCORE}_1)?,{DISTANCE}_1(\n|,{ITEM}_2,))"
    )

    def check(self) -> dict[str, Any]:
        ids = () if self.verbatim else self.listing.text_ids()
        return {"guarded_ids": sum(1 for _ in filter(escapes.FORMULA.match, ids))}

    def write(self, rows: slice, file: BinaryIO) -> None:
        result = "".join(f",{_FIELDS[column]}" for column in self.columns)
        if self.wide:
            ranks = range(1, self.listing.top + 1)
            header = [QUERY, *(f"{column}_{rank}" for rank in ranks for column in self.columns)]
            layout = Layout.of("$query", Each(result), "\n", pads=True)
        else:
            header, layout = (
                [QUERY, RANK, *self.columns],
                Layout.of(Each(f"$query,$rank{result}\n")),
            )
        spelling = Spelling(escapes.quoted if self.verbatim else escapes.quoted_for_spreadsheets)
        file.write(",".join(header).encode() + b"\n")
        for block in self.listing.blocks(rows):
            layout.write(cells_of(block, spelling), file)


class JsonLines(Writer):
    suffixes = (".jsonl", ".ndjson")
    mark = rf'\A{{"{QUERY}":.*,"{DISTANCE}":[^:\n]*}}\n'

    def write(self, rows: slice, file: BinaryIO) -> None:
        patterns: list[str | Each] = []
        if self.wide:
            for column in self.columns:
                patterns += [f',"{column}":[', Each(_FIELDS[column], ","), "]"]
            patterns = [f'{{"{QUERY}":$query', *patterns, "}\n"]
        else:
            members = (f'"{name}":{_FIELDS[name]}' for name in (QUERY, RANK, *self.columns))
            patterns = [Each("{" + ",".join(members) + "}\n")]
        layout, spelling = Layout.of(*patterns, missing="null"), Spelling(encode_basestring)
        for block in self.listing.blocks(rows):
            layout.write(cells_of(block, spelling), file)
