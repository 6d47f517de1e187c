"""Sparse rows give what the same numbers give when dense."""

from functools import partial

import numpy as np
import pytest
import scipy.io
import scipy.sparse

from dask_rerank import Index, RerankError, rerank, run, show
from tests import oracle
from tests.support import bags_of_words, read_results, shared

BAGS = bags_of_words(340, 900, 20)
NEW, ITEMS = BAGS[:40], BAGS[40:]


@pytest.mark.parametrize("metric", ["l2", "cosine", "l1"])
@pytest.mark.parametrize("unit", [1, 1e-20])
def test_neighbors_and_distances_equal_brute_force(metric, unit, monkeypatch, tmp_path):
    monkeypatch.setattr("dask_rerank.knn.sparse_items._BLOCK_ENTRIES", 512)
    items = ITEMS.toarray().astype(float) * unit
    items[5], items[6:8] = items[4], 0
    for new in (None, NEW.astype(float) * unit):
        sparse = scipy.sparse.coo_array(items)
        options = {"queries": new, "metric": metric, "method": "plain", "top": 130}
        assert "sparse" in run(sparse, None, dry_run=True, **options)["engine"]
        run(sparse, tmp_path / "out", **options)
        true = oracle.distances(items, None if new is None else new.toarray(), metric)
        close = partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-12 * true[0, -1])
        scores, indices = read_results(tmp_path / "out")
        close(-scores, np.sort(true)[:, :130])
        stored = read_results(tmp_path / "out", "distances")[0]
        expected = np.take_along_axis(true, indices, axis=1)
        close(stored, expected)


@pytest.mark.parametrize("method", ["auto", "trusted", "k-reciprocal"])
def test_an_index_ranks_as_a_dense_one(method, tmp_path):
    index = Index.build(ITEMS, tmp_path / "index", method=method, metric="cosine")
    dense = Index.build(ITEMS.toarray(), tmp_path / "dense", method=method, metric="cosine")
    for new in (None, NEW):
        assert shared(index.search(new, top=20).indices, dense.search(new, top=20).indices) >= 0.98
    assert index.verify()


@pytest.mark.parametrize("metric", ["cosine", "l1"])
def test_an_updated_index_equals_brute_force(metric, tmp_path):
    index = Index.build(ITEMS, tmp_path, method="plain", metric=metric)
    items = dict(enumerate(ITEMS.toarray()))
    for added, ids, removed in ((NEW[:3], [7, 900, 400], [0, 20]), (None, None, [900])):
        index.update(added, ids, removed)
        items |= zip(ids, added.toarray(), strict=True) if ids else {}
        items = {key: items[key] for key in sorted(items.keys() - removed)}
        true = oracle.distances(np.stack(list(items.values())), None, metric)
        scores, found = index.search(top=10)
        np.testing.assert_allclose(-scores, np.sort(true)[:, :10], rtol=1e-4)
        rows = np.searchsorted(list(items), found)
        np.testing.assert_allclose(-scores, np.take_along_axis(true, rows, axis=1), rtol=1e-4)


def test_show_finds_the_plain_lists_in_an_index(tmp_path):
    index = Index.build(ITEMS, tmp_path / "index", metric="cosine")
    index.update(NEW[:2])
    index.write_results(tmp_path / "out", top=5)
    [shown] = show(tmp_path / "out", 301, top=5)["lists"]
    true = oracle.distances(scipy.sparse.vstack([ITEMS, NEW[:2]]).toarray(), None, "cosine")[301]
    found = [entry["plain_distance"] for entry in shown["plain"]]
    np.testing.assert_allclose(found, np.sort(true)[:5], rtol=1e-4)


def test_files_and_faults(tmp_path):
    scipy.sparse.save_npz(tmp_path / "bags.npz", ITEMS)
    scipy.io.savemat(tmp_path / "bags.mat", {"X": ITEMS.T})
    expected = rerank(ITEMS, top=5).indices
    for path in ("bags.npz", "bags.mat:X.T"):
        np.testing.assert_array_equal(rerank(f"{tmp_path}/{path}", top=5).indices, expected)
    broken = ITEMS.copy()
    broken.data[broken.indptr[9]] = np.inf
    with pytest.raises(RerankError, match=r"row 9 .* infinity"):
        rerank(broken)
    broken.indices[0] = 900
    scipy.sparse.save_npz(tmp_path / "broken.npz", broken)
    with pytest.raises(RerankError, match="no valid sparse matrix"):
        rerank(tmp_path / "broken.npz")
