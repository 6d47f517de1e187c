import numpy as np
import pytest

from dask_rerank.storage import table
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
