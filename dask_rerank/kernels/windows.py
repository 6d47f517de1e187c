"""Cutting the small squares of a matrix that windows of items span."""

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import kernel


@kernel
def copy_columns(rows: Array, first: int, windows: Array, found: Array) -> None:
    """For each member of a window among ``rows``, which start at ``first``, copy its columns."""
    for window in range(len(windows)):
        for member, position in enumerate(windows[window]):
            if first <= position < first + len(rows):
                for place, column in enumerate(windows[window]):
                    found[window, member, place] = rows[position - first, column]
