"""NumPy's .npz, written a block at a time."""

from collections.abc import Callable
from itertools import chain
from operator import attrgetter
from typing import BinaryIO
from zipfile import ZipFile

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.delivery.listing import Block
from dask_rerank.delivery.naming import Naming
from dask_rerank.delivery.writers.base import DISTANCE, ITEM, QUERY, SCORE, SIGNATURE, Writer


class Npz(Writer):
    suffixes = (".npz",)
    mark = rf"\APK(?s:.*){SIGNATURE}\Z"

    def write(self, rows: slice, file: BinaryIO) -> None:
        listing = self.listing
        readers: dict[str, Callable[[Block], Array]] = {
            QUERY: lambda block: _ids(listing.queries, block.queries),
            ITEM: lambda block: _ids(listing.items, block.items),
            SCORE: attrgetter("scores"),
            DISTANCE: attrgetter("distances"),
        }
        with ZipFile(file, "w") as archive:
            archive.comment = SIGNATURE.encode()
            for name in QUERY, *self.columns:
                pieces = map(readers[name], listing.blocks(rows))
                first = next(pieces)
                header = np.lib.format.header_data_from_array_1_0(first)
                header["shape"] = (rows.stop - rows.start, *first.shape[1:])
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    np.lib.format.write_array_header_1_0(member, header)
                    for piece in chain([first], pieces):
                        member.write(piece.ravel().view(np.uint8).data)


def _ids(naming: Naming, numbers: Array) -> Array:
    """Text has a fixed width, because NumPy would pickle any other."""
    if not naming.names:
        return naming.of(numbers)
    ids, codes = naming.coded(numbers, _with_padding)
    return ids[codes].astype(f"U{naming.width}" if naming.is_text else np.int64, copy=False)


def _with_padding(ids: Array) -> Array:
    """Followed by what code -1 selects."""
    if ids.dtype.kind in "iu":
        return np.append(ids, -1)
    return np.append(ids.astype(f"U{np.strings.str_len(ids).max(initial=1)}"), "")
