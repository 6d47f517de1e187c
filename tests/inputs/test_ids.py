"""Ids are kept from the input to the results, and ground truth is joined by them."""

import json
import pickle

import numpy as np
import pytest
import pytrec_eval
import scipy.io
import zarr
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from dask_rerank import Fused, Index, Reranker, convert, evaluate, neighbors, rerank, run
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats.columns import open_column
from dask_rerank.formats.ids import rows_of
from dask_rerank.formats.opening import open_source
from dask_rerank.pipeline.roster import Roster
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.names import ITEM_NAMES, QUERY_NAMES, Names
from dask_rerank.storage.results import Output
from tests import oracle
from tests.inputs.files import IDS, LABELS, ROWS, frame, write_text
from tests.support import read_results, save_npy, snapshot

NAMES = np.array(IDS)
DISTANCES = oracle.distances(ROWS, ROWS)
NEAREST = oracle.nearest(oracle.distances(ROWS), 5)
PRECISION = np.mean(LABELS[NEAREST] == LABELS[:, None])
SHUFFLE = np.random.default_rng(1).permutation(70)
PLAIN = {"method": "plain", "top": 5}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame(id=IDS, grade=LABELS).to_csv("items.csv", index=False)
    frame(ROWS[:, :0], id=IDS, label=LABELS).iloc[SHUFFLE].to_parquet("labels.parquet")


def stored_names(out, table):
    return Names.of(Output(Folder.at(out), "results").open(), table)


def test_a_table_runs_as_it_is(cli, tmp_path):
    line = "run items.csv --out out --labels items.csv:grade --method plain --top 5 --measure p@5"
    before = snapshot(tmp_path)
    assert cli(*line.split(), "--dry-run", "--work-dir", "work").code == 0
    assert snapshot(tmp_path) == before
    record = json.loads(cli(*line.split(), "--json", "--per-query", "each.csv").out)
    assert record["after"]["p@5"] == pytest.approx(PRECISION)
    assert_array_equal(open_source(record["inputs"]["data"][0], "data").read(), ROWS)
    assert_array_equal(stored_names("out", ITEM_NAMES).take(read_results("out")[1]), NAMES[NEAREST])
    assert open_column("each.csv:scored_query", "ids").read().tolist() == IDS
    assert evaluate("out", "labels.parquet", ["p@5"])["p@5"] == pytest.approx(PRECISION)


@pytest.mark.parametrize("joint", [False, True])
def test_new_queries_keep_their_ids_and_find_their_labels(joint):
    options = {"ids": IDS[9:], "query_ids": IDS[:9], "joint": joint, **PLAIN}
    truth = {"labels": "labels.parquet", "query_labels": "labels.parquet", "measures": ["p@5"]}
    record = run(ROWS[9:], "out", queries=ROWS[:9], **options, **truth)
    nearest = 9 + np.argsort(DISTANCES[:9, 9:], kind="stable")[:, :5]
    assert record["after"]["p@5"] == pytest.approx(np.mean(LABELS[nearest] == LABELS[:9, None]))
    assert stored_names("out", QUERY_NAMES).take(np.arange(9)).tolist() == IDS[:9]
    found = rerank(ROWS[9:], ROWS[:9], **options)
    assert_array_equal(found.ids, NAMES[nearest])
    assert found.query_ids.tolist() == IDS[:9]
    assert evaluate(found, **truth) == pytest.approx(record["after"])


def test_ids_may_be_any_whole_numbers():
    ids = 2**63 - 1 - 2**57 * np.arange(70)
    assert_array_equal(neighbors(ROWS, 5, ids=ids).ids, ids[NEAREST])
    assert_array_equal(neighbors(ROWS, 5).ids, NEAREST)


def test_changed_ids_are_a_changed_index():
    statuses = [
        Index.build(ROWS, "index", ids=ids, method="plain").record["status"]
        for ids in (IDS, NAMES.astype(object), IDS[::-1])
    ]
    assert statuses == ["published", "unchanged", "published"]
    assert Index.open("index").search(ROWS[:1], top=1).ids.tolist() == [[IDS[-1]]]


def test_updates_go_by_id(tmp_path):
    index = Index.build(ROWS[:50], "index", ids=IDS[:50], method="plain")
    index.update(ROWS[:2] + 99, ["a much longer id than any other", IDS[7]], remove=IDS[:2])
    frame(ROWS[[*range(50, 70), 7, 1]], id=[*IDS[50:], IDS[7], IDS[1]]).to_csv("added.csv")
    change = {"add": "added.csv", "remove": ["a much longer id than any other"]}
    assert [index.update(**change)["status"] for _ in range(2)] == ["published", "unchanged"]
    nearest = 1 + oracle.nearest(oracle.distances(ROWS[1:]), 5)
    found = index.search(top=5)
    assert found.query_ids.tolist() == index.item_ids().tolist() == IDS[1:]
    assert_array_equal(found.ids, NAMES[nearest])
    record = index.write_results("out", top=5, labels="labels.parquet", measures=["p@5"])
    assert record["after"]["p@5"] == pytest.approx(np.mean(LABELS[nearest] == LABELS[1:, None]))
    assert_array_equal(stored_names("out", ITEM_NAMES).take(found.indices), NAMES[nearest])

    before = snapshot(tmp_path)
    with pytest.raises(InputError, match=f"cannot remove id '{IDS[0]}'"):
        index.update(remove=IDS[:1])
    with pytest.raises(SettingsError, match="give --ids"):
        index.update(ROWS[:1])
    assert snapshot(tmp_path) == before


def test_a_files_ids_are_never_taken_for_row_numbers():
    index = Index.build(ROWS, "index", method="plain")
    frame(ROWS[:2], id=[3, 4]).to_csv("added.csv")
    with pytest.raises(SettingsError, match="built without"):
        index.update("added.csv")
    assert index.update("added.csv:-id")["added"] == 2


def test_columns_in_another_order_are_refused():
    frame().iloc[:, ::-1].to_csv("queries.csv", index=False)
    index = Index.build("items.csv:f*", "index", method="plain")
    for search in (index.search, lambda queries: rerank("items.csv:f*", queries)):
        with pytest.raises(InputError, match="'f5' in the place of 'f0'"):
            search("queries.csv")
    assert index.search("queries.csv:f0,f1,f2,f3,f4,f5", top=1).ids[:, 0].tolist() == IDS


REFUSALS = {
    f"id '{IDS[3]}' is repeated .*rows 3 and 69": {"ids": [*IDS[:69], IDS[3]]},
    "69 ids for data of shape": {"ids": IDS[:69]},
    "row 69 .*has no id": {"ids": [*IDS[:69], ""]},
    "row 69 .* is None": {"ids": [*IDS[:69], None]},
    "limit is 1,024": {"ids": [*IDS[:69], "x" * 2000]},
    "lacks 1 of 70 ids, such as 'new'": {"ids": [*IDS[:69], "new"], "labels": "labels.parquet"},
    "different ids": {"data": Fused(frame(id=IDS), frame(id=IDS[::-1]))},
    r"6 x 70, .*70 values.*/flat\.npy:\.T": {"data": "flat.npy", "labels": LABELS},
    "give the 70 x 70 matrix of targets": {"data": "flat.npy", "metric": "precomputed"},
}


@pytest.mark.parametrize("message", REFUSALS)
def test_the_cause_is_named(message):
    save_npy("flat.npy", ROWS.T)
    with pytest.raises(InputError, match=message):
        run(**{"data": ROWS, "out": "out"} | REFUSALS[message])


def test_any_column_is_joined_and_may_lack_rows():
    write_text(Folder.at("stock.csv").on_disk, f"market,id,count\nEU,{IDS[2]},4\nUS,{IDS[0]},9\n")
    roster = Roster.of([open_source("items.csv", "data")])
    for key, values in (("market", ["US", "", "EU"]), ("count", [9, -1, 4])):
        column = roster.join(open_column(f"stock.csv:{key}", "groups"), may_lack=True)
        assert column.read(slice(0, 3)).tolist() == values


def test_many_ids_are_matched():
    numbers = np.random.default_rng(0).permutation(200_000)
    assert_array_equal(rows_of(numbers, np.arange(200_000).astype("S")), numbers)
    assert rows_of(np.array([b"1", b"12345678"]), np.array([1234567, 1])).tolist() == [1, -1]


def write_cla(path, labels):
    classes = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    lines = [f"c{n} 0 {len(ids)} {' '.join(map(str, ids))}" for n, ids in enumerate(classes)]
    write_text(path, "\n".join([f"PSB 1\n{len(classes)} {len(labels)}", *lines]))
    return np.concatenate(classes)


def test_a_princeton_matrix_is_in_the_order_of_its_classes(tmp_path):
    order = write_cla(tmp_path / "test.cla", LABELS)
    DISTANCES[np.ix_(order, order)].astype("<f4").tofile("shape.matrix")
    record = run("shape.matrix", None, labels="test.cla", measures=["p@5"], **PLAIN)
    assert record["after"]["p@5"] == pytest.approx(PRECISION)
    assert evaluate("shape.matrix", "test.cla", ["p@5"])["p@5"] == pytest.approx(PRECISION)


def test_a_text_matrix_must_be_told_its_order(tmp_path):
    write_cla(tmp_path / "queries.cla", LABELS[:30])
    write_cla(tmp_path / "targets.cla", LABELS[30:])
    np.savetxt("run.txt", DISTANCES[:30, 30:])
    options = {"labels": "targets.cla", "query_labels": "queries.cla", "protocol": "princeton"}
    with pytest.raises(SettingsError, match="--label-order id or --label-order file"):
        evaluate("run.txt", **options)
    expected = np.mean(LABELS[30:][DISTANCES[:30, 30:].argmin(axis=1)] == LABELS[:30])
    assert evaluate("run.txt", label_order="id", **options)["nn"] == pytest.approx(expected)


def test_qrels_score_as_in_trec_eval(tmp_path):
    grades = np.random.default_rng(0).integers(0, 3, (4, 70)).tolist()
    qrels = {f"q{n}": dict(zip(IDS, row, strict=True)) for n, row in enumerate(grades)}
    lines = [f"{query} 0 {item} {g}\n" for query in qrels for item, g in qrels[query].items()]
    write_text(tmp_path / "truth.txt", "".join(lines))
    found = rerank(ROWS, ROWS[:3], ids=IDS, query_ids=["q2", "q0", "q1"], method="plain")
    ranked = {
        query: {item: -float(rank) for rank, item in enumerate(row)}
        for query, row in zip(found.query_ids, found.ids, strict=True)
    }
    expected = pytrec_eval.RelevanceEvaluator(qrels, {"map"}).evaluate(ranked)
    scored = evaluate(found, measures=["map"], relevant="truth.txt").per_query["map"]
    assert scored == pytest.approx([expected[query]["map"] for query in found.query_ids])
    with pytest.raises(InputError, match="give --ids"):
        evaluate(found.indices, relevant="truth.txt")


def test_oxford_lists_count_from_one_and_bring_their_junk():
    lists = np.array([(np.array([1, 4]), np.array([2]))], [("ok", object), ("junk", object)])
    scipy.io.savemat("gnd.mat", {"gnd": lists, "imlist": np.array([*"abcde"], object)})
    options = {"relevant": "gnd.mat", "protocol": "oxford"}
    hit_miss_hit = (1 + (1 / 2 + 2 / 3) / 2) / 2
    assert evaluate([[0, 1, 2, 3, 4]], **options)["map"] == pytest.approx(hit_miss_hit)
    reordered = evaluate([[4, 3, 2, 1, 0]], ids=[*"edcba"], **options)
    assert reordered["map"] == pytest.approx(hit_miss_hit)


def test_convert_keeps_values_ids_and_labels(cli, tmp_path):
    line = ("convert", "items.csv:-grade", "--out", "items.zarr", "--labels", "labels.parquet")
    assert "70 x 6 values and their ids" in cli(*line).out
    assert_array_equal(zarr.open_group("items.zarr", mode="r")["features"], ROWS)
    found = rerank("items.zarr", **PLAIN)
    assert_array_equal(found.ids, NAMES[NEAREST])
    assert evaluate(found, "items.zarr", ["p@5"])["p@5"] == pytest.approx(PRECISION)

    write_text(tmp_path / "bad.csv", "1.5,2\n3,x\n4,5.5\n6,7.5\n")
    before = snapshot(tmp_path)
    for data, out in (("bad.csv", "items.zarr"), ("bad.csv", "new"), ("items.zarr", "items.zarr")):
        with pytest.raises(InputError, match=r"line 2|overlaps"):
            convert(data, out)
    assert snapshot(tmp_path) == before
    convert(save_npy("rows.npy", ROWS[:9]), "items.zarr")
    assert open_source("items.zarr", "data").ids() is None


def test_the_estimator_keeps_scikit_learns_conventions():
    model = clone(Reranker(method="plain").set_params(n_neighbors=3))
    with pytest.raises(NotFittedError):
        model.kneighbors(ROWS)
    steps = make_pipeline(StandardScaler(), model).fit(ROWS)
    scaled = steps[0].transform(ROWS)
    distances, indices = NearestNeighbors(n_neighbors=3).fit(scaled).kneighbors()
    assert_array_equal(model.kneighbors(return_distance=False), indices)
    np.testing.assert_allclose(model.kneighbors()[0], distances, rtol=1e-5)
    assert (model.n_samples_fit_, model.n_features_in_) == ROWS.shape
    with pytest.raises(TypeError, match="location"):
        pickle.dumps(model)
    saved = pickle.dumps(model.set_params(location="index").fit(scaled))
    assert pickle.loads(saved).kneighbors(scaled[:2], 1)[1].tolist() == [[0], [1]]


def test_no_id_becomes_a_formula_in_the_file_of_each_querys_values(tmp_path):
    ids, path = ["=1+1", "@a", "é", "-x"], tmp_path / "each.csv"
    evaluate(rerank([[0], [1], [5], [6]], ids=ids), [0, 0, 1, 1], ["p@1"], per_query=path)
    written = [line.partition(",")[0] for line in path.read_text("utf-8").splitlines()]
    assert written[1:] == ["'=1+1", "'@a", "é", "'-x"]
