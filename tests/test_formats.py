"""Every way of storing the same numbers gives the same neighbours."""

import dask.array as da
import numpy as np
import pytest
import zarr

from dask_rerank import Index, neighbors, rerank, run
from dask_rerank.errors import InputError
from tests import oracle
from tests.support import read_results, save_npy, save_zarr, snapshot

ITEMS = np.random.default_rng(0).integers(0, 100, (261, 12))
EXPECTED = oracle.nearest(oracle.distances(ITEMS), 5)


def assert_reads(data):
    np.testing.assert_array_equal(neighbors(data, 5).indices, EXPECTED)


@pytest.mark.parametrize(
    "layout",
    [
        {"zarr_format": 2, "chunks": (64, 12)},
        {"zarr_format": 2, "chunks": (100, 5), "order": "F"},
        {"chunks": (261, 1)},
        {"chunks": (1000, 1000)},
        {"chunks": (16, 4), "shards": (128, 8)},
        {"chunks": (7, 12), "compressors": None},
    ],
    ids=str,
)
def test_zarr_of_any_layout(layout, deep_partitions, tmp_path):
    assert_reads(save_zarr(tmp_path / "items.zarr", ITEMS, **layout))


@pytest.mark.parametrize("dtype", ["i1", "u1", "<i2", ">u2", ">i4", "u8", "f2", ">f4", "f8", ">f8"])
def test_any_numeric_type(dtype, tmp_path):
    items = ITEMS.astype(dtype)
    assert_reads(save_npy(tmp_path / "items.npy", items))
    for zarr_format in (2, 3):
        assert_reads(save_zarr(tmp_path / f"{zarr_format}.zarr", items, zarr_format=zarr_format))


def test_npy_in_fortran_order(deep_partitions, tmp_path):
    assert_reads(save_npy(tmp_path / "items.npy", np.asfortranarray(ITEMS)))


def read_only(array):
    array.flags.writeable = False
    return array


IN_MEMORY = {
    "lists": ITEMS.tolist,
    "strided": lambda: np.repeat(ITEMS.astype("f4"), 2, axis=1)[:, ::2],
    "read-only": lambda: read_only(ITEMS.astype("f4")),
    "long double": lambda: ITEMS.astype(np.longdouble),
    "zarr": lambda: zarr.array(ITEMS, chunks=(50, 5)),
    "dask": lambda: da.from_array(ITEMS, (50, 5)) + 0,
    "dask, big-endian": lambda: da.from_array(ITEMS.astype(">f4"), (50, 5)),
    "dask, unknown length": lambda: da.from_array(ITEMS, (50, 5))[da.ones(261, chunks=50) > 0],
}


@pytest.mark.parametrize("kind", IN_MEMORY)
def test_arrays_from_python(kind):
    assert_reads(IN_MEMORY[kind]())


@pytest.mark.parametrize("metric", ["l2", "cosine", "kld"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_the_callers_array_is_not_changed(metric, dtype):
    items = ITEMS.astype(dtype)
    rerank(items, items[:5], metric=metric, method="plain")
    np.testing.assert_array_equal(items, ITEMS)


def test_masked_values_are_refused():
    items = np.ma.masked_array(ITEMS)
    assert_reads(items)
    items[7, 3] = np.ma.masked
    with pytest.raises(InputError, match="row 7 "):
        neighbors(items, 5)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_key_names_one_array_of_a_group(zarr_format, tmp_path):
    path = tmp_path / "group.zarr"
    group = zarr.open_group(path, mode="w", zarr_format=zarr_format)
    group.create_array("train", data=ITEMS)
    assert_reads(path)
    group.create_array("other", data=ITEMS[:3])
    group.create_group("deep").create_array("er", data=ITEMS)
    for data in (f"{path}:train", f"{path}:deep/er", f"{path}:/deep/er", path / "train"):
        assert_reads(data)
    assert_reads(group["deep/er"])
    with pytest.raises(InputError, match=r"other \(3, 12\), train \(261, 12\).*:KEY"):
        neighbors(path, 5)
    with pytest.raises(InputError, match=r"no array 'trian'.*train \(261, 12\)"):
        neighbors(f"{path}:trian", 5)


def test_a_missing_file_is_named_in_full(tmp_path):
    with pytest.raises(InputError, match=r"run-12:30\.npy does not exist"):
        neighbors(tmp_path / "run-12:30.npy", 5)


@pytest.mark.parametrize(
    "name",
    ["with space", "größe-特徴", "a:b", "50%20off", "q?x#y", "[1]*{a}", "back\\slash", "-dash"],
)
def test_odd_names_serve_for_inputs_indexes_and_results(name, tmp_path, monkeypatch):
    (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    assert_reads(save_npy(f"{name}/{name}.npy", ITEMS))
    data = save_zarr(tmp_path / "items", ITEMS).rename(f"{name}/{name}.zarr")
    index = Index.build(str(data), f"{name}/{name}.index", method="plain")
    index.write_results(f"{name}/{name}", top=5)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    written = (tmp_path / name / name).rename("moved")
    np.testing.assert_array_equal(read_results(written)[1], EXPECTED)


def test_a_home_folder_is_expanded(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    save_npy(tmp_path / "items.npy", ITEMS)
    assert_reads("~/items.npy")


def test_a_damaged_chunk_is_reported_with_its_rows(tmp_path):
    path = save_zarr(tmp_path / "items.zarr", ITEMS, chunks=(100, 12))
    (path / "c/1/0").write_bytes(b"cut short")
    with pytest.raises(InputError, match=r"cannot read rows .* of .*items\.zarr"):
        neighbors(path, 5)


@pytest.mark.parametrize(
    "codec", [zarr.codecs.GzipCodec(), zarr.codecs.BloscCodec()], ids=["gzip", "blosc"]
)
@pytest.mark.parametrize("damage", [lambda old: old[:40], lambda old: old[:20] + bytes(len(old))])
def test_damage_is_reported_whatever_the_codec(codec, damage, tmp_path):
    path = save_zarr(tmp_path / "items.zarr", ITEMS, compressors=codec)
    (path / "c/0/0").write_bytes(damage((path / "c/0/0").read_bytes()))
    with pytest.raises(InputError, match="cannot read"):
        neighbors(path, 5)


def test_the_input_is_only_read(tmp_path):
    path = save_zarr(tmp_path / "items.zarr", ITEMS, chunks=(100, 12))
    before = snapshot(path)
    run(path, tmp_path / "out", method="plain")
    assert snapshot(path) == before
