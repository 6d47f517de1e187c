"""Each reader on a large file, beside its library's own speed. Times are CPU seconds."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import megabytes, table
from dask_rerank.formats.opening import open_source

_BINARY_ROWS, _PACKED_ROWS, _TEXT_ROWS, _WIDTH = 400_000, 60_000, 40_000, 128
_REPEATS = 5

# The file's name, its rows, how to write it, and the library with its own way to read it.
Case = tuple[str, int, Callable, str, Callable]


def main(options) -> None:
    header = ("File", "MB", "Library", "Its seconds", "Our seconds", "Ratio")
    table(f"Readers, {_WIDTH} dimensions, best of {_REPEATS}", header, _rows(options.scratch))


def _rows(scratch: Path) -> Iterator[tuple]:
    features = np.random.default_rng(0).random((_BINARY_ROWS, _WIDTH), np.float32)
    for name, count, write, library, read in _cases():
        path = scratch / name
        write(path, features[:count])
        rounds = [(_seconds(read, path), _seconds(_read, path)) for _ in range(_REPEATS)]
        theirs, ours = np.min(rounds, axis=0).tolist()
        yield name, megabytes(path.stat().st_size), library, theirs, ours, ours / theirs
        path.unlink()


def _seconds(read: Callable, path: Path) -> float:
    started = time.process_time()
    read(path)
    return time.process_time() - started


def _read(path: Path) -> None:
    """As a job does: open it, and take its pieces in turn."""
    source = open_source(path, "ranked lists" if path.name == "lists.txt" else "data")
    for piece in source.pieces():
        np.ascontiguousarray(source.read(piece))


def _cases() -> list[Case]:
    import h5py
    import hdf5storage
    import pyarrow as pa
    import pyarrow.parquet as pq
    import safetensors.numpy as tensors
    import scipy.io

    def write_tensors(path, rows):
        tensors.save_file({"x": rows}, path)

    def write_vecs(path, rows):
        np.insert(rows.view(np.int32), 0, _WIDTH, axis=1).tofile(path)

    def read_vecs(path):
        return np.fromfile(path, np.float32).reshape(-1, _WIDTH + 1)[:, 1:].copy()

    def write_hdf5(path, rows):
        with h5py.File(path, "w") as file:
            file["x"] = rows

    def read_hdf5(path):
        with h5py.File(path) as file:
            return file["x"][:]

    def write_mat(path, rows):
        scipy.io.savemat(path, {"x": rows}, do_compression=True)

    def read_mat(path):
        return np.ascontiguousarray(scipy.io.loadmat(path)["x"])

    def write_mat73(path, rows):
        hdf5storage.savemat(str(path), {"x": rows})

    def read_mat73(path):
        return np.ascontiguousarray(read_hdf5(path).T)

    def write_lists(path, rows):
        lists = pa.FixedSizeListArray.from_arrays(rows.ravel(), _WIDTH).cast(pa.list_(pa.float32()))
        pq.write_table(pa.table({"x": lists}), path, use_dictionary=False)

    def read_lists(path):
        return pq.read_table(path, use_threads=False)["x"].combine_chunks().flatten().to_numpy()

    def write_columns(path, rows):
        columns = {f"f{number}": values for number, values in enumerate(rows.T)}
        pq.write_table(pa.table(columns), path, row_group_size=50_000, use_dictionary=False)

    def read_columns(path):
        batches = pq.read_table(path, use_threads=False).to_batches()
        return [batch.to_tensor().to_numpy() for batch in batches]

    def write_csv(path, rows):
        np.savetxt(path, rows, "%.7g", ",")

    def write_ranked(path, rows):
        np.savetxt(path, rows * len(rows), "%d")

    def read_npz(path):
        return np.load(path)["arr_0"]

    return [
        ("x.npy", _BINARY_ROWS, np.save, "numpy", np.load),
        ("x.npz", _BINARY_ROWS, np.savez, "numpy", read_npz),
        ("compressed.npz", _PACKED_ROWS, np.savez_compressed, "numpy", read_npz),
        ("x.safetensors", _BINARY_ROWS, write_tensors, "safetensors", tensors.load_file),
        ("x.fvecs", _BINARY_ROWS, write_vecs, "numpy", read_vecs),
        ("x.h5", _BINARY_ROWS, write_hdf5, "h5py", read_hdf5),
        ("7.mat", _PACKED_ROWS, write_mat, "scipy", read_mat),
        ("7.3.mat", _PACKED_ROWS, write_mat73, "h5py", read_mat73),
        ("lists.parquet", _BINARY_ROWS // 2, write_lists, "pyarrow", read_lists),
        ("columns.parquet", _BINARY_ROWS // 2, write_columns, "pyarrow", read_columns),
        ("x.csv", _TEXT_ROWS, write_csv, "numpy", lambda path: np.loadtxt(path, delimiter=",")),
        ("lists.txt", _TEXT_ROWS, write_ranked, "numpy", lambda path: np.loadtxt(path, int)),
    ]
