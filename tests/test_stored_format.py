"""Indexes and results in format 1, as checked in, still open whole and rank as they did.

Never regenerate the archive: a new format adds its own, and a migration if it needs one.
"""

import shutil

import numpy as np
import pytest

from dask_rerank import Index, evaluate
from tests.support import ROOT, read_results, shared


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-1")
    shutil.unpack_archive(ROOT / "tests/data/format-1.zip", folder)
    return folder


@pytest.mark.parametrize("name", ["auto", "fused", "mr", "k-reciprocal"])
def test_an_index_opens_and_ranks_as_it_did(stored, name):
    index = Index.open(stored / name)
    assert index.verify()
    expected = read_results(stored / f"{name}-results")[1]
    assert shared(index.search(top=5).indices, expected) >= 0.99


def test_an_index_answers_new_queries_and_takes_an_update(stored):
    index, item = Index.open(stored / "auto"), np.load(stored / "items.npy")[[40]]
    assert 40 in index.search(item, top=3).indices
    assert index.update(remove=[40])["items"] == len(index)
    assert 40 not in index.search(item, top="all").indices


def test_results_can_be_evaluated(stored):
    assert evaluate(stored / "mr-results", stored / "labels.npy", ["p@5"])["p@5"] == 1
