"""HDF5, which is also what ann-benchmarks and MATLAB 7.3 write."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dask_rerank.arrays import Array
from dask_rerank.formats.extras import import_extra
from dask_rerank.formats.files import File
from dask_rerank.formats.sources import TEXT, Source
from dask_rerank.formats.views import Grid, transposed

_MATLAB_CLASS = "MATLAB_class"


@contextmanager
def _opened(file: File) -> Iterator[Any]:
    h5py = import_extra("h5py", "hdf5", f"reading {file.name}")
    with file.path_or_stream() as handle, h5py.File(handle, "r") as root:
        yield root


@dataclass(frozen=True)
class _Dataset(Grid):
    file: File
    key: str
    is_text: bool

    def __getitem__(self, where: slice | tuple[slice, slice]) -> Array:
        with _opened(self.file) as root:
            dataset = root[self.key]
            if dataset.size and not dataset.is_virtual and not dataset.id.get_storage_size():
                raise ValueError(f"it claims the shape {dataset.shape}, but was never written")
            if not self.is_text:
                return _numbers(dataset, where)
            if _MATLAB_CLASS not in dataset.attrs:
                return np.asarray(dataset.asstr("utf-8")[where], TEXT)
            cells = dataset[where]
            texts = [_matlab_text(root[cell]) for cell in cells.ravel()]
            return np.array(texts, TEXT).reshape(cells.shape)


def _numbers(dataset: Any, where: slice | tuple[slice, slice]) -> Array:
    # Indexing the dataset would first fill the answer with zeros, which takes as long again.
    values = np.empty(np.broadcast_to(0, dataset.shape)[where].shape, dataset.dtype)
    if values.size:
        dataset.read_direct(values, where)
    return values


def _matlab_text(cell: Any) -> str:
    if cell.attrs[_MATLAB_CLASS] != b"char":
        raise ValueError("its cells do not all hold text")
    return "" if "MATLAB_empty" in cell.attrs else str(cell[()].tobytes(), "utf-16-le")


def read_hdf5(file: File) -> dict[str, Source]:
    arrays = {}

    def visit(key: str, node: Any) -> None:
        is_hidden = key.startswith("#") or node.attrs.get(_MATLAB_CLASS) == b"char"
        if getattr(node, "shape", None) and not is_hidden and "MATLAB_empty" not in node.attrs:
            arrays[key] = _source(file, key, node)

    with _opened(file) as root:
        root.visititems(visit)
        is_angular = str(root.attrs.get("distance")) == "angular"  # as ann-benchmarks says it
    return {k: replace(s, metric="cosine") for k, s in arrays.items()} if is_angular else arrays


def _source(file: File, key: str, dataset: Any) -> Source:
    is_text = dataset.dtype.kind in "OS"
    reader, dtype = _Dataset(file, key, is_text), TEXT if is_text else dataset.dtype
    source = Source.in_rows(f"{file.name}:{key}", reader, dataset.shape, dtype, file.place)
    source = replace(source, chunks=dataset.chunks or source.chunks)
    # MATLAB stores by columns, so HDF5 sees each of its arrays transposed.
    return transposed(source) if _MATLAB_CLASS in dataset.attrs and dataset.ndim == 2 else source
