import numpy as np
import pytest
import zarr

from dask_rerank import Resources
from dask_rerank.runtime.gather import gather, invert
from dask_rerank.runtime.runner import Job, Runner
from dask_rerank.runtime.schedulers import Threads
from dask_rerank.storage import table
from dask_rerank.storage.catalog import Catalog
from dask_rerank.storage.folder import Folder


@pytest.mark.parametrize("cached", [True, False])
@pytest.mark.parametrize("gather_bytes", [100, 2**20])
@pytest.mark.parametrize("wanted", [(0,), (3,), (40, 9)])
def test_take_is_indexing_with_zeros_for_minus_one(monkeypatch, cached, gather_bytes, wanted):
    monkeypatch.setattr(table, "_GATHER_BYTES", gather_bytes)
    values = np.arange(1, 207, dtype="int32").reshape(103, 2)
    stored = table.Table(Folder.in_memory(), values.shape, "int32", 5)
    stored.write(0, values)
    rows = np.random.default_rng(0).integers(0, len(values), wanted, "int32")
    rows.flat[::3] = -1
    expected = np.where(rows[..., None] < 0, 0, values[rows])
    np.testing.assert_array_equal(stored.take(rows, cached=cached), expected, strict=True)


@pytest.mark.parametrize("shape", [(103,), (103, 2), (3, 7)])
def test_plain_zarr_reads_what_a_table_writes_and_the_reverse(shape, tmp_path):
    values = np.random.default_rng(0).normal(size=shape).astype("float32")
    stored = table.Table(Folder.at(tmp_path), shape, "float32", 5)
    stored.write(0, values)
    stored.write_metadata()
    plain = zarr.open_array(tmp_path)
    np.testing.assert_array_equal(plain[:], values, strict=True)
    plain[:] = -values
    for rows in (slice(None), slice(2, 3), slice(4, 61), slice(100, 200), slice(2, 2)):
        np.testing.assert_array_equal(stored.read(rows), -values[rows], strict=True)


@pytest.mark.usefixtures("deep_partitions")
def test_gather_and_invert_equal_indexing():
    catalog, rng = Catalog(Folder.in_memory()), np.random.default_rng(0)
    order, values = rng.permutation(1000), rng.integers(2**60, size=1000)
    kinds = {"order": "int32", "source": "int64", "gathered": "int64", "inverse": "int32"}
    for (name, kind), chunk_rows in zip(kinds.items(), (16, 128, 32, 256), strict=True):
        catalog.create(name, (1000,), kind, chunk_rows)
    catalog["order"].write(0, order)
    catalog["source"].write(0, values)
    job = Job(Runner(Threads(Resources())), Folder.in_memory())
    gather(job, "gather", catalog["source"], catalog["order"], catalog["gathered"])
    invert(job, "invert", catalog["order"], catalog["inverse"])
    np.testing.assert_array_equal(catalog["gathered"].read(), values[order])
    np.testing.assert_array_equal(catalog["inverse"].read(), np.argsort(order))
