"""Seeded data, and the checks that several test files make."""

import subprocess
import sys
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import zarr
from scipy.sparse import csr_array

from dask_rerank.settings import METHOD_DEFAULTS, MethodName

METHODS = get_args(MethodName)
ANY_METRIC_METHODS = tuple(name for name in METHODS if name != "alpha-qe")  # it is cosine only
GRAPH_METHODS = tuple(name for name in METHODS if "graph_k" in METHOD_DEFAULTS[name])
FEATURE_METRICS = ("l2", "cosine", "l1", "l0.5", "kld")
ROOT = Path(__file__).parents[1]
COMMAND = (sys.executable, "-m", "dask_rerank")


def quick(method):
    """Settings for a test with many queries: transduction's cost is the cube of its window."""
    return {"method": method} | ({"window": 40} if method == "transduction" else {})


def gaussian(count, width=8, seed=0):
    return np.random.default_rng(seed).normal(size=(count, width)).astype(np.float32)


def labelled_clusters(count, width=8, seed=0, classes=8, spread=1.5):
    """Features and labels. The default spread lets some of the clusters touch."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(count) % classes
    centres = spread * rng.normal(size=(classes, width))
    return (centres[labels] + rng.normal(size=(count, width))).astype(np.float32), labels


def clustered(count, width=8, seed=0):
    return labelled_clusters(count, width, seed)[0]


def chain(count, width=8, seed=0):
    """Points along one noisy curve, where scores fall by orders of magnitude down a list."""
    rng = np.random.default_rng(seed)
    along = rng.permutation(count)[:, None] / count
    curve = np.sin(along * np.linspace(3, 12, width) + np.arange(width))
    return (curve + rng.normal(size=(count, width)) * 4 / count).astype(np.float32)


def bags_of_words(count, words, length, seed=0):
    """Weighted counts. Half of a text's words are common ones, and half belong to its topic."""
    rng = np.random.default_rng(seed)
    ranks = (words ** rng.random((count, length))).astype(int) - 1  # Zipf's law
    topics = rng.integers(1 + count // 50, size=(count, 1)) * 37 * (np.arange(length) % 2)
    entries = (
        rng.uniform(0.5, 2, count * length),
        (np.repeat(np.arange(count), length), ((ranks + topics) % words).ravel()),
    )
    return csr_array(entries, (count, words), np.float32)


def suited_to(metric, features):
    return np.exp(features / 2) if metric == "kld" else features


def save_zarr(path, array, **layout):
    zarr.create_array(path, data=array, overwrite=True, **layout)
    return path


def save_npy(path, array):
    np.save(path, array)
    return path


def read_results(path, values="scores"):
    group = zarr.open_group(path, mode="r")
    return group[values][:], group["indices"][:]


def snapshot(folder):
    """Everything under a folder, with the bytes of each file."""
    return {p.relative_to(folder): p.is_file() and p.read_bytes() for p in folder.rglob("*")}


def shared(found, expected):
    """The mean share of each expected row that the found row holds."""
    assert found.shape == expected.shape
    return np.mean([np.isin(b, a).mean() for a, b in zip(found, expected, strict=True)])


def assert_same(found, expected):
    np.testing.assert_array_equal(found[1], expected[1])
    np.testing.assert_array_equal(found[0], expected[0])


def assert_well_formed(results, items, top, *, queries=None):
    """The conventions that every ranking keeps. ``queries`` counts new queries."""
    scores, indices = results
    shape = (items, min(top, items - 1)) if queries is None else (queries, min(top, items))
    assert scores.shape == indices.shape == shape
    assert ((indices >= 0) & (indices < items)).all()
    assert (np.diff(np.sort(indices, axis=1), axis=1) > 0).all(), "an id is repeated"
    assert np.isfinite(scores).all()
    assert (scores[:, 1:] <= scores[:, :-1]).all(), "a score rises"
    if queries is None:
        assert (indices != np.arange(items)[:, None]).all(), "an item is its own result"


class Outcome(NamedTuple):
    code: int
    out: str
    err: str


def run_process(*arguments, **options):
    """Run a program that must succeed."""
    done = subprocess.run([*map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return Outcome(done.returncode, done.stdout, done.stderr)
