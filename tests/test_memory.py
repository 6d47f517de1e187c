"""Inputs whose pairwise table exceeds the memory limit, measured from outside the process."""

import sys

import numpy as np
import pytest
from scipy.sparse import save_npz

from tests import oracle
from tests.support import (
    ANY_METRIC_METHODS,
    COMMAND,
    METHODS,
    assert_well_formed,
    bags_of_words,
    gaussian,
    labelled_clusters,
    read_results,
    run_process,
    save_npy,
)

# A child starts with its parent's peak, so a small process stands between it and pytest.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=sys.stderr)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
MB = 10**6


def assert_runs_within(limit, *arguments):
    line = [*COMMAND, "run", *arguments, "--memory-limit", limit]
    peak = int(run_process(sys.executable, "-c", MEASURE, *line).out)
    assert peak * (1 if sys.platform == "darwin" else 1024) <= limit


def full_size(methods, *values):
    return [pytest.param(*values, method, marks=pytest.mark.long) for method in methods]


@pytest.mark.parametrize(
    ("count", "width", "limit", "method"),
    [(24_000, 4, 512 * MB, "auto"), *full_size(METHODS, 94_000, 64, 2000 * MB)],
)
def test_features_are_ranked_and_evaluated_within_the_limit(count, width, limit, method, tmp_path):
    items, labels = labelled_clusters(count, width, classes=count // 200, spread=5)
    data, labels = save_npy(tmp_path / "x.npy", items), save_npy(tmp_path / "y.npy", labels)
    out = tmp_path / "out"
    flags = ("--method", method, *(("--window", 40) if method == "transduction" else ()))
    assert_runs_within(limit, data, "--out", out, "--labels", labels, "--top", 20, *flags)
    assert_well_formed(read_results(out), count, 20)


@pytest.mark.parametrize(
    ("count", "limit", "method"),
    [(11_500, 512 * MB, "plain"), *full_size(ANY_METRIC_METHODS, 20_000, 512 * MB)],
)
def test_a_matrix_larger_than_the_limit_is_read_by_rows(count, limit, method, tmp_path):
    points, path, out = gaussian(count, 1), tmp_path / "matrix.npy", tmp_path / "out"
    matrix = np.lib.format.open_memmap(path, "w+", np.float32, (count, count))
    for row, point in zip(matrix, points, strict=True):
        row[:] = np.abs(points[:, 0] - point)
    del matrix, row
    assert path.stat().st_size > limit
    assert_runs_within(limit, path, "--out", out, "--metric", "precomputed", "--method", method)
    path.unlink()
    scores, indices = read_results(out)
    assert_well_formed((scores, indices), count, 100)
    nearest = oracle.nearest(oracle.distances(points, points[:100]), 300)
    assert (
        np.mean([first in near for first, near in zip(indices[:100, 0], nearest, strict=True)])
        > 0.99
    )


@pytest.mark.long
def test_bags_of_words_stay_sparse(tmp_path):
    save_npz(tmp_path / "bags.npz", bags_of_words(100_000, 30_000, 100))
    out = tmp_path / "out"
    assert_runs_within(2000 * MB, tmp_path / "bags.npz", "--out", out, "--metric", "cosine")
    assert_well_formed(read_results(out), 100_000, 100)
