"""SciPy's sparse matrices. Code that does not know them gets dense rows, a piece at a time."""

from dataclasses import dataclass
from typing import Any

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.sources import Source
from dask_rerank.settings import MAX_DIMENSIONS, MAX_ITEMS
from dask_rerank.storage.folder import Folder


@dataclass(frozen=True, eq=False)
class SparseRows:
    matrix: Any

    def __getitem__(self, rows: slice) -> Array:
        dense: Array = self.matrix[rows].toarray()
        return dense


def sparse_source(name: str, matrix: Any, place: Folder | None = None) -> Source:
    from scipy.sparse import csr_array

    if matrix.ndim != 2 or matrix.shape[0] > MAX_ITEMS or matrix.shape[1] > MAX_DIMENSIONS:
        raise InputError(
            f"{name} has shape {matrix.shape}; a sparse matrix may have {MAX_ITEMS:,} rows "
            f"of {MAX_DIMENSIONS:,} dimensions"
        )
    try:
        if hasattr(matrix, "check_format"):  # SciPy's own loops trust the indices
            matrix.check_format(full_check=True)
    except ValueError as error:
        raise InputError(f"{name} is no valid sparse matrix: {error}") from error
    return Source.in_rows(name, SparseRows(csr_array(matrix)), matrix.shape, matrix.dtype, place)
