"""Bad input gets one line that names the cause, and changes nothing on disk."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import zarr

from dask_rerank import Index, neighbors, rerank, run
from dask_rerank.errors import InputError, SettingsError
from tests import oracle
from tests.support import COMMAND, METHODS, labelled_clusters, save_npy, save_zarr, snapshot

ITEMS, LABELS = labelled_clusters(60)
DISTANCES = oracle.distances(ITEMS, ITEMS)
PROGRESS_LINE = re.compile(r"[\d:]{8} .* tasks")


def spoiled(array, row, value):
    array = array.astype(float)
    array[row, ...] = value
    return array


ARRAYS = {
    "items": ITEMS,
    "labels": LABELS,
    "few-labels": LABELS[:55],
    "nan-labels": spoiled(LABELS, 9, np.nan),
    "lonely-labels": np.arange(60),
    "nan": spoiled(ITEMS, 17, np.nan),
    "inf": spoiled(ITEMS, 59, -np.inf),
    "huge": spoiled(ITEMS, 23, 1e200),
    "negative": spoiled(np.abs(ITEMS), 31, -1),
    "narrow": ITEMS[:, :5],
    "flat": ITEMS[0],
    "scalar": np.float32(1),
    "cube": ITEMS.reshape(60, 2, 4),
    "empty": ITEMS[:0],
    "complex": ITEMS * 1j,
    "text": ITEMS.astype(str),
    "objects": ITEMS.astype(object),
    "similarities": np.exp(-DISTANCES),
    "negated": -DISTANCES,
}


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name, array in ARRAYS.items():
        save_npy(folder / f"{name}.npy", array)
    save_zarr(folder / "items.zarr", ITEMS)
    np.savez(folder / "archive.npz", ITEMS, ITEMS)
    (folder / "cut.npy").write_bytes((folder / "items.npy").read_bytes()[:500])
    (folder / "blank.npy").touch()
    (folder / "photos").mkdir()
    (folder / "photos/cat.jpg").write_text("precious")
    (folder / "garbled.zarr").mkdir()
    (folder / "garbled.zarr/zarr.json").write_text("[1, 2]")
    (folder / "typo.toml").write_text("metrik = 'l1'")
    (folder / "broken.toml").write_text("metric = ")
    run(ITEMS, folder / "out", method="plain", top=10)
    Index.build(ITEMS, folder / "index", method="plain")
    return folder


@pytest.fixture
def folder(prepared, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(prepared, tmp_path / "copy"))
    return Path.cwd()


REFUSALS = {
    "run nan.npy --out out": "row 17 of nan.npy .*NaN",
    "run inf.npy --out fresh": "row 59 of inf.npy .*infinity",
    "build nan.npy --index index": "row 17",
    "build nan.npy --index fresh": "row 17",
    "neighbors nan.npy --out fresh --k 3": "row 17",
    "search index --queries nan.npy --out out": "row 17",
    "run huge.npy --out out": "row 23 .*too large",
    "search index --queries huge.npy --out out": "row 23 .*too large",
    "run negative.npy --out out --metric kld": "row 31 .*negative.*kld",
    "run similarities.npy --out out --metric precomputed": "diagonal.*--similarity",
    "run negated.npy --out out --metric precomputed": "--similarity",
    "run items.npy --out out --metric precomputed": "60 x 8.*square",
    "run items.npy --out out --queries narrow.npy": "5 columns.* 8 dimensions",
    "search index --queries narrow.npy --out out": "5 columns.* 8 dimensions",
    "search index --out out --metric cosine": "l2.*cosine",
    "run items.npy --out out --labels few-labels.npy": "55 labels.* 60 items",
    "evaluate out --labels few-labels.npy": "55 labels.* 60 items",
    "evaluate out --labels nan-labels.npy": "row 9 ",
    "evaluate out --labels items.npy": r"\(60, 8\)",
    "evaluate out --labels scalar.npy": r"shape \(\)",
    "evaluate out --labels empty.npy": r"empty.npy",
    "run items.npy --out out --labels lonely-labels.npy": "no query shares its label",
    "run items.npy --out out --queries items.npy --labels labels.npy": "--query-labels",
    "evaluate out": "labels",
    "evaluate out --labels labels.npy --measure map": "--top 59",
    "evaluate out --labels labels.npy --measure accuracy": "accuracy",
    "evaluate index --labels labels.npy": "index holds no results",
    "evaluate items.npy --labels labels.npy": "items.npy holds no results",
    "run missing.zarr --out out": "missing.zarr does not exist",
    "run '' --out out": "empty",
    "run flat.npy --out out": r"\(8,\)",
    "run scalar.npy --out out": r"shape \(\)",
    "run cube.npy --out out": r"\(60, 2, 4\)",
    "run empty.npy --out out": "is empty",
    "run complex.npy --out out": "complex64",
    "run text.npy --out out": "real numbers",
    "run objects.npy --out out": "objects.npy",
    "run cut.npy --out out": "cut.npy",
    "run blank.npy --out out": "blank.npy",
    "run archive.npz --out out": "archive.npz",
    "run photos --out out": "photos is not a Zarr",
    "run garbled.zarr --out out": "garbled.zarr is not a Zarr",
    "run items.npy:key --out out": "takes no :key",
    "run items.npy --out photos": "photos",
    "run items.npy --out photos/cat.jpg": "cat.jpg",
    "run items.npy --out photos/cat.jpg/below": "cat.jpg",
    "run items.npy --out .": "input",
    "run items.npy --out ''": "empty",
    "run items.npy --out 'two\nlines'": "two.*lines",
    "run items.npy --out items.npy": "input",
    "run items.zarr --out items.zarr": "input",
    "run items.zarr --out items.zarr/inside": "input",
    "run items.npy --out items.zarr": "items.zarr",
    "run out:scores --out out": "input",
    "run items.npy --out index": "index",
    "search index --out index": "index",
    "build items.npy --index photos": "photos",
    "build items.npy --index out": "out",
    "search photos --out out": "photos",
    "search missing --out out": "missing",
    "inspect items.npy": "items.npy",
    "rollback index": "no version before",
    "run items.npy --out out --top 0": "--top.* 0",
    "run items.npy --out out --top many": "--top.*many",
    "run items.npy --out out --method best": "--method.*best",
    "run items.npy --out out --method mr --alpha 1": "--alpha",
    "run items.npy --out out --method mr --sigma nan": "--sigma",
    "run items.npy --out out --method mr --alpha 0.5 --mu 1": "--alpha or --mu",
    "run items.npy --out out --method plain --window 3": "--window",
    "run items.npy --out out --affinity voting": "--affinity .*auto.*plain or mr",
    "run items.npy --out out --method plain --graph knn": "--graph .*plain.*geodesic",
    "run items.npy --out out --method mr --affinity best": "--affinity.*best",
    "run items.npy --out out --method mr --affinity voting --sigma 1": "--sigma .*--affinity",
    "run items.npy --out out --method mr --scale-k 3": "--scale-k .*--affinity local-scaling",
    "run items.npy --out out --method mr --asymmetry 2": "--asymmetry .*--graph modified-mutual",
    "run items.npy --out out --method mr --epsilon 2": "--epsilon .*--graph epsilon",
    "run items.npy --out out --method mr --graph epsilon": "needs --epsilon",
    "run items.npy --out out --method geodesic --asymmetry 0.5": "at least 1, not 0.5",
    "run items.npy --out out --method geodesic --asymmetry 200": "at most 1,000, not 200 x 6",
    "run items.npy --out out --method geodesic --graph epsilon --epsilon 1 --graph-k 3": "graph-k",
    "run items.npy --out out --similarity": "--metric precomputed",
    "run items.npy --out out --workers 0": "--workers",
    "run items.npy --out out --memory-limit lots": "--memory-limit.*lots",
    "run items.npy --out out --memory-limit 1MB": "--memory-limit",
    "run items.npy --out out --config typo.toml": "metrik",
    "run items.npy --out out --config broken.toml": "broken.toml",
    "run items.npy --out out --config missing.toml": "missing.toml",
    "run items.npy --out out --frobnicate": "--frobnicate",
    "run items.npy": "--out",
    "neighbors items.npy --out fresh --k 0": "--k",
    "rn": "rn",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_the_cause_is_named_and_nothing_changes(line, cli, folder):
    before = snapshot(folder)
    code, out, err = cli(*shlex.split(line))
    assert code != 0
    assert not out
    [message] = [text for text in err.splitlines() if not PROGRESS_LINE.match(text)]
    assert re.match(f"error: .*{REFUSALS[line]}", message), message
    assert snapshot(folder) == before


def test_a_real_process_fails_with_one_line_and_one_json_object(folder):
    line = [*COMMAND, "run", "nan.npy", "--out", "out", "--json"]
    done = subprocess.run(line, capture_output=True, text=True)
    message = "row 17 of nan.npy holds NaN or infinity"
    assert done.returncode == InputError.exit_code
    assert done.stderr == f"error: {message}\n"
    assert json.loads(done.stdout) == {"status": "failed", "error": message, "exit_code": 3}


@pytest.mark.parametrize("method", METHODS)
def test_a_bad_row_is_counted_across_pieces(method, deep_partitions):
    with pytest.raises(InputError, match="row 777 "):
        rerank(spoiled(np.ones((1000, 8)), 777, np.nan), method=method)


def test_python_callers_get_the_same_errors(folder):
    with pytest.raises(InputError, match="rectangular"):
        rerank([[1, 2], [3]])
    with pytest.raises(InputError, match=r"one array of the group.*indices \(60, 10\)"):
        rerank(zarr.open_group("out", mode="r"))
    with pytest.raises(InputError, match=r"shape \(8,\)"):
        Index.open("index").search(ITEMS[0])
    with pytest.raises(InputError, match="row 17 "):
        Index.open("index").search(ARRAYS["nan"])
    with pytest.raises(SettingsError, match=r"--k .*2\.5"):
        neighbors(ITEMS, 2.5)
