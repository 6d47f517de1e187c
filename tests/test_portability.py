"""The package away from this checkout and from this processor."""

import os
import shutil
import sys

import numpy as np
import pytest

from dask_rerank import rerank
from dask_rerank.kernels.compiler import CPU_FEATURES
from tests.support import ROOT, clustered, run_process, save_npy, shared

JOBS = [
    {"method": "auto", "exact": False},
    {"method": "trusted", "metric": "l1", "solver": "global"},
    {"method": "plain", "metric": "l0.5"},
    {"method": "plain", "metric": "kld"},
    {"method": "plain", "metric": "cosine"},
]
SCRIPT = f"""
import numpy, dask_rerank
numpy.save("found", [dask_rerank.rerank("items.npy", top=20, **job).indices for job in {JOBS}])
"""


def test_kernels_agree_on_a_processor_without_wide_vectors(tmp_path):
    items = save_npy(tmp_path / "items.npy", np.exp(clustered(300, 37) / 2))
    generic = os.environ | {"NUMBA_CPU_NAME": "generic"}
    run_process(sys.executable, "-c", SCRIPT, cwd=tmp_path, env=generic)
    for job, found in zip(JOBS, np.load(tmp_path / "found.npy"), strict=True):
        assert shared(found, rerank(items, top=20, **job).indices) >= 0.995, job


@pytest.mark.long
@pytest.mark.parametrize(("name", "features"), [("generic", ""), ("haswell", "+avx2,+fma,+bmi")])
def test_the_kernels_tests_pass_on_other_processors(name, features):
    if features and "+avx2" not in CPU_FEATURES:
        pytest.skip("this processor lacks AVX2")
    files = ("sieve", "exact_neighbors", "closed_form", "auto")
    other = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    tests = (f"tests/test_{file}.py" for file in files)
    run_process(sys.executable, "-m", "pytest", *tests, cwd=ROOT, env=other)


def wheel(folder):
    run_process(sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT)
    return next((folder / "dist").glob("*.whl"))


def git_url(_):
    return f"git+{ROOT.as_uri()}"


@pytest.mark.long
@pytest.mark.parametrize("source", [wheel, git_url])
def test_an_installed_copy_runs_the_demo(source, tmp_path):
    programs = tmp_path / "venv/bin"
    run_process(sys.executable, "-m", "venv", programs.parent)
    # Wheels alone, to show that no compiler is needed.
    run_process(programs / "pip", "install", "--only-binary", ":all:", source(tmp_path))
    assert "gain" in run_process(programs / "dask-rerank", "demo", cwd=tmp_path).out
    shutil.rmtree(programs.parent)
