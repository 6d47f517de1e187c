"""Runs with ground truth, the forms that it takes, and what is refused."""

import csv
import json
import sys
from pathlib import Path

import numpy as np
import pytest

from dask_rerank import Index, Resources, compare, evaluate, rerank, run, tune
from dask_rerank.errors import InputError, MemoryLimitError, SettingsError
from dask_rerank.knn import geometry
from dask_rerank.pipeline import measuring
from tests import oracle
from tests.support import (
    COMMAND,
    assert_same,
    labelled_clusters,
    read_results,
    run_process,
    save_npy,
    save_zarr,
)
from tests.test_memory import MB, MEASURE

ITEMS, LABELS = labelled_clusters(300, spread=1)
DISTANCES = oracle.distances(ITEMS, ITEMS)
CAMERAS = np.arange(300) % 3


@pytest.mark.parametrize("method", ["auto", "mr"])
def test_a_run_ranks_as_deep_as_its_measures_and_stores_only_top(method, tmp_path, monkeypatch):
    monkeypatch.setattr(geometry, "_TASK_ENTRIES", 2**14)
    monkeypatch.setattr(measuring, "_MOST_TASKS", 4)
    truth = {"labels": LABELS, "measures": ["map", "p@5", "second-tier"]}
    record = run(ITEMS, tmp_path / "out", method=method, top=5, **truth)
    assert_same(read_results(tmp_path / "out"), rerank(ITEMS, method=method, top=5))
    whole = evaluate(rerank(ITEMS, method=method, top="all"), **truth)
    assert record["after"] == pytest.approx(whole | evaluate(tmp_path / "out", LABELS, ["p@5"]))
    assert record["before"] == pytest.approx(evaluate(DISTANCES, **truth))
    assert list(record["after"]) == truth["measures"]


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize("measures", [["cmc@5", "p@5"], []])
def test_new_queries_are_ranked_past_their_junk(joint, measures):
    truth = {"labels": LABELS[50:], "query_labels": LABELS[:50], "measures": measures}
    truth |= {"cameras": CAMERAS[50:], "query_cameras": CAMERAS[:50], "protocol": "reid"}
    how = {"queries": ITEMS[:50], "method": "k-reciprocal", "joint": joint}
    record = run(ITEMS[50:], None, top=5, **how, **truth)
    assert record["after"] == pytest.approx(evaluate(rerank(ITEMS[50:], top="all", **how), **truth))
    assert record["before"] == pytest.approx(evaluate(DISTANCES[:50, 50:], **truth))
    assert (record["items"], record["queries"], record["joint"]) == (250, 50, joint)


def test_the_split_solver_serves_a_deep_measure(split_by_rows):
    options = {"labels": LABELS[:100], "measures": ["map"], "method": "mr", "top": 3}
    record = run(ITEMS[:100], None, solver="global", **options)
    assert record["solver"] == "global, split by rows"
    assert record["after"] == pytest.approx(run(ITEMS[:100], None, **options)["after"], abs=1e-3)


def test_lists_follow_ids_through_an_update(tmp_path):
    index = Index.build(ITEMS, tmp_path / "index", method="plain")
    index.update(remove=np.arange(0, 300, 2))
    relevant = [np.flatnonzero(label == LABELS) for label in LABELS]
    options = {"measures": ["map"], "top": 3, "per_query": tmp_path / "each.csv"}
    record = index.write_results(tmp_path / "out", relevant=relevant, **options)
    expected = evaluate(DISTANCES[1::2, 1::2], LABELS[1::2], ["map"])
    assert record["after"] == pytest.approx(expected)
    ids, _, after = np.loadtxt(tmp_path / "each.csv", delimiter=",", skiprows=1).T
    assert ids.tolist() == list(range(1, 300, 2))
    np.testing.assert_allclose(after, expected.per_query["map"])


def test_a_resumed_run_never_reuses_the_scores_of_other_labels(tmp_path):
    def interrupt(stage):
        if stage.name == "publish":
            raise KeyboardInterrupt

    options = {"method": "mr", "measures": ["map"], "top": 5}
    with pytest.raises(KeyboardInterrupt):
        run(ITEMS, tmp_path / "out", labels=LABELS, progress=interrupt, **options)
    record = run(ITEMS, tmp_path / "out", labels=LABELS // 2, **options)
    assert any(stage["reused"] for stage in record["stages"])
    assert record["gain"] == run(ITEMS, None, labels=LABELS // 2, **options)["gain"]


def test_a_whole_ranking_takes_no_storage_and_is_refused_at_once_if_it_cannot_fit():
    options = {"labels": LABELS, "top": 5, "dry_run": True}
    plans = [run(ITEMS, "unused", measures=[name], **options) for name in ("p@5", "map")]
    assert plans[0]["disk_bytes"] == plans[1]["disk_bytes"]
    count = 4_000_000
    items, labels = np.broadcast_to(np.nan, (count, 2)), np.arange(count, dtype=np.int8) & 1
    options = {"labels": labels, "method": "plain", "resources": Resources(memory_limit="900MB")}
    assert run(items, None, measures=["p@5"], dry_run=True, **options)["items"] == count
    with pytest.raises(MemoryLimitError, match="needs --memory-limit"):
        run(items, None, measures=["map"], **options)


def test_whole_rankings_larger_than_the_limit_are_scored_within_it(tmp_path):
    items, labels = labelled_clusters(8200, 2)  # its ids alone would take 538 MB
    files = save_npy(tmp_path / "x.npy", items), "--labels", save_npy(tmp_path / "y.npy", labels)
    line = [*COMMAND, "run", *files, "--method=plain", "--measure=map", "--memory-limit=530MB"]
    peak = int(run_process(sys.executable, "-c", MEASURE, *line).out)
    assert peak * (1 if sys.platform == "darwin" else 1024) <= 530 * MB


def test_compare_and_tune_rank_as_deep_as_their_measures(tmp_path):
    options = {"methods": ["mr"], "protocol": "princeton", "per_query": tmp_path / "each.csv"}
    record = compare(ITEMS, LABELS, top=2, **options)
    alone = run(ITEMS, None, labels=LABELS, protocol="princeton", method="mr", top=2)
    assert record["before"] == record["methods"]["plain"]["measures"] == alone["before"]
    assert record["methods"]["mr"]["gain"]["dcg"] == pytest.approx(alone["gain"]["dcg"])
    with options["per_query"].open() as lines:
        column = [float(row["mr dcg"]) for row in csv.DictReader(lines)]
    assert np.mean(column) == pytest.approx(alone["after"]["dcg"])
    tuned = tune(ITEMS[:60], LABELS[:60], measure="map", top=2)
    halves = tuned["held_out"]["plain"], tuned["tried"][0]["value"]
    assert np.mean(halves) == pytest.approx(evaluate(DISTANCES[:60, :60], LABELS[:60])["map"])


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lists = np.array([[1, 2, -1], [0, -1, -1], [-1, -1, -1], [2, 0, -1]])
    distances = oracle.distances(*[np.array([[0.0], [1], [3], [7]])] * 2)
    arrays = {
        "distances": distances,
        "whole": distances.astype(int),
        "similarities": np.exp(-distances),
        "nan": np.where(distances == 6, np.nan, distances),
        "wide": distances[:3],
        "labels": [0, 0, 1, 1],
        "lists": lists,
        "far": lists + 2 * (lists > 0),
        "mask": lists > 0,
        "ones": (lists > 0).astype(int),
        "none": np.full((4, 1), -1),
        "selves": [[0, 1]] * 4,
    }
    for name, array in arrays.items():
        save_npy(f"{name}.npy", array)
    save_zarr("lists.zarr", lists, chunks=(3, 2))
    (tmp_path / "mine.csv").write_text("query,item\n")


@pytest.mark.parametrize(
    "line",
    [
        "distances.npy --relevant lists.npy",
        "whole.npy --metric precomputed --relevant lists.zarr",
        "similarities.npy --similarity --easy lists.npy --hard none.npy --protocol revisited",
    ],
)
def test_the_command_scores_a_matrix_against_lists_and_writes_each_query(line, files, cli):
    name = "p@1-easy" if "revisited" in line else "p@1"
    done = cli("evaluate", *line.split(), "--measure", name, "--per-query", "each.csv", "--json")
    assert json.loads(done.out) == {name: 1}
    assert Path("each.csv").read_text() == f"scored_query,{name}\n0,1.0\n1,1.0\n2,\n3,1.0\n"
    text = cli("evaluate", *line.split(), "--measure", name, "--per-query", "each.csv").out
    assert "1 of 4 queries have too few relevant items" in text


def test_a_square_matrix_of_new_queries_keeps_its_diagonal(files):
    found = evaluate("distances.npy", relevant="lists.npy", measures=["p@1"], new_queries=True)
    assert found == {"p@1": 0}


def test_the_command_prints_the_gain_over_a_baseline(cli, tmp_path):
    record = run(ITEMS, tmp_path / "out", labels=LABELS, measures=["p@10", "n-s"])
    line = ["evaluate", tmp_path / "out", "--labels", save_npy(tmp_path / "y.npy", LABELS)]
    line += ["--baseline", save_npy(tmp_path / "d.npy", DISTANCES), "--measure", "p@10", "n-s"]
    flat, gain = json.loads(cli(*line, "--json").out), record["gain"]["p@10"]
    expected = [record["after"]["p@10"], record["before"]["p@10"], *gain.values()]
    parts = ("", ":baseline", ":gain", ":gain-low", ":gain-high")
    assert [flat[f"p@10{part}"] for part in parts] == pytest.approx(expected)
    text = cli(*line).out
    assert f"{100 * gain['low']:+.2f} to {100 * gain['high']:+.2f}" in text
    assert f" {record['after']['n-s']:.2f} " in text


def test_one_config_file_serves_run_and_evaluate(files, cli):
    Path("job.toml").write_text('metric = "precomputed"\nsimilarity = true\nlabels = "labels.npy"')
    ran = cli("run", "similarities.npy", "--out", "out", "--config", "job.toml", "--json")
    scored = cli("evaluate", "out", "--baseline", "similarities.npy", "--config=job.toml", "--json")
    record, flat = json.loads(ran.out), json.loads(scored.out)
    assert (flat["map"], flat["map:baseline"]) == (record["after"]["map"], record["before"]["map"])


def test_a_cluster_scores_lists_from_memory_as_threads_do():
    relevant = [np.flatnonzero(label == LABELS)[: 5 + n % 9] for n, label in enumerate(LABELS)]
    options = {"relevant": relevant, "protocol": "oxford"}
    record = run(ITEMS, None, method="mr", top=5, resources=Resources(workers=1), **options)
    assert record["after"] == run(ITEMS, None, method="mr", top=5, **options)["after"]
    matrix = evaluate(DISTANCES, resources=Resources(workers=1), **options)
    assert matrix == pytest.approx(record["before"])


REFUSALS = {
    "similarities.npy --labels labels.npy": "looks like similarities",
    "nan.npy --labels labels.npy": "row 1 of nan.npy holds NaN",
    "wide.npy --labels labels.npy": "3 x 4 matrix of queries x targets it needs --query-labels",
    "whole.npy --labels labels.npy": "give --metric precomputed",
    "selves.npy --labels labels.npy": "row 0 of selves.npy lists its own query",
    "missing.npy --labels labels.npy": "missing.npy does not exist",
    "distances.npy --labels labels.npy --metric l2": "--metric cannot be l2",
    "distances.npy --relevant lists.npy --baseline wide.npy": "4 items for 3 new queries",
    "wide.npy --relevant lists.npy": "4 lists, but there are 3 queries",
    "distances.npy --relevant far.npy": "row 0 of far.npy names id 4",
    "distances.npy --relevant mask.npy": "whole-number ids",
    "distances.npy --relevant ones.npy": "row 0 of ones.npy names id 1 twice",
    "distances.npy --relevant lists.npy --junk lists.zarr": "lists.npy and lists.zarr names id 1",
    "distances.npy --relevant none.npy": "no query has a relevant item in none.npy",
    "distances.npy --easy lists.npy --hard none.npy --protocol revisited": "under map-hard",
    "distances.npy --labels labels.npy --measure nn": "no class of 2 or fewer",
    "distances.npy --labels labels.npy --measure nn@2": "no measure 'nn@2'",
    "distances.npy --labels labels.npy --measure map-hard": "needs --protocol revisited",
    "distances.npy --labels labels.npy --protocol trec": "--protocol must be one of",
    "distances.npy --labels labels.npy --protocol reid": "needs --labels and --cameras",
    "distances.npy --labels labels.npy --cameras labels.npy": "--cameras needs --protocol reid",
    "distances.npy --labels labels.npy --cameras labels.npy --protocol reid": "another camera",
    "distances.npy --labels labels.npy --junk lists.npy": "--junk does not go with --labels",
    "distances.npy --junk lists.npy": "--junk needs --relevant",
    "distances.npy --labels labels.npy --per-query mine.csv": "not written by --per-query",
    "distances.npy --labels labels.npy --per-query nowhere/each.csv": "does not exist",
}


@pytest.mark.parametrize("line", REFUSALS)
def test_bad_input_is_named(line, files, cli):
    code, _, err = cli("evaluate", *line.split())
    assert code in (InputError.exit_code, SettingsError.exit_code)
    assert REFUSALS[line] in err.splitlines()[-1]


@pytest.mark.parametrize("lists", [[[0.5]], [3], [["a"]], [[[0], [1, 2]]], {0: [1]}])
def test_lists_of_anything_but_ids_are_refused(lists):
    with pytest.raises(InputError, match="the relevant lists"):
        evaluate([[0, 1]], relevant=lists)


def test_a_misspelt_option_is_not_ignored():
    with pytest.raises(TypeError, match="protocols"):
        evaluate(DISTANCES, LABELS, protocols="oxford")


def test_before_stays_plain_distance_under_a_normalisation():
    options = {"labels": LABELS, "measures": ["map"], "affinity": "local-scaling"}
    ran = run(ITEMS, None, method="plain", **options)
    compared = compare(ITEMS, methods=["plain"], **options)
    plain = evaluate(DISTANCES, LABELS, ["map"])
    assert ran["before"] == compared["before"] == pytest.approx(plain)
    assert ran["after"] == compared["methods"]["plain"]["measures"] != ran["before"]
