"""The integer sieve may never drop a true neighbour, however badly the data fits its grid."""

import numpy as np
import pytest

from dask_rerank import rerank
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.scan import Panels, Visits, measure_all, scan
from dask_rerank.kernels.tile import SQUARES
from tests import oracle
from tests.support import gaussian


def with_an_outlier(items):
    items[7] *= 1e6
    return items


SHAPES = {
    "gaussian": lambda items: items,
    "an outlier": with_an_outlier,
    "tight and far clusters": lambda items: items / 1e3 + 10 * np.sign(items[:, :1]),
    "rows of many sizes": lambda items: items * np.logspace(-6, 6, len(items))[:, None],
    "one wide column": lambda items: items * np.append(1e4, np.ones(items.shape[1] - 1)),
    "copies": lambda items: items[np.arange(len(items)) % 3],
    "gaps of one step of the grid": lambda items: np.sign(items) + items / 1e4,
}


@pytest.mark.parametrize("width", [24, 49, 1001])
@pytest.mark.parametrize("shape", SHAPES)
def test_neighbors_equal_brute_force(shape, width):
    items = SHAPES[shape](gaussian(300, width)).astype(np.float32)
    around = gaussian(40, width, seed=1) * np.logspace(-4, 8, 40, dtype=np.float32)[:, None]
    for queries in (None, items[:40] + around):
        found = rerank(items, queries, method="plain", top=10)
        plain = oracle.distances(items, queries)
        np.testing.assert_allclose(-found.scores, np.sort(plain)[:, :10], rtol=1e-5)
        chosen = np.take_along_axis(plain, found.indices, axis=1)
        np.testing.assert_allclose(-found.scores, chosen, rtol=1e-5)


@pytest.mark.parametrize("width", [8, 49])
def test_a_search_and_a_whole_row_give_the_same_bits(width):
    items, best = gaussian(70, width), Best.empty(70, 70)
    panels = Panels.pack(SQUARES, items)
    scan(panels, items, np.full(70, -1, np.int32), Visits.everything(70), best)
    np.testing.assert_array_equal(best.sorted().values, np.sort(measure_all(panels, items)))
