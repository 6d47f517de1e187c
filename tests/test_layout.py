"""Where the items are stored."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dask_rerank import Index
from dask_rerank.knn import geometry
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.versions import Versions
from tests.support import gaussian


def stored(features, location):
    Index.build(features, location, method="plain")
    versions = Versions(Folder.at(location))
    items = versions.open(versions.published().entry()).children["items"]
    rows, cells = items["rows"].read(), items.children["cells"]
    np.testing.assert_array_equal(np.sort(rows), np.arange(len(features)))
    np.testing.assert_array_equal(items["features"].read(), features[rows].astype("f4"))
    return rows, cells["centres"].read(), np.diff(cells["ranges"].read()).ravel()


def test_items_lie_in_their_nearest_cell_whichever_leaf_has_it(tmp_path, deep_partitions):
    features = gaussian(3000)
    rows, centres, sizes = stored(features, tmp_path)
    nearest = cdist(features[rows], centres).argmin(axis=1)
    # A search of the levels can miss a cell.
    assert np.mean(nearest == np.repeat(np.arange(len(sizes)), sizes)) > 0.97


@pytest.mark.parametrize("others", [30, 300])
def test_copies_do_not_all_move_into_one_cell(tmp_path, deep_partitions, others):
    features = np.zeros((3000, 8), np.float32)
    features[:: len(features) // others] = gaussian(others) / 100
    sizes = stored(features, tmp_path)[2]
    assert sizes.max() <= geometry.leaf_rows(8) + 4 * geometry.CELL_ROWS
