"""Inverting a table of targets, by counting."""

import numpy as np

from dask_rerank.arrays import Array, offsets_of
from dask_rerank.kernels.compiler import kernel


def group_by(targets: Array, columns: slice = slice(None)) -> tuple[Array, Array, Array]:
    """The distinct targets in these columns, their starts, and the rows that name them.

    Target -1 is skipped. A flat array has one target a row.
    """
    table = np.ascontiguousarray(targets[:, None] if targets.ndim == 1 else targets, np.int32)
    first, last, _ = columns.indices(table.shape[1])
    counts = np.zeros(table.max(initial=-1) + 1, np.int64)
    _walk(table, first, last, counts, np.empty(0, np.int32))
    distinct, starts = np.flatnonzero(counts), offsets_of(counts)
    rows, bounds = np.empty(starts[-1], np.int32), np.append(starts[distinct], starts[-1])
    _walk(table, first, last, starts, rows)
    return distinct, bounds, rows


def members_of(targets: Array) -> dict[int, Array]:
    """For each target but -1, in ascending order, the entries of this flat array that name it."""
    distinct, starts, entries = group_by(targets)
    return dict(zip(distinct.tolist(), np.split(entries, starts[1:-1]), strict=False))


@kernel
def _walk(table: Array, first: int, last: int, counts: Array, rows: Array) -> None:
    """Count each target and, if there is room, list its row at the count."""
    for row in range(len(table)):
        for target in table[row, first:last]:
            if target >= 0:
                if len(rows):
                    rows[counts[target]] = row
                counts[target] += 1
