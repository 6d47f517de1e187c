"""The integer sieve may never drop a true neighbour, however badly the data fits its grid."""

import numpy as np
import pytest

from dask_rerank import Index, rerank
from dask_rerank.arrays import Lists
from dask_rerank.kernels.best import Best
from dask_rerank.kernels.distances import measure_all, measure_pairs
from dask_rerank.kernels.scan import Searchable, Visits, scan
from dask_rerank.kernels.tile import ABSOLUTES, ROOTS, SQUARES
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
@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_neighbors_equal_brute_force(metric, shape, width):
    items = SHAPES[shape](gaussian(300, width)).astype(np.float32)
    around = gaussian(40, width, seed=1) * np.logspace(-4, 8, 40, dtype=np.float32)[:, None]
    for queries in (None, items[:40] + around):
        found = rerank(items, queries, method="plain", top=10, metric=metric)
        plain = oracle.distances(items, queries, metric)
        np.testing.assert_allclose(-found.scores, np.sort(plain)[:, :10], rtol=1e-5)
        chosen = np.take_along_axis(plain, found.indices, axis=1)
        np.testing.assert_allclose(-found.scores, chosen, rtol=1e-5)


@pytest.mark.parametrize("width", [8, 49])
@pytest.mark.parametrize("term", [SQUARES, ABSOLUTES, ROOTS])
def test_a_search_a_whole_row_and_single_pairs_give_the_same_bits(term, width):
    items, best = gaussian(70, width), Best.empty(70, 70)
    packed = Searchable.pack(term, items)
    scan(packed, items, np.full(70, -1, np.int32), Visits.everything(70), best)
    whole = measure_all(packed.panels, items)
    np.testing.assert_array_equal(best.sorted().values, np.sort(whole))
    queries, rows = np.indices((70, 70), np.int32).reshape(2, -1)
    np.testing.assert_array_equal(measure_pairs(term, items, items, rows, queries), whole.ravel())


@pytest.mark.parametrize("k", [1, 2, 9, 66, 700])
@pytest.mark.parametrize("distinct", [1, 5, 10**6])
def test_the_best_offers_are_kept_in_the_order_of_value_and_tie(k, distinct):
    rng = np.random.default_rng(k)
    values = (rng.integers(distinct, size=(20, 600)) - distinct // 2).astype(np.float32)
    values[0].sort()
    values[1] = values[0, ::-1]
    ties = rng.permuted(np.indices(values.shape, np.int32)[1], axis=1)
    best = Best.empty(20, k)
    best.offer_lists(Lists(np.indices(values.shape, np.int32)[1], values), ties)
    found = best.sorted()
    np.testing.assert_array_equal(found.positions[:, :600], np.lexsort((ties, values))[:, :k])
    assert np.all(found.positions[:, 600:] == -1)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("offset", [0, 30])
def test_sifting_on_principal_axes_misses_nothing(metric, offset, monkeypatch, tmp_path):
    monkeypatch.setattr("dask_rerank.knn.lists._WORTH_AXES", 0)
    points = gaussian(1100, 6) @ gaussian(6, 200, seed=1) + gaussian(1100, 200, seed=2) / 5
    queries, items = np.split(points + np.float32(offset), [100])
    queries *= np.logspace(-2, 2, 100, dtype=np.float32)[:, None]
    index = Index.build(items, tmp_path / "index", method="plain", metric=metric)
    assert "axes" in index._catalog.children["items"].tables
    for asked in (None, queries):
        expected = np.sort(oracle.distances(items, asked, metric))[:, :30]
        np.testing.assert_allclose(-index.search(asked, top=30).scores, expected, rtol=1e-4)
