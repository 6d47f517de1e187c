"""The graph as a SciPy matrix."""

import numpy as np
import pytest
from sklearn.cluster import DBSCAN, SpectralClustering
from sklearn.datasets import make_moons
from sklearn.manifold import SpectralEmbedding
from sklearn.metrics import adjusted_rand_score

from dask_rerank import Index, neighbor_graph
from dask_rerank.errors import InputError, SettingsError
from tests import oracle
from tests.oracle_graphs import Paper
from tests.support import clustered

ITEMS = clustered(600) * 1e-7  # several blocks, and stored in other units
POINTS, MOON = make_moons(300, noise=0.05, random_state=0)


def dense(graph):
    """With infinity where nothing is stored."""
    entries, found = graph.tocoo(), np.full(graph.shape, np.inf)
    found[entries.coords] = entries.data
    return found


@pytest.mark.parametrize("affinity", [None, "random-walk"])
def test_it_holds_the_oracles_edges_in_the_inputs_order(affinity, tmp_path):
    chosen = {"affinity": affinity, "graph": "knn", "graph_k": 4}
    paper = Paper(oracle.distances(ITEMS), **chosen)
    index = Index.build(ITEMS, tmp_path / "index", method="mr", **chosen)
    for data, settings in ((ITEMS, chosen), (index, {})):
        np.testing.assert_allclose(dense(neighbor_graph(data, **settings)), paper.edges, 1e-5)
        weights = neighbor_graph(data, values="affinity", **settings)
        np.testing.assert_allclose(weights.toarray(), paper.weights(paper.edges), 1e-4)
        assert (weights != weights.T).nnz == 0


def test_an_updated_index_gives_rows_in_the_order_of_its_ids(tmp_path):
    index = Index.build(ITEMS[:100], tmp_path / "index", method="geodesic")
    index.update(add=ITEMS[100:110], remove=[5])
    expected = neighbor_graph(ITEMS[index.item_ids()])
    np.testing.assert_allclose(dense(neighbor_graph(index)), dense(expected), 1e-6)


def test_edges_of_length_zero_survive():
    twins = np.repeat(POINTS[:20], 2, axis=0)
    graph = neighbor_graph(twins, graph="mutual", graph_k=1)
    assert graph.nnz == 40
    labels = DBSCAN(eps=1e-9, min_samples=2, metric="precomputed").fit_predict(graph)
    np.testing.assert_array_equal(labels, np.arange(40) // 2)


@pytest.mark.filterwarnings("ignore:Graph is not fully connected")
def test_scikit_learn_separates_the_half_moons_with_it():
    lengths, weights = (
        neighbor_graph(POINTS, affinity="local-scaling", values=values)
        for values in ("distance", "affinity")
    )
    spectral = {"affinity": "precomputed", "random_state": 0}
    embedded = SpectralEmbedding(1, **spectral).fit_transform(weights)[:, 0]
    for labels in (
        DBSCAN(eps=2, metric="precomputed").fit_predict(lengths),
        SpectralClustering(2, **spectral).fit_predict(weights),
        embedded > embedded.mean(),
    ):
        assert adjusted_rand_score(MOON, labels) == 1


def test_what_has_no_graph_is_refused(tmp_path):
    index = Index.build(POINTS, tmp_path / "index", method="plain")
    with pytest.raises(InputError, match="plain has no such graph"):
        neighbor_graph(index)
    with pytest.raises(SettingsError, match="leave out graph_k"):
        neighbor_graph(index, graph_k=3)
    with pytest.raises(SettingsError, match="distance, affinity"):
        neighbor_graph(POINTS, values="weights")
