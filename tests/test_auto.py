"""The default method: its formula, its gains, and where it must do no harm."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from dask_rerank import Fused, Index, evaluate, rerank
from dask_rerank.errors import InputError, SettingsError
from tests import oracle
from tests.support import (
    assert_well_formed,
    clustered,
    gaussian,
    labelled_clusters,
    save_npy,
    shared,
)


def mean_ap(found, labels, query_labels=None):
    return evaluate(found, labels, ["map@100"], query_labels=query_labels)["map@100"]


def dense_auto(distances):
    """The formulas of docs/auto.md, solved exactly."""

    def diffuse(weights, alpha):
        degrees = weights.sum(axis=1)
        normalised = weights / np.sqrt(np.outer(degrees, degrees))
        solved = np.linalg.inv(np.eye(len(weights)) - alpha * normalised)
        np.fill_diagonal(solved, 0)
        return solved, degrees

    def ranks_by(values):
        return np.argsort(np.argsort(values, axis=1), axis=1)

    ranks, scales = np.minimum(ranks_by(distances), 61), np.sort(distances)[:, 7]
    near = ((ranks > 0) & (ranks <= 10)).astype(float)
    clustering = np.sum(near @ near * near) / np.sum(near @ near)
    cost = 8 * distances**2 / np.outer(scales, scales) + np.log(np.maximum(ranks * ranks.T, 1))
    linked = (np.minimum(ranks, ranks.T) <= 25) & (ranks > 0)
    first = diffuse(linked * np.exp(-1.8 * clustering * cost), 0.9)[0]
    first *= ranks_by(-first) < 40
    second, degrees = diffuse(np.sqrt(np.maximum(first, first.T)), 0.97)
    closeness = np.maximum(1 - distances / scales[:, None], 0) * (first > 0)
    return (second + 0.3 * first + closeness) / np.sqrt(degrees + 1)


def test_it_computes_the_documented_formula(monkeypatch):
    monkeypatch.setattr("dask_rerank.ranking.methods.auto.first.BUDGET", 1e-8)
    items = clustered(500)
    expected, found = dense_auto(oracle.distances(items, items)), rerank(items, top=30)
    np.testing.assert_allclose(found.scores, -np.sort(-expected)[:, :30], rtol=1e-3)
    assert shared(found.indices, np.argsort(-expected)[:, :30]) > 0.999


def test_new_queries_keep_most_of_the_gain_on_digits():
    images, labels = load_digits(return_X_y=True)
    asked = np.arange(len(labels)) % 5 == 0
    items, of_items = images[~asked], labels[~asked]

    def gain(queries=None, of_queries=None):
        after, before = (rerank(items, queries, method=name) for name in ("auto", "plain"))
        return mean_ap(after, of_items, of_queries) - mean_ap(before, of_items, of_queries)

    assert gain() > 0.1
    assert gain(images[asked], labels[asked]) > 0.9 * gain()


def test_it_does_no_harm_on_one_gaussian():
    items = gaussian(2000, 16)
    before, after = (
        evaluate(rerank(items, method=method), items[:, 0] > 0, ["p@100"])["p@100"]
        for method in ("plain", "auto")
    )
    assert after > before - 0.01


def test_near_copies_count_once_and_come_first():
    items = labelled_clusters(300, spread=1)[0]
    originals = np.arange(0, 300, 30)
    everything = np.vstack([items, items[originals].repeat(50, axis=0) + gaussian(500) / 1000])
    group = np.append(np.arange(300), originals.repeat(50))
    found = rerank(everything, top="all")
    assert_well_formed(found, 800, 799)
    copied = np.isin(group, originals)
    assert (group[found.indices[copied, :50]] == group[copied, None]).all()
    without = np.stack([row[row < 300][:20] for row in found.indices[:300]])
    assert shared(without, rerank(items, top=20).indices) > 0.7
    nearby = rerank(everything, items[originals] + 0.01, top=51).indices
    assert (group[nearby] == originals[:, None]).all()


def test_a_graph_larger_than_a_region_keeps_its_gain(request):
    items, labels = labelled_clusters(3000, classes=30, spread=1.2)
    whole, plain = (mean_ap(rerank(items, method=name), labels) for name in ("auto", "plain"))
    request.getfixturevalue("partial_regions")
    found = rerank(items)
    assert_well_formed(found, 3000, 100)
    assert plain < mean_ap(found, labels) < whole


@pytest.fixture(scope="module")
def views():
    """Two weak descriptors of the same classes, and the labels."""
    features, labels = labelled_clusters(660, 24, classes=30, spread=1)
    return features[:, :12], features[:, 12:], labels


def test_fusion_beats_each_descriptor_for_items_and_new_queries(views, tmp_path):
    *parts, labels = views
    singles = [mean_ap(rerank(part), labels) for part in parts]
    assert mean_ap(rerank(Fused(*parts)), labels) > max(singles) + 0.05

    index = Index.build(Fused(*(part[:600] for part in parts)), tmp_path)
    found = index.search(Fused(*(part[600:] for part in parts)))
    singles = [mean_ap(rerank(p[:600], p[600:]), labels[:600], labels[600:]) for p in parts]
    assert mean_ap(found, labels[:600], labels[600:]) > max(singles) + 0.05


@pytest.mark.parametrize("real", [1, 2])
@pytest.mark.parametrize("width", [2, 64])
def test_a_descriptor_of_noise_costs_next_to_nothing(views, real, width):
    parts, labels = views[:real], views[-1]
    noisy = rerank(Fused(*parts, gaussian(len(labels), width, seed=9)))
    assert mean_ap(noisy, labels) > mean_ap(rerank(Fused(*parts)), labels) - 0.01


def test_features_and_a_matrix_fuse_from_the_command_line(views, cli, tmp_path):
    first, second, _ = views
    files = (
        save_npy(tmp_path / "a.npy", first),
        save_npy(tmp_path / "b.npy", oracle.distances(second, second)),
    )
    metrics = ("--metric", "l2", "--metric", "precomputed")
    assert cli("build", *files, "--index", tmp_path / "index", *metrics).code == 0
    found = Index.open(tmp_path / "index").search(top=20)
    assert shared(found.indices, rerank(Fused(first, second), top=20).indices) > 0.95


def test_inputs_that_cannot_be_fused_are_refused():
    with pytest.raises(InputError, match=r"\(5, 8\).*\(6, 8\)"):
        rerank(Fused(gaussian(5), gaussian(6)))
    with pytest.raises(SettingsError, match="3 metrics for 2 inputs"):
        rerank(Fused(gaussian(5), gaussian(5)), metric=["l2"] * 3)
    with pytest.raises(SettingsError, match="only --method auto"):
        rerank(Fused(gaussian(5), gaussian(5)), method="mr")
    with pytest.raises(InputError, match="2 descriptors, but 1"):
        rerank(Fused(gaussian(5), gaussian(5)), gaussian(2))


@pytest.mark.parametrize("new", [False, True], ids=["items", "new queries"])
def test_a_short_list_inside_a_tight_cluster_holds_the_nearest(new):
    items = (100 * gaussian(30, seed=1)).repeat(40, axis=0) + gaussian(1200)
    queries = items[::7] if new else None
    for top in (1, 10):
        expected = rerank(items, queries, top=top, method="plain").indices
        np.testing.assert_array_equal(rerank(items, queries, top=top).indices, expected)
