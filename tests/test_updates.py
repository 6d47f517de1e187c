"""An updated index ranks as a fresh build of the same items does."""

import json

import numpy as np
import pytest
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_rerank import Fused, Index, evaluate, rerank
from dask_rerank.errors import InputError, SettingsError
from tests.support import clustered, gaussian, labelled_clusters, save_npy, shared, snapshot


class Model:
    """The items that an index should hold, by id."""

    def __init__(self, features):
        self.items = dict(enumerate(features))

    def change(self, index, rng, *, added=0, replaced=0, removed=0, make=clustered):
        known = rng.permutation(sorted(self.items))
        fresh = rng.choice(np.setdiff1d(np.arange(3 * len(known) + added), known), added, False)
        ids, gone = np.append(known[:replaced], fresh), known[replaced : replaced + removed]
        rows = make(len(ids) + 1, seed=int(rng.integers(1, 2**31)))[1:]
        record = index.update(rows, ids, gone)
        self.items.update(zip(ids.tolist(), rows, strict=True))
        for item in gone:
            del self.items[item]
        return record

    def rebuilt(self, queries=None, **options):
        ids = np.array(sorted(self.items))
        scores, rows = rerank(np.stack([self.items[item] for item in ids]), queries, **options)
        return scores, ids[rows]


@settings(max_examples=12)
@given(
    count=st.sampled_from([3, 12, 300, 700]),
    changes=st.lists(st.tuples(*[st.integers(0, 30)] * 3), min_size=1, max_size=3),
    metric=st.sampled_from(["l2", "cosine", "l1"]),
    whole_numbers=st.booleans(),
)
def test_exact_neighbours_equal_a_rebuilds(tmp_path_factory, count, changes, metric, whole_numbers):
    def make(count, seed=0):
        return np.round(gaussian(count, 4, seed)) if whole_numbers else gaussian(count, 4, seed)

    rng, model = np.random.default_rng(0), Model(make(count))
    options = {"method": "plain", "metric": metric}
    index = Index.build(make(count), tmp_path_factory.mktemp("index"), **options)
    for added, replaced, removed in changes:
        third = len(model.items) // 3
        sizes = {"added": added, "replaced": min(replaced, third), "removed": min(removed, third)}
        model.change(index, rng, make=make, **sizes)
    scores, ids = index.search(top=100)
    expected_scores, expected_ids = model.rebuilt(top=100, **options)
    np.testing.assert_array_equal(index.item_ids(), sorted(model.items))
    np.testing.assert_array_equal(ids, expected_ids)
    np.testing.assert_allclose(scores, expected_scores, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize(("method", "least"), [("mr", 0.99), ("trusted", 0.98), ("auto", 0.95)])
def test_rankings_follow_a_rebuild_and_never_return_a_removed_item(tmp_path, method, least):
    rng, model = np.random.default_rng(1), Model(clustered(1500))
    index = Index.build(clustered(1500), tmp_path, method=method)
    for _ in range(3):
        record = model.change(index, rng, added=20, replaced=10, removed=25)
    assert (record["added"], record["replaced"], record["removed"]) == (20, 10, 25)
    for queries in (None, clustered(40, seed=5)):
        ids = index.search(queries, top=50).indices
        assert np.isin(ids, list(model.items)).all()
        assert shared(ids, model.rebuilt(queries, top=50, method=method)[1]) >= least
    assert index.verify()


@pytest.mark.parametrize("added", [60, 2500], ids=["mended", "partitioned afresh"])
def test_an_approximate_index_keeps_its_recall(tmp_path, deep_partitions, added):
    rng, model = np.random.default_rng(2), Model(clustered(3000))
    index = Index.build(clustered(3000), tmp_path, method="mr", exact=False)
    record = model.change(index, rng, added=added, replaced=10, removed=50)
    assert ("partition" in [stage["name"] for stage in record["stages"]]) == (added > 1500)
    assert not record["exact"]
    assert record["recall"] >= 0.99
    expected = model.rebuilt(top=10, method="mr", exact=True)[1]
    assert shared(index.search(top=10).indices, expected) >= 0.97


def test_a_fused_index_is_updated_in_every_descriptor(tmp_path):
    first, second = clustered(420), clustered(420)[:, :5] + gaussian(420, 5)
    index = Index.build(Fused(first[:400], second[:400]), tmp_path)
    with pytest.raises(InputError, match="2 descriptors, but 1"):
        index.update(first[400:])
    index.update(Fused(first[400:], second[400:]))
    assert shared(index.search(top=20).indices, rerank(Fused(first, second), top=20).indices) > 0.95


def test_ids_are_never_reused_and_may_be_huge(tmp_path):
    index = Index.build(gaussian(20), tmp_path, method="plain")
    index.update(remove=[19])
    assert index.update(gaussian(2, seed=1))["first_id"] == 20
    index.update(gaussian(1, seed=2), [2**61 + 1])
    assert index.search(gaussian(1, seed=2), top=1).indices.tolist() == [[2**61 + 1]]


def test_repeating_an_update_changes_nothing(tmp_path, cli):
    Index.build(gaussian(50), tmp_path / "index")
    added = save_npy(tmp_path / "added.npy", gaussian(5, seed=1))
    removed = save_npy(tmp_path / "removed.npy", np.array([3, 4]))
    command = ("update", tmp_path / "index", "--add", added, "--remove", removed, "--json")
    records = [json.loads(cli(*command).out) for _ in range(2)]
    assert [(r["status"], r["items"]) for r in records] == [("published", 53), ("unchanged", 53)]


def test_results_name_their_queries_and_labels_go_by_id(tmp_path):
    features, labels = labelled_clusters(200)
    index = Index.build(features, tmp_path / "index", method="plain")
    index.update(remove=np.arange(0, 200, 2))
    index.write_results(tmp_path / "out", top="all")
    item_ids = zarr.open_group(tmp_path / "out", mode="r")["item_ids"][:]
    np.testing.assert_array_equal(item_ids, np.arange(1, 200, 2))
    expected = evaluate(rerank(features[1::2], top="all", method="plain"), labels[1::2], ["map"])
    assert evaluate(tmp_path / "out", labels, ["map"]) == pytest.approx(expected)
    assert evaluate(index.search(top="all"), labels, ["map"]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "give --add"),
        ({"remove": [50]}, "cannot remove id 50"),
        ({"remove": [1, 1]}, "id 1 is repeated"),
        ({"remove": [-1]}, "from 0"),
        ({"remove": [1.5]}, "whole numbers"),
        ({"remove": range(50)}, "leave 0 items"),
        ({"add": gaussian(2), "ids": [7]}, "1 ids"),
        ({"add": gaussian(1), "ids": [7], "remove": [7]}, "both added and removed"),
        ({"add": gaussian(1, width=3)}, "3 columns"),
        ({"add": np.full((1, 8), np.nan)}, "row 0"),
    ],
)
def test_a_bad_change_is_refused_and_the_index_is_untouched(tmp_path, change, message):
    index = Index.build(gaussian(50), tmp_path)
    before = snapshot(tmp_path)
    with pytest.raises((InputError, SettingsError), match=message):
        index.update(**change)
    assert snapshot(tmp_path) == before


def test_a_matrix_cannot_be_updated(tmp_path):
    index = Index.build(1 - np.eye(5), tmp_path, metric="precomputed")
    with pytest.raises(InputError, match="build it again"):
        index.update(remove=[0])
