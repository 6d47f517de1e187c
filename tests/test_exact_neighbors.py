import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dask_rerank import neighbors, rerank
from tests import oracle
from tests.support import FEATURE_METRICS, assert_well_formed, clustered, gaussian, suited_to

DTYPES = ("f2", "f4", "f8", "u1", "i1", "i2", "u4", "i8", "?")


def assert_brute_force(found, plain, k):
    """Items may differ from brute force only where their distances tie."""
    distances, indices = found
    expected = np.take_along_axis(plain, oracle.nearest(plain, k), axis=1)
    close = {"rtol": 2e-5, "atol": 1e-6 * max(1, expected.max(initial=0))}
    np.testing.assert_allclose(np.take_along_axis(plain, indices, axis=1), expected, **close)
    np.testing.assert_allclose(distances, expected, **close)


@st.composite
def features(draw, signed):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    shape = draw(st.integers(2, 40) | st.integers(250, 530)), draw(st.integers(1, 70))
    dtype = np.dtype(draw(st.sampled_from(DTYPES)))
    high = 2 if dtype.kind == "b" else draw(st.sampled_from([3, 120]))
    low = -high if signed and dtype.kind in "if" else 0
    return rng.uniform(low, high, shape).astype(int if dtype.kind == "b" else dtype).astype(dtype)


@pytest.mark.parametrize("metric", FEATURE_METRICS)
@given(
    st.data(), st.integers(1, 70), st.none() | st.tuples(st.integers(40, 300), st.integers(9, 70))
)
def test_neighbors_equal_brute_force(metric, data, k, chunks):
    items = data.draw(features(signed=metric != "kld"))
    found = neighbors(da.from_array(items, chunks) if chunks else items, k, metric=metric)
    assert_well_formed((-found.distances, found.indices), len(items), k)
    assert_brute_force(found, oracle.distances(items, metric=metric), k)


@pytest.mark.parametrize("metric", FEATURE_METRICS)
def test_new_queries_equal_brute_force(metric):
    queries, items = np.split(suited_to(metric, clustered(640, 13)), [40])
    scores, indices = rerank(items, queries, top=130, method="plain", metric=metric)
    assert_brute_force((-scores, indices), oracle.distances(items, queries, metric), 130)


@given(st.integers(2, 300), st.integers(1, 40), st.sampled_from(["f4", "f8", "u2"]), st.booleans())
def test_an_asymmetric_matrix_is_read_by_rows(count, k, dtype, similarity):
    matrix = np.random.default_rng(count).integers(1, 200, (count, count))
    np.fill_diagonal(matrix, 0)
    given_matrix = (200 - matrix if similarity else matrix).astype(dtype)
    found = neighbors(given_matrix, k, metric="precomputed", similarity=similarity)
    plain = oracle.distances(matrix, metric="precomputed")
    np.testing.assert_array_equal(found.indices, oracle.nearest(plain, k))
    assert_brute_force(found, plain, k)


@pytest.mark.parametrize("similarity", [False, True])
def test_new_queries_are_rows_of_distances_to_the_items(similarity):
    points, sign = gaussian(330), -1 if similarity else 1
    rows, matrix = np.split(oracle.distances(points[30:], points), [30])
    options = {"metric": "precomputed", "similarity": similarity, "method": "plain"}
    found = rerank(sign * matrix, sign * rows, top=20, **options)
    np.testing.assert_array_equal(found.indices, oracle.nearest(rows, 20))


@pytest.mark.parametrize("metric", ["l2", "l1"])
def test_ties_go_to_the_lower_id(metric, deep_partitions):
    grid = np.random.default_rng(0).integers(0, 4, (900, 3))
    expected = oracle.nearest(oracle.distances(grid, metric=metric), 40)
    np.testing.assert_array_equal(neighbors(grid, 40, metric=metric).indices, expected)


@pytest.mark.parametrize("metric", FEATURE_METRICS)
def test_partitions_of_many_levels_lose_nothing(metric, deep_partitions):
    items = suited_to(metric, clustered(1300))
    found = neighbors(items, 15, metric=metric, exact=True)
    assert_brute_force(found, oracle.distances(items, metric=metric), 15)


def test_a_matrix_read_in_many_pieces_loses_nothing(deep_partitions):
    items = clustered(301)
    found = neighbors(oracle.distances(items, items), 15, metric="precomputed")
    assert_brute_force(found, oracle.distances(items), 15)


def test_bytes_are_subtracted_without_wrapping():
    items = np.random.default_rng(0).choice(np.array([0, 1, 254, 255], np.uint8), (60, 2000))
    plain = oracle.distances(items, metric="l1")
    np.testing.assert_array_equal(
        neighbors(items, 59, metric="l1").distances, np.sort(plain)[:, :59]
    )


def test_opposite_vectors_are_farthest_and_a_zero_vector_is_between():
    found = neighbors([[1, 2], [-1, -2], [0, 0], [2, 4.1]], 3, metric="cosine")
    assert found.indices[0].tolist() == [3, 2, 1]
    np.testing.assert_allclose(found.distances[0], [0, 1, 2], atol=1e-4)
    np.testing.assert_allclose(found.distances[2], 1, atol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "offset"), [("f8", 1e12), ("f8", -1e12), ("i8", 2**40), ("i8", 2**60), ("u8", 2**63)]
)
def test_wide_values_far_from_zero_keep_their_digits(dtype, offset):
    small = np.random.default_rng(0).integers(0, 100, (80, 5))
    found = neighbors(small.astype(dtype) + np.array(offset, dtype), 10)
    assert_brute_force(found, oracle.distances(small), 10)


@pytest.mark.parametrize("metric", FEATURE_METRICS)
@pytest.mark.parametrize("factor", [1e-300, 1e-30, 1e30, 1e300])
def test_extreme_units_change_no_neighbor(metric, factor):
    items = suited_to(metric, gaussian(60)).astype(float)
    expected = oracle.nearest(oracle.distances(items, metric=metric), 5)
    np.testing.assert_array_equal(neighbors(items * factor, 5, metric=metric).indices, expected)


@pytest.mark.parametrize("constant", [1e9, 1e25])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_huge_constant_column_does_not_drown_the_others(dtype, constant):
    items = gaussian(60)
    padded = np.column_stack([items, np.full(60, constant)]).astype(dtype)
    assert_brute_force(neighbors(padded, 5), oracle.distances(items), 5)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_huge_entries_for_unrelated_pairs_leave_the_others_intact(dtype):
    items = gaussian(60)
    matrix = oracle.distances(items, items)
    matrix[matrix > np.sort(matrix)[:, 10:11]] = np.finfo(dtype).max
    found = neighbors(matrix.astype(dtype), 10, metric="precomputed")
    assert_brute_force(found, oracle.distances(items), 10)
