"""Where the items are stored."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dask_rerank import Index
from dask_rerank.knn import geometry
from dask_rerank.knn.routing import Beam, route
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.versions import Versions
from tests.support import gaussian


def stored(features, location):
    Index.build(features, location, method="plain")
    versions = Versions(Folder.at(location))
    items = versions.open(versions.published().entry()).children["items"]
    rows = items["rows"].read()
    np.testing.assert_array_equal(np.sort(rows), np.arange(len(features)))
    np.testing.assert_array_equal(items["features"].read(), features[rows].astype("f4"))
    return items


def cell_sizes(items):
    return np.diff(items.children["cells"]["ranges"].read()).ravel()


def test_items_lie_in_their_nearest_cell_whichever_leaf_has_it(tmp_path, deep_partitions):
    items = stored(gaussian(3000), tmp_path)
    nearest = cdist(items["features"].read(), items.children["cells"]["centres"].read()).argmin(1)
    sizes = cell_sizes(items)
    # A search of the levels can miss a cell.
    assert np.mean(nearest == np.repeat(np.arange(len(sizes)), sizes)) > 0.97


@pytest.mark.parametrize("others", [30, 300])
def test_copies_do_not_all_move_into_one_cell(tmp_path, deep_partitions, others):
    features = np.zeros((3000, 8), np.float32)
    features[:: len(features) // others] = gaussian(others) / 100
    sizes = cell_sizes(stored(features, tmp_path))
    assert sizes.max() <= geometry.leaf_rows(8) + 4 * geometry.CELL_ROWS


@pytest.mark.parametrize("width", [5, 40])
def test_a_wide_beam_finds_the_nearest_cells(tmp_path, deep_partitions, width):
    items, queries = stored(gaussian(2000, width), tmp_path), gaussian(50, width, seed=1)
    distances = cdist(queries, items.children["cells"]["centres"].read())
    for probes in (1, 3, 40, 10_000):
        cells = route(items, queries.astype("f4"), probes, Beam(10_000))
        found = np.take_along_axis(distances, cells, axis=1)
        np.testing.assert_allclose(found, np.sort(distances)[:, :probes], rtol=1e-5)
