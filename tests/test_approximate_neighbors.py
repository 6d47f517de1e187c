import numpy as np
import pytest

from dask_rerank import Index, neighbors, rerank, write_neighbors
from tests import oracle
from tests.support import (
    FEATURE_METRICS,
    assert_well_formed,
    clustered,
    read_results,
    shared,
    suited_to,
)


def recall(indices, items, queries=None, metric="l2"):
    expected = oracle.nearest(oracle.distances(items, queries, metric), indices.shape[1])
    return shared(indices, expected)


@pytest.mark.parametrize("metric", FEATURE_METRICS)
def test_recall_reaches_the_target_through_every_routing_level(metric, deep_partitions, tmp_path):
    items = suited_to(metric, clustered(1500))
    record = write_neighbors(items, tmp_path / "out", 10, metric=metric, exact=False)
    distances, indices = read_results(tmp_path / "out", "distances")
    assert_well_formed((-distances, indices), len(items), 10)
    measured = recall(indices, items, metric=metric)
    assert measured >= 0.99
    assert not record["exact"]
    assert record["recall"] == pytest.approx(measured, abs=0.005)


def test_recall_reaches_the_target_with_cells_of_the_usual_size():
    items = clustered(3000, 4)
    assert 0.99 <= recall(neighbors(items, 10, exact=False).indices, items) < 1


@pytest.mark.parametrize("metric", ["l2", "l0.5", "kld"])
def test_lists_deeper_than_the_stored_ones_keep_the_recall(metric, deep_partitions, tmp_path):
    queries, items = np.split(suited_to(metric, clustered(1800)), [300])
    index = Index.build(items, tmp_path / "index", method="plain", metric=metric, exact=False)
    assert recall(index.search(top=250).indices, items, metric=metric) >= 0.99
    for top in (10, 250):
        assert recall(index.search(queries, top=top).indices, items, queries, metric) >= 0.99


def test_a_list_of_all_items_is_complete(deep_partitions):
    items = clustered(400)
    found = rerank(items, top="all", method="plain", exact=False)
    assert_well_formed(found, 400, 399)


@pytest.mark.parametrize("count", [1, 2, 5])
@pytest.mark.parametrize("engine", ["scan", "pynndescent"])
def test_a_handful_of_items_can_be_searched_approximately(count, engine):
    items = clustered(count)
    found = neighbors(items, 50, exact=False, engine=engine)
    np.testing.assert_array_equal(found.indices, oracle.nearest(oracle.distances(items), 50))


@pytest.mark.parametrize(
    "metric", ["l2", *(pytest.param(name, marks=pytest.mark.long) for name in FEATURE_METRICS[1:])]
)
def test_nn_descent_reaches_the_target(metric):
    items = suited_to(metric, clustered(1500))
    found = neighbors(items, 10, metric=metric, engine="pynndescent")
    assert_well_formed((-found.distances, found.indices), len(items), 10)
    assert recall(found.indices, items, metric=metric) >= 0.99
