"""Parquet, with a row group for each block."""

from itertools import chain
from typing import Any, BinaryIO

import numpy as np

from dask_rerank.arrays import Array, offsets_of
from dask_rerank.delivery.listing import Block
from dask_rerank.delivery.naming import Naming
from dask_rerank.delivery.writers.base import DISTANCE, ITEM, QUERY, RANK, SCORE, SIGNATURE, Writer
from dask_rerank.delivery.writers.lines import Spelling
from dask_rerank.formats.extras import import_extra

_OPTIONS = {
    "use_dictionary": [QUERY, RANK],  # the others repeat too little to repay one
    "write_statistics": [QUERY],  # the only column by which a reader could skip a row group
    "store_schema": False,  # so that coded ids are read back as plain ones
}


class Parquet(Writer):
    suffixes = (".parquet", ".pq")
    mark = rf"\APAR1(?s:.*){SIGNATURE}"

    def check(self) -> dict[str, Any]:
        import_extra("pyarrow", "parquet", "Parquet")
        return {}

    def write(self, rows: slice, file: BinaryIO) -> None:
        from pyarrow.parquet import ParquetWriter

        tables = map(self._table, self.listing.blocks(rows))
        first = next(tables)
        with ParquetWriter(file, first.schema, **_OPTIONS) as writer:
            for table in chain([first], tables):
                writer.write_table(table)
            writer.add_key_value_metadata({"origin": SIGNATURE})

    def _table(self, block: Block) -> Any:
        import pyarrow as pa

        found = block.items >= 0
        counts, is_full = found.sum(axis=1), found.all()

        def flat(values: Array) -> Array:
            return values.ravel() if is_full else values[found]

        columns = {ITEM: _ids(self.listing.items, flat(block.items))}
        for name, values in (SCORE, block.scores), (DISTANCE, block.distances):
            if name in self.columns:
                columns[name] = pa.array(flat(values), from_pandas=bool(np.isnan(values).any()))
        if self.wide:
            starts = pa.array(offsets_of(counts), pa.int32())
            lists = {name: pa.ListArray.from_arrays(starts, c) for name, c in columns.items()}
            return pa.table({QUERY: _ids(self.listing.queries, block.queries)} | lists)
        ranks = np.broadcast_to(np.arange(1, found.shape[1] + 1, dtype=np.int32), found.shape)
        codes = np.repeat(np.arange(len(counts), dtype=np.int32), counts)
        queries = pa.DictionaryArray.from_arrays(codes, _ids(self.listing.queries, block.queries))
        return pa.table({QUERY: queries, RANK: flat(ranks)} | columns)


def _ids(naming: Naming, numbers: Array) -> Any:
    import pyarrow as pa

    if not naming.is_text:
        return pa.array(naming.of(numbers))
    (data, starts), codes = naming.coded(numbers, Spelling())
    words = pa.LargeStringArray.from_buffers(len(starts) - 1, *map(pa.py_buffer, (starts, data)))
    return words.take(codes).cast(pa.string())
