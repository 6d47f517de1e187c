"""The normalisations, the graphs and their rankers, against the dense oracle."""

import json
from itertools import product
from typing import get_args

import numpy as np
import pytest
from distributed import Client, LocalCluster
from sklearn.datasets import make_moons

from dask_rerank import Index, evaluate, rerank, run
from dask_rerank.errors import MemoryLimitError, SettingsError
from dask_rerank.ranking import paths
from dask_rerank.settings import AffinityName, GraphName, Resources, flag
from tests import oracle
from tests.oracle_graphs import Paper
from tests.support import (
    assert_same,
    assert_well_formed,
    clustered,
    gaussian,
    labelled_clusters,
    read_results,
    save_npy,
    shared,
)

AFFINITIES, GRAPHS = get_args(AffinityName), get_args(GraphName)
RANKERS = ("geodesic", "mr", "trusted", "transduction")
every_affinity = pytest.mark.parametrize("affinity", AFFINITIES)
QUERIES, ITEMS = np.split(clustered(105), [15])


def inputs(matrix, new):
    """The data, the queries, their metric, and the oracle's two tables of distances."""
    if not matrix:
        rows = oracle.distances(ITEMS, QUERIES) if new else None
        return ITEMS, QUERIES if new else None, "l2", oracle.distances(ITEMS), rows
    rows = oracle.distances(ITEMS, np.vstack([ITEMS, QUERIES]))
    rows *= np.random.default_rng(0).uniform(0.8, 1.2, rows.shape)  # asymmetric
    square, queries = rows[: len(ITEMS)], rows[len(ITEMS) :] if new else None
    return square, queries, "precomputed", oracle.distances(square, None, "precomputed"), queries


def assert_scores(found, paper, expected, tolerance=1e-4):
    """Each item has the oracle's score, and no better item is left out."""
    best = np.take_along_axis(expected, paper.ranking(expected), axis=1)
    own = np.take_along_axis(expected, found.indices, axis=1)
    np.testing.assert_allclose(found.scores, own, rtol=tolerance)
    np.testing.assert_allclose(found.scores, best[:, : own.shape[1]], rtol=tolerance)


@every_affinity
@pytest.mark.parametrize("matrix", [False, True])
@pytest.mark.parametrize("new", [False, True])
def test_plain_ranks_by_the_normalisation(affinity, matrix, new):
    data, queries, metric, *tables = inputs(matrix, new)
    paper = Paper(*tables, affinity)
    found = rerank(data, queries, top=40, method="plain", affinity=affinity, metric=metric)
    assert_scores(found, paper, paper.plain_scores())
    assert np.mean(found.indices == paper.ranking(paper.plain_scores())[:, :40]) > 0.995


# Each normalisation meets each graph and each ranker, and so does each graph each ranker.
COMPOSITIONS = [
    (affinity, graph, RANKERS[(a + g) % 4], (a // 4 + g) % 2)
    for (a, affinity), (g, graph) in product(enumerate((None, *AFFINITIES)), enumerate(GRAPHS))
]


@pytest.mark.parametrize(("affinity", "graph", "method", "matrix"), COMPOSITIONS)
def test_they_compose_for_items_and_new_queries(affinity, graph, method, matrix, tmp_path):
    data, queries, metric, plain, rows = inputs(matrix, new=True)
    chosen = {"affinity": affinity, "graph": graph, "graph_k": 5}
    if graph == "epsilon":
        values = np.unique(Paper(plain, None, affinity).among.round(7))
        chosen["epsilon"] = values[len(values) // 12 :][:2].mean()
        chosen |= {"graph_k": None} if method == "geodesic" else {}
    index = Index.build(data, tmp_path / "index", method=method, metric=metric, **chosen)
    for new, paper in ((None, Paper(plain, **chosen)), (queries, Paper(plain, rows, **chosen))):
        found = index.search(new, top=30, solver="global")
        assert_scores(found, paper, getattr(paper, method)(), tolerance=2e-3)


@pytest.mark.parametrize("affinity", ["random-walk", "voting", "row-column", None])
@pytest.mark.parametrize("matrix", [False, True])
def test_a_knn_edge_is_as_long_as_its_shorter_direction(affinity, matrix):
    data, _, metric, plain, _ = inputs(matrix, new=False)
    chosen = {"affinity": affinity, "graph": "knn", "graph_k": 3}
    paper = Paper(plain, **chosen)
    assert_scores(rerank(data, method="geodesic", metric=metric, **chosen), paper, paper.geodesic())


@pytest.mark.parametrize(
    ("affinity", "matrix", "new"),
    [(None, False, False), (None, True, True), ("voting", False, True), ("symmetric", True, False)],
)
def test_transduction_links_every_pair_of_its_window(affinity, matrix, new):
    data, queries, metric, *tables = inputs(matrix, new)
    paper = Paper(*tables, affinity)
    found = rerank(
        data, queries, top=60, method="transduction", window=40, affinity=affinity, metric=metric
    )
    assert_scores(found, paper, paper.transduction(window=40))


def test_transduction_cuts_its_windows_from_every_chunk_of_a_matrix(deep_partitions):
    data, _, metric, plain, _ = inputs(matrix=True, new=False)
    found, paper = rerank(data, method="transduction", window=25, metric=metric), Paper(plain)
    assert_scores(found, paper, paper.transduction(window=25))


def test_transduction_keeps_its_precision_where_little_flows():
    items = gaussian(70, 60)
    paper = Paper(oracle.distances(items))
    assert_scores(rerank(items, method="transduction"), paper, paper.transduction())


def test_the_local_solver_serves_a_mutual_graph_with_lone_items():
    data, queries, _, plain, rows = inputs(matrix=False, new=True)
    chosen = {"affinity": "local-scaling", "graph": "mutual", "graph_k": 3}
    for new, paper in ((None, Paper(plain, **chosen)), (queries, Paper(plain, rows, **chosen))):
        assert np.isinf(paper.links).all(axis=1).any()
        found = rerank(data, new, top=30, method="trusted", **chosen)
        assert shared(found.indices, paper.ranking(paper.trusted())[:, :30]) >= 0.99


@every_affinity
def test_selection_looks_past_the_plain_lists_and_across_blocks(affinity):
    # Far from a tight core, scales and sums are large, which brings those items near by Z.
    items = gaussian(600, 3) * np.where(np.arange(600) < 560, 1, 40)[:, None]
    items[:200] += 30  # and the minimum spanning tree needs edges that no list holds
    items = np.round(8 * items)  # so that float32 rounds no sum, and near-ties fall alike
    paper = Paper(oracle.distances(items).astype(np.float32).astype(float), None, affinity)
    found = rerank(items, top=250, method="plain", affinity=affinity)
    assert_scores(found, paper, paper.plain_scores(), tolerance=1e-3)


@every_affinity
def test_estimates_are_near_and_the_record_says_so(affinity, monkeypatch, tmp_path):
    monkeypatch.setattr("dask_rerank.ranking.affinity.scaled._SAMPLE_ITEMS", 300)
    queries, items = np.split(clustered(900), [100])
    chosen = {"method": "geodesic", "affinity": affinity}
    exact, rough = (Index.build(items, tmp_path / str(e), exact=e, **chosen) for e in (True, False))
    for new in (None, queries):
        assert shared(*(index.search(new, top=20).indices for index in (exact, rough))) > 0.88
    assert "estimated" not in exact.record
    estimated = rough.record["estimated"]
    assert ("selection" in estimated["parts"]) == (affinity != "variance")
    assert estimated.get("selection_recall", 1) > 0.9
    if affinity in ("variance", "row-column", "symmetric", "random-walk"):
        assert 0 < estimated["sum_error"] < 0.03


def test_the_recorded_recall_is_that_of_the_selection():
    items = gaussian(128, 30) * np.geomspace(0.2, 5, 128)[:, None]  # all of them are checked
    chosen = {"method": "geodesic", "affinity": "local-scaling", "exact": False}
    recall = run(items, None, labels=np.arange(128) % 2, **chosen)["estimated"]["selection_recall"]
    plain = oracle.distances(items)
    wanted = oracle.nearest(Paper(plain, None, "local-scaling").z, 12)
    assert recall < 0.99
    assert recall == pytest.approx(
        np.mean([np.isin(*pair) for pair in zip(wanted, oracle.nearest(plain, 64), strict=True)]),
        abs=0.005,
    )


@pytest.mark.parametrize("affinity", [None, "local-scaling", "voting"])
def test_all_of_a_half_moon_comes_before_the_other(affinity):
    points, moon = make_moons(300, noise=0.05, random_state=0)
    assert (moon[rerank(points, top=149, method="plain").indices] == moon[:, None]).mean() < 0.8
    found = rerank(points, top=149, method="geodesic", affinity=affinity)
    assert (moon[found.indices] == moon[:, None]).all()


@pytest.mark.parametrize("method", ["geodesic", "mr", "transduction"])
def test_a_mutual_graph_leaves_far_blobs_and_an_outlier_in_plain_order(method):
    blob = np.repeat([0, 1, 2], [20, 20, 1])
    items = gaussian(41, 2) + np.array([[0, 0], [100, 0], [40, 5000]])[blob]
    found = rerank(items, top="all", method=method, graph="mutual", graph_k=3)
    assert_well_formed(found, 41, 40)
    assert (blob[found.indices[:40, :19]] == blob[:40, None]).all()
    plain = oracle.nearest(oracle.distances(items), 40)
    np.testing.assert_array_equal(found.indices[:, 19:], plain[:, 19:])
    np.testing.assert_array_equal(found.indices[40], plain[40])


@every_affinity
@pytest.mark.parametrize("exact", [True, False])
def test_copies_with_no_scale_rank_each_other_first(affinity, exact):
    items = np.concatenate([gaussian(30) + 6, np.ones((90, 8))])
    chosen = {"method": "geodesic", "affinity": affinity, "exact": exact}
    found = rerank(items, top=20, **chosen)
    assert_well_formed(found, 120, 20)
    assert (found.indices[30:] >= 30).all()
    assert (found.indices[:30] < 30).all()


@every_affinity
@pytest.mark.parametrize(("count", "method"), [(1, "mr"), (2, "transduction"), (4, "geodesic")])
def test_tiny_and_identical_data_fill_their_rows(affinity, count, method):
    items = gaussian(count) * (count < 4)
    for new, queries in ((None, None), (gaussian(3, seed=1) * [[0], [1], [1e6]], 3)):
        found = rerank(items, new, method=method, affinity=affinity)
        assert_well_formed(found, count, 100, queries=queries)


@every_affinity
def test_units_change_no_ranking(affinity):
    chosen = {"method": "geodesic", "affinity": affinity, "top": 20}
    expected = rerank(ITEMS, **chosen)
    for factor in (2.0**-60, 2.0**60):
        found = rerank(ITEMS * factor, **chosen)
        np.testing.assert_array_equal(found.indices, expected.indices)
        unit = factor if affinity in ("row-column", "minimax") else 1
        reached = expected.scores > 0
        np.testing.assert_allclose(found.scores[reached] * unit, expected.scores[reached], 1e-5)


@pytest.mark.parametrize("share", [2, 20])
def test_paths_are_the_same_through_partial_regions(share, monkeypatch, tmp_path):
    queries, items = np.split(gaussian(2100, 3), [100])
    index = Index.build(items, tmp_path / "index", method="geodesic")
    expected = [index.search(new, top=40) for new in (None, queries)]
    size = paths.graph_bytes(len(items), index.record["edges"])
    monkeypatch.setattr(paths, "REGION_BYTES", size // share)
    assert_same(index.search(queries, top=40), expected[1])
    if share == 2:
        assert_same(index.search(top=40), expected[0])


@pytest.mark.parametrize(
    ("method", "affinity"),
    [("geodesic", "voting"), ("mr", "minimax"), ("transduction", "symmetric")],
)
def test_an_update_equals_a_fresh_build(method, affinity, tmp_path):
    chosen = {"method": method, "affinity": affinity}
    index = Index.build(ITEMS, tmp_path / "index", **chosen)
    index.update(add=QUERIES, remove=[0, 1, 2])
    fresh = rerank(np.vstack([ITEMS[3:], QUERIES]), top=20, **chosen)
    assert shared(index.search(top=20).indices - 3, fresh.indices) >= 0.995


@pytest.mark.parametrize("affinity", ["minimax", "random-walk"])
def test_an_interrupted_build_resumes_to_the_same_index(affinity, tmp_path):
    items, _ = labelled_clusters(300, spread=9)
    chosen = {"method": "geodesic", "affinity": affinity, "graph": "knn"}

    def interrupt(stage):
        if stage.name == "build graph" and stage.done > 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        Index.build(items, tmp_path / "index", progress=interrupt, **chosen)
    index = Index.build(items, tmp_path / "index", **chosen)
    [stage] = [stage for stage in index.record["stages"] if stage["name"] == "normalize"]
    assert stage["reused"] == stage["tasks"]
    assert_same(index.search(), rerank(items, **chosen))


def test_the_plan_counts_the_tree_that_one_task_holds(tmp_path):
    many = np.broadcast_to(np.float32(0), (5_000_000, 8))
    chosen = {"method": "geodesic", "resources": Resources(memory_limit="1GB")}
    plan = Index.plan(many, tmp_path / "index", affinity="local-scaling", **chosen)
    assert "normalize" in [stage["name"] for stage in plan["stages"]]
    with pytest.raises(MemoryLimitError):
        Index.plan(many, tmp_path / "index", affinity="minimax", **chosen)


def test_a_crowded_epsilon_graph_is_refused_with_the_largest_that_serves():
    items = gaussian(300)
    limit = np.sort(oracle.distances(items))[:, 255].min()
    chosen = {"method": "geodesic", "graph": "epsilon"}
    with pytest.raises(SettingsError, match=f"more than 255 neighbours.* below {limit:.6g}"):
        rerank(items, epsilon=limit * 1.001, **chosen)
    assert_well_formed(rerank(items, epsilon=limit * 0.999, **chosen), 300, 100)


def test_the_flags_reach_the_method_and_the_baseline_stays_plain(cli, tmp_path):
    items, labels = labelled_clusters(120, spread=1)
    data, truth = save_npy(tmp_path / "x.npy", items), save_npy(tmp_path / "y.npy", labels)
    line = ("run", data, "--labels", truth, "--out", tmp_path / "out", "--json", "--top", 20)
    scaled = {"affinity": "local-scaling", "scale_k": 3}
    before = evaluate(rerank(items, top=20, method="plain"), labels)
    for chosen in (
        scaled | {"method": "plain"},
        scaled | {"method": "geodesic", "graph_k": 4, "asymmetry": 1.5},
        scaled | {"method": "mr", "graph": "epsilon", "epsilon": 1.2},
    ):
        flags = [part for name, value in chosen.items() for part in (flag(name), value)]
        record = json.loads(cli(*line, *flags).out)
        assert_same(read_results(tmp_path / "out"), rerank(items, top=20, **chosen))
        assert record["before"] == pytest.approx(before)
        assert record["after"] != pytest.approx(before)


def test_a_cluster_gives_the_same_results():
    queries, items = np.split(clustered(400), [50])
    jobs = [
        {"method": "geodesic", "affinity": "voting", "graph": "knn"},
        {"method": "mr", "affinity": "minimax"},
        {"method": "transduction", "affinity": "symmetric", "window": 20, "exact": False},
    ]
    expected = [rerank(items, queries, **chosen) for chosen in jobs]
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as cluster, Client(cluster):
        for chosen, alone in zip(jobs, expected, strict=True):
            assert_same(rerank(items, queries, **chosen), alone)
