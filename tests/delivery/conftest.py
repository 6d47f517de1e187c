import shutil
from typing import NamedTuple

import numpy as np
import pytest

from dask_rerank import run
from tests.delivery.stored import AWKWARD_IDS, give_ids
from tests.support import labelled_clusters, read_results, save_npy


class Ranked(NamedTuple):
    path: object
    features: np.ndarray
    labels: np.ndarray
    scores: np.ndarray
    indices: np.ndarray
    distances: np.ndarray


@pytest.fixture(scope="package")
def ranked(tmp_path_factory):
    """300 items with their first 20 results. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("ranked")
    features, labels = labelled_clusters(300, spread=1)
    path = folder / "results.zarr"
    run(save_npy(folder / "features.npy", features), path, top=20, method="mr")
    return Ranked(path, features, labels, *read_results(path), read_results(path, "distances")[0])


@pytest.fixture
def copied(ranked, tmp_path):
    return shutil.copytree(ranked.path, tmp_path / "copy.zarr")


@pytest.fixture
def awkward(copied):
    """The same results, under ids that each trouble some format."""
    ids = np.array([*AWKWARD_IDS, *(f"item-{n}" for n in range(len(AWKWARD_IDS), 300))])
    return give_ids(copied, ids), ids
