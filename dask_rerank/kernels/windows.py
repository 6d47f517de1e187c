"""Cutting the small squares of a matrix that windows of items span."""

from dask_rerank.arrays import Array
from dask_rerank.kernels.compiler import kernel


@kernel
def copy_columns(rows: Array, numbers: Array, windows: Array, found: Array) -> None:
    """For each member of a window whose number names one of ``rows``, copy the window's columns."""
    for window in range(len(windows)):
        for member, number in enumerate(numbers[window]):
            if 0 <= number < len(rows):
                for place, column in enumerate(windows[window]):
                    found[window, member, place] = rows[number, column]
