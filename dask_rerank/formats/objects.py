"""What Python callers pass: arrays of many libraries, tensors and data frames."""

from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from dask_rerank.arrays import Array
from dask_rerank.errors import InputError
from dask_rerank.formats.binary.zarr_arrays import from_zarr
from dask_rerank.formats.roles import Wanted, listed
from dask_rerank.formats.sheets import Kind, choose_columns
from dask_rerank.formats.sources import Source
from dask_rerank.formats.sparse import sparse_source
from dask_rerank.storage.folder import Folder


def open_object(data: Any, wanted: Wanted) -> Source:
    name = f"the {wanted.role}"
    if isinstance(data, zarr.Array):
        place = Folder.at(data.store.root / data.path) if type(data.store) is LocalStore else None
        return from_zarr(name, data, place)
    if isinstance(data, zarr.Group):
        found = listed(sorted(f"{key} {array.shape}" for key, array in data.arrays()))
        raise InputError(f"pass one array of the group as {name}: {found}")
    if hasattr(data, "__dask_graph__") and hasattr(data, "chunksize"):
        known = data.compute_chunk_sizes() if np.isnan(data.shape).any() else data
        chunks = tuple(max(size, 1) for size in known.chunksize)
        return Source(name, known, known.shape, known.dtype, chunks, None)
    if hasattr(data, "columns"):
        return choose_columns(_Frame(name, data), wanted)[0]
    if hasattr(data, "toarray"):
        return sparse_source(name, data)
    if np.ma.is_masked(data):
        raise InputError(f"row {np.nonzero(np.atleast_1d(data.mask))[0][0]} of {name} is masked")
    plain = _from_tensor(data, name) if hasattr(data, "detach") else data
    try:
        return Source.holding(name, np.asarray(plain))
    except ValueError as error:
        raise InputError(f"{name} are not a rectangular array: {error}") from error


def _from_tensor(data: Any, name: str) -> Any:
    """A PyTorch tensor as NumPy can take it: without gradients, and in a type that it knows."""
    if data.device.type != "cpu":
        raise InputError(f"{name} are on {data.device}; pass tensor.cpu()")
    is_narrow = data.is_floating_point() and data.element_size() < 4
    return data.detach().float() if is_narrow else data.detach()


class _Frame:
    """A data frame of pandas or Polars, or an Arrow table."""

    has_header = True
    place: Folder | None = None

    def __init__(self, name: str, frame: Any) -> None:
        self.name = name
        keys = getattr(frame, "column_names", frame.columns)
        self._columns = {str(key): np.asarray(frame[key]) for key in keys}
        if len(self._columns) < len(keys):
            raise InputError(f"two columns of {name} have the same name")
        self.index: str | None = None
        if (index := getattr(frame, "index", None)) is not None:
            self.index = str(index.name or "index")
            self._columns.setdefault(self.index, np.asarray(index))
        self.kinds = {key: _kind(values) for key, values in self._columns.items()}

    def numbers(self, columns: list[str]) -> Source:
        return Source.holding(self.name, np.column_stack([self._columns[c] for c in columns]))

    def vectors(self, column: str) -> Source:
        return open_object(self._columns[column].tolist(), Wanted(f"vectors in {column}"))

    def column(self, column: str) -> Array:
        return self._columns[column]


def _kind(values: Array) -> Kind:
    if values.dtype.kind in "biuf" and values.ndim == 1:
        return "real" if values.dtype.kind == "f" else "whole"
    first = np.asarray(values[0] if len(values) else "")
    return "vector" if first.ndim == 1 and first.dtype.kind in "biuf" else "text"
