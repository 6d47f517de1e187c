"""Data on which re-ranking tools are known to go wrong."""

import numpy as np
import pytest

from dask_rerank import Index, evaluate, rerank
from tests import oracle
from tests.oracle_graphs import Paper
from tests.support import (
    ANY_METRIC_METHODS,
    GRAPH_METHODS,
    METHODS,
    assert_well_formed,
    clustered,
    gaussian,
    labelled_clusters,
    quick,
    shared,
)

every_method = pytest.mark.parametrize("method", METHODS)
in_l2_order = pytest.mark.parametrize("method", ANY_METRIC_METHODS)
every_solver = pytest.mark.parametrize("solver", ["local", "global"])


@in_l2_order
@every_solver
def test_far_blobs_and_an_outlier_rank_their_own_blob_first(method, solver):
    blob = np.repeat([0, 1, 2], [20, 20, 1])
    items = gaussian(41, 2) + np.array([[0, 0], [100, 0], [40, 5000]])[blob]
    sparse = {"graph_k": 3} if method in ("mr", "trusted", "geodesic") else {}
    found = rerank(items, top="all", method=method, solver=solver, **sparse)
    assert_well_formed(found, 41, 40)
    assert (blob[found.indices[:40, :19]] == blob[:40, None]).all()
    if method == "transduction":  # the outlier's wide scale makes it the way to the other blob
        paper = Paper(oracle.distances(items))
        np.testing.assert_array_equal(found.indices, paper.ranking(paper.transduction())[:, :40])
    else:
        assert (found.indices[:40, -1] == 40).all()


@in_l2_order
@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_scaling_and_shifting_keep_the_ranking(method, metric):
    # On a grid float32 holds shifted values exactly, but l1 has ties that scaling would break.
    items = clustered(250)
    grid = np.round(items * 512) / 512
    scaled = [(items, items * 1e-6), (items, items * 1e6)]
    for pair in [*scaled, (grid, grid + 1e4), (grid, grid.astype(float) + 1e10)]:
        expected, found = (rerank(x, top=20, metric=metric, **quick(method)).indices for x in pair)
        assert shared(found, expected) >= 0.995
        assert np.mean(found == expected) >= 0.97


@in_l2_order
@every_solver
@pytest.mark.parametrize("distance", [1e2, 1e4])
def test_a_far_query_finds_the_nearest_class_as_plain_order_does(method, solver, distance):
    items, labels = labelled_clusters(400, classes=4, spread=8)
    centres = np.stack([items[labels == label].mean(axis=0) for label in range(4)])
    outward = centres - centres.mean(axis=0)
    queries = centres + distance * outward / np.linalg.norm(outward, axis=1, keepdims=True)
    found = rerank(items, queries, top=30, method=method, solver=solver)
    assert_well_formed(found, 400, 30, queries=4)
    plain = oracle.nearest(oracle.distances(items, queries), 30)
    own = np.arange(4)[:, None]
    assert (labels[found.indices] == own).sum() >= (labels[plain] == own).sum()


@every_method
@every_solver
def test_twins_return_each_other_first(method, solver):
    items = [[1, 5], [1, 5], [7, 3], [9, 6], [10, 1]]
    # With a wider window, the closed form of `trusted` itself prefers the best-linked item.
    sparse = {"mr": {"graph_k": 2}, "trusted": {"graph_k": 2, "window": 1}}.get(method, {})
    found = rerank(items, top=2, method=method, solver=solver, **sparse)
    assert_well_formed(found, 5, 2)
    assert found.indices[:2, 0].tolist() == [1, 0]


@in_l2_order
def test_thousands_of_copies_rank_each_other_first(method):
    items = np.concatenate([gaussian(100) + 6, np.ones((5000, 8))])
    found = rerank(items, top=20, exact=False, **quick(method))
    assert_well_formed(found, 5100, 20)
    assert (found.indices[100:] >= 100).all()
    assert np.mean(found.indices[:100] < 100) >= 0.99


def test_copies_cannot_make_a_partition_grow_without_bound(deep_partitions, tmp_path):
    items = np.concatenate([gaussian(100), np.ones((1500, 8))])
    index = Index.build(items, tmp_path / "index", method="plain", exact=False)
    ranges = index._catalog.children["items"].children["cells"]["ranges"].read()
    assert np.diff(ranges).max() <= 64
    assert (index.search(top=10).indices[100:] >= 100).all()


@every_method
@pytest.mark.parametrize("count", [1, 2, 4, 261])
def test_k_and_top_are_clamped_to_what_exists(method, count, tmp_path):
    wide = {"graph_k": 50} if method in GRAPH_METHODS else {}
    index = Index.build(gaussian(count), tmp_path / "index", method=method, **wide)
    for solver in ("local", "global"):
        assert_well_formed(index.search(top=1000, solver=solver), count, 1000)
        found = index.search(gaussian(3, seed=1), top=1000, solver=solver)
        assert_well_formed(found, count, 1000, queries=3)


@pytest.mark.parametrize(("width", "spread"), [(8, 3), (32, 1.5), (32, 4), (128, 0.8)])
def test_the_default_is_no_worse_than_plain_on_classes_of_two(width, spread):
    items, labels = labelled_clusters(600, width, classes=300, spread=spread)
    before, after = (
        evaluate(rerank(items, method=method), labels, ["map@100"])["map@100"]
        for method in ("plain", "auto")
    )
    assert after >= before


def test_the_default_beats_plain_on_two_curved_classes():
    rng = np.random.default_rng(0)
    labels, angles = np.arange(600) % 2, rng.uniform(0, 2 * np.pi, 600)
    items = (1 + labels[:, None] / 2) * np.column_stack([np.cos(angles), np.sin(angles)])
    queries, items = np.split(items + 0.03 * rng.normal(size=(600, 2)), [100])
    for new, new_labels in ((None, None), (queries, labels[:100])):
        before, after = (
            evaluate(rerank(items, new, method=method), labels[100:], query_labels=new_labels)
            for method in ("plain", "auto")
        )
        assert after["p@100"] > before["p@100"] + 0.05


@every_method
def test_opposite_and_zero_vectors_keep_their_order_under_cosine(method):
    near = 1 + 0.1 * gaussian(70)
    items = np.concatenate([near, -near, np.zeros((1, 8))])
    found = rerank(items, top="all", method=method, metric="cosine")
    assert_well_formed(found, 141, 140)
    places = np.full(70, 69)
    if method == "k-reciprocal":  # the zero vector is smoothed with its nearest, and joins them
        dense = oracle.k_reciprocal(oracle.distances(items, items, "cosine")) + 2 * np.eye(141)
        places = np.argmax(np.argsort(dense[:70]) == 140, axis=1)
    np.testing.assert_array_equal(np.argmax(found.indices[:70] == 140, axis=1), places)
    assert np.isin(found.indices[:70, :70], [*range(70), 140]).all()


@every_method
def test_a_hub_in_every_list_is_ranked_rightly(method):
    items = gaussian(700, 200)
    items[0] = 0
    plain = oracle.distances(items)
    assert (oracle.nearest(plain, 1)[1:] == 0).all()
    found = rerank(items, top=50, method=method)
    assert_well_formed(found, 700, 50)
    if method in ("mr", "trusted"):
        expected = oracle.ranking(getattr(oracle.Manifold(plain), method)(), plain, 50)
        assert shared(found.indices, expected) >= 0.99
    if method == "geodesic":
        for graph in ("modified-mutual", "knn"):  # the first cuts the hub's edges
            found = rerank(items, top=50, method=method, graph=graph)
            paper = Paper(plain, graph=graph, graph_k=6)
            assert shared(found.indices, paper.ranking(paper.geodesic())[:, :50]) >= 0.99


@every_solver
@pytest.mark.parametrize("method", ["mr", "trusted"])
@pytest.mark.parametrize(
    "papers",
    [{"graph_k": 1}, {"sigma": 1e-30}, {"sigma": 1e30}, {"alpha": 1e-9}, {"alpha": 0.999}],
    ids=str,
)
def test_extreme_settings_still_fill_each_row_without_repeats(method, solver, papers):
    items = clustered(90)
    assert_well_formed(rerank(items, top=60, method=method, solver=solver, **papers), 90, 60)
    found = rerank(items, gaussian(5), top=60, method=method, solver=solver, **papers)
    assert_well_formed(found, 90, 60, queries=5)


@every_method
@every_solver
def test_hubs_of_copies_do_not_stop_a_solver(method, solver):
    items = np.random.default_rng(277).integers(0, 2, (277, 1))
    found = rerank(items, top=63, method=method, solver=solver)
    assert_well_formed(found, 277, 63)
    assert (items[found.indices, 0] == items).all()
