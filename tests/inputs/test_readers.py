"""Each format gives the rows that its own library wrote, and a bad file gives its cause."""

import json
import pickle
import re
import sys
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import h5py
import hdf5storage
import ml_dtypes
import numpy as np
import pyarrow as pa
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
import zarr
from numpy.testing import assert_array_equal

from dask_rerank.errors import InputError
from dask_rerank.formats import sources
from dask_rerank.formats.binary import parquet
from dask_rerank.formats.matrices import implied_metric
from dask_rerank.formats.opening import open_source
from dask_rerank.formats.text import tables as text_tables
from dask_rerank.pipeline.session import open_session
from dask_rerank.storage.names import decoded
from tests import oracle
from tests.inputs.files import (
    IDS,
    LABELS,
    ROWS,
    WRITERS,
    frame,
    write_hdf5,
    write_parquet,
    write_text,
    write_vecs,
)
from tests.support import run_process


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    for name, write in WRITERS.items():
        write(folder / name, ROWS)
    zarr.create_array(folder / "rows.zarr", data=ROWS, chunks=(16, 4))
    return folder


def read(data, role="data"):
    return open_source(data, role).read()


def assert_rows(source, expected=ROWS):
    assert source.shape == expected.shape
    for reader in (source, pickle.loads(pickle.dumps(source))):
        for rows in (slice(3, 5), slice(15, 49), slice(0, 1), slice(64, 70), slice(None)):
            found = reader.read(rows)
            assert found.dtype == source.dtype
            assert_array_equal(found, expected[rows])


@pytest.mark.parametrize("name", [*WRITERS, "rows.zarr"])
def test_any_rows_are_read_and_the_address_opens_them_again(name, folder, monkeypatch):
    monkeypatch.setattr(text_tables, "_BATCH_CHARACTERS", 500)
    monkeypatch.setattr(parquet, "_BATCH_BYTES", 200)
    monkeypatch.chdir(folder)
    source = open_source(name, "data")
    flipped = open_source(f"{name}:.T", "data")
    assert source.ids() is None
    monkeypatch.chdir(folder.parent)
    assert_rows(source)
    assert_rows(open_source(source.address, "queries"))
    assert_rows(open_source(flipped.address, "data"), ROWS.T)


class Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


class WithRanges(Quiet):
    def do_GET(self):
        if not (asked := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))):
            return super().do_GET()
        with open(self.translate_path(self.path), "rb") as file:  # noqa: PTH123
            body = file.read()
        part = body[int(asked[1]) : int(asked[2]) + 1]
        self.send_response(206)
        self.send_header("Content-Range", f"bytes {asked[1]}-{asked[2]}/{len(body)}")
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return self.wfile.write(part)


@pytest.fixture(scope="module", params=[WithRanges, Quiet], ids=["ranges", "whole files"])
def site(request, folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(request.param, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_every_format_is_read_by_url(site):
    for name in [*WRITERS, "rows.zarr"]:
        source = open_source(open_source(f"{site}/{name}", "data").address, "data")
        assert_array_equal(source.read(slice(15, 49)), ROWS[15:49], name)
    with pytest.raises(InputError, match=r"missing\.npy does not exist"):
        read(f"{site}/missing.npy")
    with pytest.raises(InputError, match=r"^credentials belong in the environment"):
        read(site.replace("//", "//me:secret@") + "/plain.npy")


def test_a_stream_is_decoded_once_for_all_tasks(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PIECE_BYTES", 500)
    path = tmp_path / "rows.csv"
    frame().to_csv(path)
    with open_session(None, None) as session:
        adopted = session.adopt(open_source(path, "data"))
        path.unlink()
        assert len(adopted.pieces()) > 5
        assert_rows(adopted)


def test_a_stream_that_changes_is_refused(tmp_path):
    for rows, message in ((ROWS[:50], "ends after 50"), (np.vstack([ROWS, ROWS]), "more than")):
        np.savetxt(tmp_path / "rows.txt", ROWS)
        source = open_source(tmp_path / "rows.txt", "data")
        np.savetxt(tmp_path / "rows.txt", rows)
        with pytest.raises(InputError, match=message):
            source.read()


def test_large_row_groups_are_streamed(folder, monkeypatch):
    monkeypatch.setattr(parquet, "_LARGEST_GROUP_BYTES", 100)
    source = open_source(folder / "lists.parquet", "data")
    assert source.streamed
    assert_rows(source)


def test_narrow_types(tmp_path):
    halves, whole = ROWS.astype(ml_dtypes.bfloat16), np.abs(ROWS).astype(np.uint8)
    safetensors.numpy.save_file({"x": halves}, tmp_path / "x.safetensors")
    assert_rows(open_source(tmp_path / "x.safetensors", "data"), halves.astype(np.float32))
    for name, rows in (("x.bvecs", whole), ("x.ivecs", ROWS.astype("<i4"))):
        source = open_source(write_vecs(tmp_path / name, rows), "data")
        assert source.dtype == rows.dtype
        assert_rows(source, rows)


def test_ann_benchmarks_needs_no_keys(tmp_path):
    nearest = oracle.nearest(oracle.distances(ROWS), 5)[:9]
    arrays = {"train": ROWS, "test": ROWS[:9], "neighbors": nearest, "distances": nearest / 2}
    path = write_hdf5(tmp_path / "glove.hdf5", arrays)
    with h5py.File(path, "a") as file:
        file.attrs["distance"] = "angular"
    assert_array_equal(read(path), ROWS)
    assert_array_equal(read(path, "queries"), ROWS[:9])
    assert_array_equal(read(path, "relevant lists"), nearest)
    assert implied_metric(open_source(path, "data")) == "cosine"


def test_labels_and_ids_are_found_beside_the_features(tmp_path):
    names = np.array(IDS, object)
    np.savez(tmp_path / "x.npz", x=ROWS, y=LABELS, ids=IDS)
    scipy.io.savemat(tmp_path / "5.mat", {"x": ROWS, "y": LABELS, "names": names})
    hdf5storage.savemat(str(tmp_path / "7.3.mat"), {"x": ROWS, "y": LABELS, "names": names})
    write_hdf5(tmp_path / "x.h5", {"x": ROWS, "y": LABELS, "ids": names})
    frame(sku=IDS, label=LABELS).set_index("sku").to_parquet(tmp_path / "x.parquet")
    for data in (
        *tmp_path.iterdir(),
        frame(label=LABELS, id=IDS),
        pa.table(frame(id=IDS, pid=LABELS)),
    ):
        source = open_source(data, "data")
        assert_array_equal(source.read(), ROWS)
        assert decoded(source.ids()).tolist() == IDS
        assert_array_equal(read(data, "labels"), LABELS)


def test_shards_are_in_natural_order_with_their_ids(tmp_path):
    for number, rows in zip((1, 2, 10), np.split(np.arange(70), [4, 41]), strict=True):
        np.save(tmp_path / f"emb_{number}.npy", ROWS[rows])
        write_parquet(tmp_path / f"meta_{number}.parquet", {"key": np.array(IDS)[rows]})
    (tmp_path / "_SUCCESS").touch()
    for data in (tmp_path, tmp_path / "emb_*.npy"):
        source = open_source(open_source(data, "data").address, "data")
        assert_rows(source)
        assert decoded(source.ids()).tolist() == IDS
    assert read(f"{tmp_path}/*.parquet:key", "ids").tolist() == IDS

    write_parquet(tmp_path / "meta_2.parquet", {"key": ["a"]})
    with pytest.raises(InputError, match=r"meta_2.parquet has 1 ids for 37 rows of .*emb_2"):
        open_source(tmp_path, "data").ids()
    np.save(tmp_path / "emb_11.npy", ROWS[:, :2])
    with pytest.raises(InputError, match=r"shards differ.*emb_11.npy has shape \(70, 2\)"):
        read(tmp_path)
    np.save(tmp_path / "test.npy", ROWS)
    with pytest.raises(InputError, match=r"test\.npy; name one file, or .* pattern"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("array", "metric"),
    [
        (oracle.distances(ROWS, ROWS), "precomputed"),
        (np.abs(ROWS @ ROWS[::-1].T) * (1 - np.eye(70)), "precomputed"),
        (ROWS @ ROWS.T, "precomputed"),
        (ROWS[:6], "l2"),
        (np.eye(9), "l2"),
        (np.ones((9, 9)), "l2"),
    ],
)
def test_a_file_that_can_only_be_a_matrix_is_one(array, metric, tmp_path):
    np.savetxt(tmp_path / "x.txt", array)
    assert implied_metric(open_source(tmp_path / "x.txt", "data")) == metric


class Tensor:
    """As much of PyTorch's behaviour as concerns a reader."""

    def __init__(self, values, device="cpu", gradient=True):
        self.values, self.device, self.gradient = values, SimpleNamespace(type=device), gradient

    def detach(self):
        return Tensor(self.values, gradient=False)

    def is_floating_point(self):
        return True

    def element_size(self):
        return self.values.itemsize

    def float(self):
        return Tensor(self.values.astype(np.float32), gradient=self.gradient)

    def __array__(self, dtype=None, copy=None):
        if self.gradient or self.values.dtype == ml_dtypes.bfloat16:
            raise RuntimeError("cannot call numpy() on this tensor")
        return self.values


def test_tensors():
    halves = ROWS.astype(ml_dtypes.bfloat16)
    assert_array_equal(read(Tensor(ROWS)), ROWS)
    assert_array_equal(read(Tensor(halves)), halves.astype(np.float32))
    with pytest.raises(InputError, match=r"cuda.*tensor\.cpu\(\)"):
        read(Tensor(ROWS, "cuda"))


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a pickle was loaded",)


def zipped(member, content):
    def write(path):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr(member, content)

    return write


def npy_claiming(shape):
    header = repr({"descr": "<f4", "fortran_order": False, "shape": shape}).encode()
    return b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header + bytes(64)


def safetensors_claiming(shape, stop):
    header = json.dumps({"x": {"dtype": "F32", "shape": shape, "data_offsets": [0, stop]}})
    return len(header).to_bytes(8, "little") + header.encode() + bytes(64)


def unwritten(shape):
    def write(path):
        with h5py.File(path, "w") as file:
            file.create_dataset("x", shape, "f4", chunks=(1, 8))

    return write


def mat_claiming(path):
    scipy.io.savemat(path, {"x": ROWS})
    old, new = np.int32(ROWS.shape).tobytes(), np.int32([2**30, 2**10]).tobytes()
    path.write_bytes(path.read_bytes().replace(old, new))


REFUSALS = {
    "a.pkl": (pickle.dumps(Trap()), r"is a pickle.*numpy\.save\(.*pickle\.load"),
    "pickle.dat": (pickle.dumps(Trap()), "is a pickle"),
    "a.pt": (zipped("a/data.pkl", pickle.dumps(Trap())), r"torch\.load.*weights_only=True"),
    "objects.npy": (lambda p: np.save(p, np.array([Trap()])), r"pickled objects.*numpy\.load"),
    "objects.npz": (lambda p: np.savez(p, x=np.array([Trap()])), r"pickled objects.*\['x'\]"),
    "two.npz": (lambda p: np.savez(p, a=ROWS, b=ROWS[:3]), r"a \(70, 6\), b \(3, 6\).*npz:KEY"),
    "complex.mat": (lambda p: scipy.io.savemat(p, {"x": ROWS * 1j}), "complex"),
    "huge.npy": (npy_claiming((2**40, 2**40)), r"too small for .* \(1099511627776, "),
    "negative.npy": (npy_claiming((-1, 4)), "damaged"),
    "huge.npz": (zipped("x.npy", npy_claiming((10**9, 512))), "too small"),
    "huge.safetensors": (safetensors_claiming([10**9, 512], 2048 * 10**9), "too small"),
    "header.safetensors": (b"\xff" * 64, "claims a header of"),
    "huge.fvecs": (np.int32([2**31 - 1, 0, 0]).tobytes(), "2,147,483,647 values"),
    "ragged.ivecs": (np.int32([2, 0, 0, 1, 0, 0]).tobytes(), "not every vector"),
    "huge.h5": (unwritten((2**40, 8)), "the limit is 2,147,418,112"),
    "unwritten.h5": (unwritten((10**9, 512)), "never written"),
    "huge.mat": (mat_claiming, "too small"),
    "odd.matrix": (bytes(40), "no square of float32"),
    "ragged.parquet": (lambda p: write_parquet(p, {"v": [[1.0, 2], [3], [4, 5, 6]]}), "row 1 "),
    "null.parquet": (lambda p: write_parquet(p, {"v": [[1, 2], [3, None]]}), "row 1 .*lacks"),
    "two.parquet": (lambda p: write_parquet(p, {"a": [[1]], "b": [[2]]}), r"a, b.*:COLUMN"),
    "photo.jpg": (b"\xff\xd8\xff\xe0\x00\x10", "neither UTF-8 text nor one of .npy"),
    "huge.cla": (lambda p: write_text(p, f"PSB 1\n1 1\nant 0 {10**30}\n4"), "near 'ant'"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_the_cause_is_named(name, tmp_path):
    content, message = REFUSALS[name]
    (tmp_path / name).write_bytes(content) if isinstance(content, bytes) else content(
        tmp_path / name
    )
    with pytest.raises(InputError, match=message):
        read(tmp_path / name)


@pytest.mark.parametrize("name", [n for n in WRITERS if not n.endswith(("sv", "txt"))])
@pytest.mark.parametrize("kept", [0.02, 0.45])
def test_a_file_that_is_cut_short_is_named(name, kept, folder, tmp_path):
    whole = (folder / name).read_bytes()
    (tmp_path / name).write_bytes(whole[: int(kept * len(whole))])
    with pytest.raises(InputError, match=name):
        read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "module", "extra"),
    [("plain.h5", "h5py", "hdf5"), ("lists.parquet", "pyarrow.parquet", "parquet")],
)
def test_a_missing_library_names_its_extra(name, module, extra, folder, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"install dask-rerank\[{extra}\]"):
        read(folder / name)


def test_simple_formats_load_no_other_formats_library(folder):
    script = (
        "import sys; from dask_rerank.formats.opening import open_source\n"
        "for name in ('rows.csv', 'packed.npz', 'rows.fvecs'): open_source(name, 'data').read()\n"
        "print(*{'h5py', 'pyarrow', 'pandas', 'scipy.io', 'natsort'} & set(sys.modules))"
    )
    assert not run_process(sys.executable, "-c", script, cwd=folder).out.strip()
