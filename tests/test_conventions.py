"""What every method promises about its result rows."""

import dask.array as da
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dask_rerank import Index, Resources, rerank
from tests import oracle
from tests.support import (
    FEATURE_METRICS,
    METHODS,
    assert_same,
    assert_well_formed,
    clustered,
    gaussian,
    quick,
    shared,
    suited_to,
)

pytestmark = pytest.mark.parametrize("method", METHODS)


@settings(max_examples=20)
@given(
    count=st.integers(1, 12) | st.integers(13, 280),
    width=st.integers(1, 9),
    levels=st.sampled_from([1, 2, 5, 10_000]),
    new=st.none() | st.integers(1, 20),
    top=st.integers(1, 120) | st.just("all"),
    metric=st.sampled_from([*FEATURE_METRICS, "precomputed"]),
    solver=st.sampled_from(["local", "global"]),
)
def test_rows_are_distinct_finite_and_falling(
    method, count, width, levels, new, top, metric, solver
):
    rows = np.random.default_rng(count).integers(0, levels, (count + (new or 0), width))
    metric = "cosine" if method == "alpha-qe" else metric
    if metric == "precomputed":
        rows = oracle.distances(rows[:count], rows)
    queries = rows[count:] if new else None
    found = rerank(rows[:count], queries, top=top, method=method, metric=metric, solver=solver)
    assert_well_formed(found, count, count if top == "all" else top, queries=new)


def test_rows_keep_the_conventions_on_the_paths_of_large_data(
    method, deep_partitions, partial_regions, tmp_path
):
    queries, items = np.split(clustered(1400), [300])
    index = Index.build(items, tmp_path / "index", exact=False, **quick(method))
    assert_well_formed(index.search(top=120), 1100, 120)
    assert_well_formed(index.search(queries, top=120), 1100, 120, queries=300)


@pytest.mark.parametrize("solver", ["local", "global"])
def test_unreached_items_follow_in_plain_order(method, solver):
    if method == "alpha-qe":
        pytest.skip("it scores every item")
    island = np.arange(260) % 2
    items = gaussian(260) + 50 * island[:, None]
    found = rerank(items, top="all", method=method, solver=solver)
    assert_well_formed(found, 260, 259)
    assert (island[found.indices[:, :129]] == island[:, None]).all()
    beyond = np.take_along_axis(oracle.distances(items), found.indices[:, 129:], axis=1)
    assert (np.diff(beyond, axis=1) > -1e-4).all()


def test_a_query_ranks_alike_alone_and_in_any_batch(method, tmp_path):
    queries, items = np.split(clustered(1100), [300])
    index = Index.build(items, tmp_path / "index", **quick(method))
    alone = np.concatenate([index.search(query[None]).indices for query in queries[:40]])
    for batch in (100, 300):
        assert shared(index.search(queries[:batch]).indices[:40], alone) >= 0.99


def test_threads_chunks_and_memory_change_nothing(method):
    items = clustered(900)
    one = rerank(items, exact=False, resources=Resources(threads=1), **quick(method))
    four = Resources(threads=4, memory_limit="1500MB")
    assert_same(
        rerank(da.from_array(items, (37, 3)), exact=False, resources=four, **quick(method)), one
    )


@pytest.mark.parametrize("metric", ["l2", "cosine", "kld"])
def test_a_matrix_ranks_like_the_features_behind_it(method, metric):
    if method == "alpha-qe":
        pytest.skip("it needs features")
    items = suited_to(metric, clustered(300))
    matrix = oracle.distances(items, items, metric)
    expected = rerank(items, top=30, metric=metric, **quick(method)).indices
    assert (
        shared(rerank(matrix, top=30, metric="precomputed", **quick(method)).indices, expected)
        >= 0.99
    )
