"""`k-reciprocal`, `alpha-qe` and joint mode, against dense formulas."""

import json

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_rerank import Index, evaluate, rerank
from dask_rerank.errors import InputError, SettingsError
from tests import oracle
from tests.support import (
    assert_well_formed,
    clustered,
    gaussian,
    labelled_clusters,
    save_npy,
    shared,
    suited_to,
)


def assert_best_of(expected, found):
    """Each score is the dense one, and no better item was left out."""
    top = found.scores.shape[1]
    chosen = np.take_along_axis(expected, found.indices, axis=1)
    np.testing.assert_allclose(chosen, -np.sort(-expected, axis=1)[:, :top], atol=2e-5)
    reached = chosen != 0  # the others follow in plain order, with negated distances
    np.testing.assert_allclose(found.scores[reached], chosen[reached], atol=2e-5)
    assert (found.scores[~reached] <= 0).all()


@settings(max_examples=12)
@given(
    count=st.sampled_from([5, 40, 330]),
    k1=st.integers(1, 25),
    k2=st.integers(1, 8),
    weight=st.sampled_from([0, 0.3, 1]),
    metric=st.sampled_from(["l2", "l1", "kld", "precomputed"]),
)
def test_k_reciprocal_equals_the_dense_method(count, k1, k2, weight, metric):
    items = suited_to(metric, clustered(count))
    distances = oracle.distances(items, items, metric="l2" if metric == "precomputed" else metric)
    expected = 1 - oracle.k_reciprocal(distances, k1, k2, weight)
    np.fill_diagonal(expected, -np.inf)
    options = {"k1": k1, "k2": k2, "distance_weight": weight, "metric": metric, "top": 30}
    data = distances if metric == "precomputed" else items
    assert_best_of(expected, rerank(data, method="k-reciprocal", **options))


def test_k_reciprocal_puts_queries_into_the_graph_unless_told_not_to():
    everything, labels = labelled_clusters(400, spread=1)
    items, queries = everything[:300], everything[300:]
    joint = rerank(items, queries, method="k-reciprocal", top=30)
    assert_best_of(
        1 - oracle.k_reciprocal(oracle.distances(everything, everything))[300:, :300], joint
    )

    apart = rerank(items, queries, method="k-reciprocal", top=30, joint=False)
    alone = rerank(items, queries[:1], method="k-reciprocal", top=30, joint=False)
    np.testing.assert_array_equal(alone.indices[0], apart.indices[0])
    plain, gained = (
        evaluate(found, labels[:300], ["p@30"], query_labels=labels[300:])["p@30"]
        for found in (rerank(items, queries, method="plain", top=30), apart)
    )
    assert gained > plain


@pytest.mark.parametrize("new", [False, True], ids=["items", "new queries"])
def test_alpha_qe_equals_the_dense_method(new):
    def unit(rows):
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    items, queries = clustered(300), clustered(20, seed=1) if new else None
    asked = unit(queries if new else items).astype(float)
    own = 0 if new else np.diag(np.full(300, np.inf))
    cosines = asked @ unit(items).T - own
    weights = np.where(cosines >= np.sort(cosines)[:, [-7]], np.maximum(cosines, 0) ** 3, 0)
    expected = unit(asked + weights @ unit(items)) @ unit(items).T - own
    assert_best_of(expected, rerank(items, queries, method="alpha-qe", expansion=7, top=30))


@pytest.mark.parametrize("method", ["auto", "mr", "plain"])
def test_joint_mode_is_the_whole_ranking_without_the_queries(method):
    everything = clustered(400)
    everything[100:] += 4  # so that the queries' nearest are mostly other queries
    found = rerank(everything[:100], everything[100:], method=method, joint=True, top=20)
    assert_well_formed(found, 100, 20, queries=300)
    whole = rerank(everything, method=method, top="all").indices[100:]
    assert shared(found.indices, np.stack([row[row < 100][:20] for row in whole])) >= 0.99


def test_joint_mode_says_so_and_names_a_bad_query_by_its_own_row(cli, tmp_path):
    queries = clustered(10, seed=1)
    files = save_npy(tmp_path / "x.npy", clustered(50)), save_npy(tmp_path / "q.npy", queries)
    line = ("run", files[0], "--queries", files[1], "--out", tmp_path / "out", "--joint")
    assert "joint mode" in cli(*line).out
    assert json.loads(cli(*line, "--json").out)["queries"] == 10
    queries[3, 0] = np.nan
    with pytest.raises(InputError, match="row 3 of the queries"):
        rerank(clustered(50), queries, joint=True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"joint": True}, "needs --queries"),
        ({"joint": True, "metric": "precomputed", "queries": np.ones((1, 4))}, "matrix lacks"),
        ({"method": "alpha-qe", "metric": "l1"}, "unit vectors"),
        ({"method": "k-reciprocal", "distance_weight": 2}, "--distance-weight"),
        ({"k1": 5}, "belongs to k-reciprocal"),
    ],
)
def test_meaningless_combinations_are_refused(options, message):
    with pytest.raises(SettingsError, match=message):
        rerank(1 - np.eye(4), **options)


@pytest.mark.parametrize("method", ["k-reciprocal", "alpha-qe"])
def test_a_stored_index_ranks_as_a_run_does(method, tmp_path):
    items, queries = clustered(300), clustered(9, seed=1)
    found = Index.build(items, tmp_path, method=method).search(queries)
    np.testing.assert_array_equal(found, rerank(items, queries, method=method, joint=False))


def test_k_reciprocal_without_distances_ends_in_plain_order():
    items = clustered(300)
    found = rerank(items, method="k-reciprocal", k1=5, k2=2, distance_weight=0, top=60)
    distances = np.take_along_axis(oracle.distances(items), found.indices, axis=1)
    np.testing.assert_allclose(found.scores[:, -10:], -distances[:, -10:], rtol=1e-5)


def test_k_reciprocal_bounds_the_rows_of_a_hub(monkeypatch, tmp_path):
    monkeypatch.setattr("dask_rerank.graph.inverted.LONGEST_ROW", 200)
    items = gaussian(600, 128)
    items[0] = 0
    index = Index.build(items, tmp_path, method="k-reciprocal")
    path = tmp_path / "versions" / index.version / "reciprocal/inverted/lengths"
    assert zarr.open_array(path, mode="r")[:].max() == 200
    assert_well_formed(index.search(top=20), 600, 20)
