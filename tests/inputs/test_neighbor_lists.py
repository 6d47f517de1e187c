"""Re-ranking from another search's lists gives what the features would have given."""

import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from dask_rerank import Index, NeighborLists, RerankError, compare, evaluate, rerank
from tests import oracle
from tests.support import (
    assert_same,
    assert_well_formed,
    chain,
    labelled_clusters,
    read_results,
    save_npy,
    shared,
)

POINTS, LABELS = labelled_clusters(460)
NEW, ITEMS = np.split(POINTS, [60])


def searched(rows, k, items=ITEMS):
    distances, indices = NearestNeighbors(n_neighbors=k).fit(items).kneighbors(rows)
    return NeighborLists(indices, distances)


LISTS = searched(ITEMS, 101)


@pytest.mark.parametrize("method", ["auto", "plain", "mr", "trusted", "geodesic"])
def test_items_and_queries_rank_as_from_features(method, tmp_path):
    index = Index.build(LISTS, tmp_path / "index", method=method)
    for rows, lists in ((None, None), (NEW, searched(NEW, 100))):
        found, expected = index.search(lists, top=30), rerank(ITEMS, rows, method=method, top=30)
        assert_well_formed(found, 400, 30, queries=None if rows is None else 60)
        assert shared(found.indices, expected.indices) >= 0.98


def test_the_order_of_items_keeps_a_curve_within_few_blocks(partial_regions):
    items = chain(3000)
    found = rerank(searched(items, 70, items), top=20)
    near = oracle.nearest(oracle.distances(items), 60)
    assert (
        1
        - np.mean(
            [np.isin(ours, theirs).mean() for ours, theirs in zip(found.indices, near, strict=True)]
        )
        < 0.01
    )


def test_ranks_alone_gain_over_plain_order():
    found = compare(NeighborLists(LISTS.indices), LABELS[60:], methods=["auto"], top=50)
    assert found["methods"]["auto"]["gain"]["map@50"]["low"] > 0.02


@pytest.mark.parametrize("method", ["auto", "plain", "mr"])
def test_short_and_padded_lists_still_reach_top(method):
    lists = searched(ITEMS, 12)
    lists.indices[::3, 4:], lists.distances[::3, 4:] = -1, np.inf
    found = rerank(lists, method=method, top="all")
    assert_well_formed(found, 400, 399)
    assert evaluate(found, LABELS[60:], ["p@3"])["p@3"] > 0.8


def test_files_from_the_command_line(cli, tmp_path):
    ids, values = (
        save_npy(tmp_path / f"{n}.npy", getattr(LISTS, n)) for n in ("indices", "distances")
    )
    np.savez(tmp_path / "both.npz", I=LISTS.indices, D=LISTS.distances)
    for data in ([ids, values], [tmp_path / "both.npz"]):
        outcome = cli(
            "run", *data, "--metric", "neighbors", "--top", 150, "--out", tmp_path / "out"
        )
        assert "given neighbours" in outcome.out
        assert_same(read_results(tmp_path / "out"), rerank(LISTS, top=150))
    distances, indices = read_results(tmp_path / "out", "distances")
    is_listed = np.array([np.isin(*pair) for pair in zip(indices, LISTS.indices, strict=True)])
    true = np.take_along_axis(oracle.distances(ITEMS), indices, axis=1)
    np.testing.assert_allclose(distances, np.where(is_listed, true, np.nan), rtol=1e-5)
    np.savetxt(tmp_path / "lists.txt", LISTS.indices, "%d")
    cli("run", tmp_path / "lists.txt", "--metric", "neighbors", "--out", tmp_path / "out")
    assert_same(read_results(tmp_path / "out"), rerank(NeighborLists(LISTS.indices)))
    assert np.isnan(read_results(tmp_path / "out", "distances")[0]).all()


@pytest.mark.parametrize(("kind", "metric"), [("IndexFlatL2", "l2"), ("IndexFlatIP", "cosine")])
def test_the_output_of_faiss(kind, metric):
    import faiss

    items, new = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (ITEMS, NEW))
    index = getattr(faiss, kind)(8)
    index.add(items)
    found = rerank(*(NeighborLists.from_faiss(index, rows) for rows in (items, new)), top=20)
    assert shared(found.indices, rerank(items, new, metric=metric, top=20).indices) >= 0.98


def changed(field, value):
    arrays = {name: getattr(LISTS, name).copy() for name in ("indices", "distances")}
    arrays[field][7, 3] = value
    return NeighborLists(**arrays)


@pytest.mark.parametrize(
    ("lists", "options", "cause"),
    [
        (changed("indices", 400), {}, "row 7 .* outside 0 to 399"),
        (changed("indices", LISTS.indices[7, 2]), {}, "row 7 .* twice"),
        (NeighborLists([[0, 1], [1, -1], [2, 0]]), {}, "row 1 .* no neighbour"),
        (changed("distances", np.nan), {}, "row 7 .* NaN"),
        (NeighborLists(LISTS.indices, -LISTS.distances), {}, "need --similarity"),
        (NeighborLists(LISTS.indices, 9 - LISTS.distances, True), {}, "above 1"),
        (NeighborLists(LISTS.indices, LISTS.distances[:, :5]), {}, "shape"),
        (searched(ITEMS, 6), {"method": "mr"}, "need lists of 11"),
        (LISTS, {"method": "k-reciprocal"}, "need more distances"),
        (LISTS, {"metric": "l2"}, "must be neighbors"),
        (ITEMS, {"queries": LISTS}, "both be neighbour lists"),
    ],
)
def test_faults_are_named(lists, options, cause):
    with pytest.raises(RerankError, match=cause):
        rerank(lists, **options)
