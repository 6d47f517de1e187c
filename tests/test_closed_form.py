"""`mr` and `trusted` against (I - alpha S)^-1 y, under each solver."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_rerank import Index, rerank, run
from dask_rerank.ranking.methods import method_of
from tests import oracle
from tests.support import (
    FEATURE_METRICS,
    assert_well_formed,
    chain,
    clustered,
    gaussian,
    read_results,
    shared,
    suited_to,
)

TOP = 50
SHAPES = (clustered, gaussian, chain)
CLOSED_FORMS = ("mr", "trusted")


def agreement(found, items, queries, method, metric="l2", window=None, **papers):
    manifold = oracle.Manifold(oracle.distances(items, metric=metric), **papers)
    new = None if queries is None else oracle.distances(items, queries, metric)
    scores = getattr(manifold, method)(new, **{} if window is None else {"window": window})
    assert_well_formed(found, len(items), TOP, queries=None if new is None else len(new))
    return shared(found[1], oracle.ranking(scores, manifold.plain if new is None else new, TOP))


@pytest.mark.parametrize("make", SHAPES)
@pytest.mark.parametrize("method", CLOSED_FORMS)
@pytest.mark.parametrize("solver", ["local", "global"])
def test_items_and_new_queries_share_the_top_50(make, method, solver, tmp_path):
    new, items = np.split(make(1000), [100])
    index = Index.build(items, tmp_path / "index", method=method)
    for queries in (None, new):
        found = index.search(queries, top=TOP, solver=solver)
        assert agreement(found, items, queries, method) >= 0.99


@pytest.mark.parametrize("make", SHAPES)
@pytest.mark.parametrize("method", CLOSED_FORMS)
def test_a_partial_region_grows_until_it_agrees(make, method, partial_regions, tmp_path):
    new, items = np.split(make(1400), [100])
    index = Index.build(items, tmp_path / "index", method=method)
    for queries in (None, new):
        assert agreement(index.search(queries, top=TOP), items, queries, method) >= 0.99


def split_agreement(items, queries, method, out):
    record = run(items, out, queries=queries, method=method, top=TOP, solver="global")
    assert record["solver"] == "global, split by rows"
    return agreement(read_results(out), items, queries, method)


@pytest.mark.parametrize("make", SHAPES)
@pytest.mark.parametrize("method", CLOSED_FORMS)
def test_new_queries_agree_on_a_graph_split_by_rows(make, method, split_by_rows, tmp_path):
    queries, items = np.split(make(316), [16])
    assert split_agreement(items, queries, method, tmp_path / "out") >= 0.99


@pytest.mark.parametrize(
    ("make", "method"),
    [
        pytest.param(make, method, marks=[pytest.mark.long] * ((make, method) != (gaussian, "mr")))
        for make in SHAPES
        for method in CLOSED_FORMS
    ],
)
def test_items_agree_on_a_graph_split_by_rows(make, method, split_by_rows, tmp_path):
    assert split_agreement(make(160), None, method, tmp_path / "out") >= 0.99


@settings(max_examples=30)
@given(
    items=st.builds(
        lambda make, *shape: make(*shape),
        st.sampled_from(SHAPES),
        st.integers(100, 400),
        st.integers(3, 20),
        st.integers(0, 99),
    ),
    new=st.booleans(),
    solver=st.sampled_from(["local", "global"]),
    metric=st.sampled_from(FEATURE_METRICS),
    method=st.just({"method": "mr"})
    | st.fixed_dictionaries({"method": st.just("trusted"), "window": st.integers(0, 30)}),
    graph_k=st.integers(3, 25),
    alpha=st.sampled_from([0.5, 0.8, 0.95, 0.99]),
)
def test_any_settings_share_the_top_50(items, new, solver, metric, method, graph_k, alpha):
    items = suited_to(metric, items)
    queries, items = np.split(items, [40]) if new else (None, items)
    options = method | {"metric": metric, "graph_k": graph_k, "alpha": alpha}
    found = rerank(items, queries, top=TOP, solver=solver, **options)
    assert agreement(found, items, queries, **options) >= 0.99


@pytest.mark.parametrize("unit", [1, 1e-9])
def test_scores_are_the_closed_form_for_the_given_mu_and_sigma(unit):
    items = gaussian(200).astype(float) * unit
    scores, indices = rerank(items, top=20, method="mr", mu=0.25, sigma=1.5 * unit, solver="global")
    expected = oracle.Manifold(oracle.distances(items), alpha=0.8, sigma=1.5 * unit).mr()
    np.testing.assert_allclose(scores, np.take_along_axis(expected, indices, axis=1), rtol=1e-3)


def stored_matrix(index):
    method = method_of(index._catalog)
    rows, graph = method.space.items["rows"].read(), method.graph
    dense = np.zeros((len(index), len(index)))
    for number in range(graph.block_count):
        lengths, columns, weights = graph.read_block(number)
        np.add.at(dense, (np.repeat(rows[graph.span(number)], lengths), rows[columns]), weights)
    return dense


@pytest.mark.parametrize("metric", FEATURE_METRICS)
def test_the_stored_graph_is_the_normalized_matrix(metric, deep_partitions, tmp_path):
    items = suited_to(metric, clustered(1300))
    index = Index.build(items, tmp_path / "index", method="mr", metric=metric, graph_k=7)
    expected = oracle.Manifold(oracle.distances(items, metric=metric), graph_k=7).normalized
    np.testing.assert_allclose(stored_matrix(index), expected, rtol=1e-3, atol=1e-30)


def test_an_asymmetric_edge_takes_the_shorter_listed_direction(tmp_path):
    items = gaussian(300)
    matrix = oracle.distances(items, items) * np.random.default_rng(0).uniform(1, 1.3, (300, 300))
    index = Index.build(matrix, tmp_path / "index", method="mr", metric="precomputed")
    expected = oracle.Manifold(oracle.distances(matrix, metric="precomputed")).normalized
    np.testing.assert_allclose(stored_matrix(index), expected, rtol=1e-3)
