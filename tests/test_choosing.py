"""`compare` and `tune`."""

import json

import numpy as np
import pytest
from sklearn.datasets import load_digits

from dask_rerank import compare, evaluate, rerank, tune
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.settings import METHOD_DEFAULTS
from tests.support import METHODS, gaussian, labelled_clusters, save_npy


def test_compare_searches_once_and_matches_separate_runs():
    items, labels = labelled_clusters(250, spread=1)
    record = compare(items, labels, metric="cosine", graph_k=5, top=30)
    assert set(record["methods"]) == set(METHODS) - {"transduction"}
    assert [s["tasks"] for s in record["stages"] if s["name"] == "find neighbors"] == [1]
    for method, row in record["methods"].items():
        options = {"graph_k": 5} if "graph_k" in METHOD_DEFAULTS[method] else {}
        alone = rerank(items, method=method, metric="cosine", top=30, **options)
        assert row["measures"] == pytest.approx(evaluate(alone, labels), abs=1e-3), method


def test_compare_prints_a_row_for_each_method(cli, tmp_path):
    items, labels = labelled_clusters(100)
    files = save_npy(tmp_path / "x.npy", items), save_npy(tmp_path / "y.npy", labels)
    printed = cli("compare", files[0], "--labels", files[1], "--method", "mr", "--method", "auto")
    assert [line.split()[0] for line in printed.out.splitlines()[-3:]] == ["plain", "mr", "auto"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": ["alpha-qe"]}, "--metric cosine"),
        ({"methods": ["auto"], "window": 3}, "--window has no effect"),
        ({"methods": ["best"]}, "--method must be one of"),
    ],
)
def test_compare_refuses_what_it_cannot_do(options, message):
    with pytest.raises(SettingsError, match=message):
        compare(*labelled_clusters(30), **options)


def test_tune_uses_partial_labels_and_writes_a_config_that_run_follows(cli, tmp_path):
    images, labels = (array[:500] for array in load_digits(return_X_y=True))
    some = np.where(np.arange(500) % 3, labels, -1)
    data, config = save_npy(tmp_path / "x.npy", images), tmp_path / "tuned.toml"
    line = ("tune", data, "--labels", save_npy(tmp_path / "y.npy", some), "--out", config)
    record = json.loads(cli(*line, "--json").out)
    assert record["choosing_queries"] + record["held_out_queries"] == np.sum(some >= 0)
    assert record["held_out"]["chosen"] > record["held_out"]["plain"] + 0.05
    followed = cli("run", data, "--out", tmp_path / "out", "--config", config, "--json")
    assert json.loads(followed.out)["settings"] == record["settings"]


def test_tune_answers_plain_where_no_method_helps():
    items = gaussian(300, 2)
    record = tune(items, np.where(items[:, 0] > 0, "right", "left"), top=20)
    assert record["settings"]["method"] == "plain"


def test_tune_overwrites_only_its_own_file_and_needs_enough_labels(tmp_path):
    items, labels = labelled_clusters(60)
    (tmp_path / "mine.toml").write_text("top = 5\n")
    with pytest.raises(InputError, match="not written by tune"):
        tune(items, labels, tmp_path / "mine.toml")
    assert (tmp_path / "mine.toml").read_text() == "top = 5\n"
    with pytest.raises(InputError, match="only 10 items"):
        tune(items, np.where(np.arange(60) < 10, 1, np.nan))


def test_only_tune_takes_minus_one_as_unknown_but_signs_are_classes():
    items, labels = labelled_clusters(60)
    with pytest.raises(InputError, match="only `tune`"):
        compare(items, np.where(labels < 3, -1, labels), methods="plain")
    signs = np.sign(items[:, 0])
    assert compare(items, signs, methods="plain")["methods"]["plain"]["measures"]["p@1"] > 0.6
