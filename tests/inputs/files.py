"""The same rows in every format, each written by its own library."""

import gzip

import h5py
import hdf5storage
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import safetensors.numpy
import scipy.io

ROWS = (np.random.default_rng(0).integers(-400, 400, (70, 6)) / 8 + 1 / 16).astype(np.float32)
IDS = [f"café-{number * 37 % 70}" for number in range(70)]
LABELS = np.arange(70) % 4


def write_vecs(path, rows):
    path.write_bytes(b"".join(np.int32(len(row)).tobytes() + row.tobytes() for row in rows))
    return path


def write_hdf5(path, arrays, **options):
    with h5py.File(path, "w") as file:
        for key, values in arrays.items():
            file.create_dataset(key, data=values, **options)
    return path


def write_parquet(path, columns, **options):
    pq.write_table(pa.table(columns), path, **options)
    return path


def write_text(path, text):
    path.write_bytes(text.encode())
    return path


def frame(rows=ROWS, **columns):
    return pd.DataFrame(columns | {f"f{n}": values for n, values in enumerate(rows.T)})


def _packed(path, rows):
    path.write_bytes(gzip.compress(frame(rows).to_csv(index=False).encode()))


WRITERS = {
    "plain.npy": np.save,
    "columns.npy": lambda path, rows: np.save(path, np.asfortranarray(rows)),
    "plain.npz": np.savez,
    "packed.npz": lambda path, rows: np.savez_compressed(path, x=rows, y=LABELS, note="text"),
    "packed-columns.npz": lambda path, rows: np.savez_compressed(path, np.asfortranarray(rows)),
    "rows.safetensors": lambda path, rows: safetensors.numpy.save_file(
        {"a": LABELS, "rows": rows}, path, {"by": "test"}
    ),
    "plain.h5": lambda path, rows: write_hdf5(path, {"deep/rows": rows}),
    "packed.hdf5": lambda path, rows: write_hdf5(path, {"x": rows}, chunks=(16, 4), compression=4),
    "5.mat": lambda path, rows: scipy.io.savemat(
        path, {"X": rows, "y": LABELS, "k": 3, "by": "me"}
    ),
    "7.mat": lambda path, rows: scipy.io.savemat(path, {"X": rows}, do_compression=True),
    "7.3.mat": lambda path, rows: hdf5storage.savemat(str(path), {"X": rows, "by": "me"}),
    "rows.fvecs": write_vecs,
    "lists.parquet": lambda path, rows: write_parquet(
        path, {"price": np.arange(len(rows)), "vector": list(rows)}, row_group_size=16
    ),
    "fixed.parquet": lambda path, rows: write_parquet(
        path, {"vector": pa.FixedSizeListArray.from_arrays(rows.ravel(), rows.shape[1])}
    ),
    "columns.parquet": lambda path, rows: (
        frame(rows).set_index(np.arange(70) ** 2).to_parquet(path)
    ),
    "rows.csv": lambda path, rows: frame(rows).to_csv(path),
    "rows.tsv": lambda path, rows: frame(rows).to_csv(path, sep="\t", header=False, index=False),
    "rows.txt": np.savetxt,
    "rows.csv.gz": _packed,
    "lists.csv": lambda path, rows: pd.DataFrame({"vector": rows.tolist()}).to_csv(path),
    "arrays.csv": lambda path, rows: pd.DataFrame({"vector": list(rows + np.zeros(1))}).to_csv(
        path
    ),
}
