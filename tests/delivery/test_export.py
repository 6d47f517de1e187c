"""Every export is read back by another library."""

import csv
import json
import sys

import numpy as np
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import pytest
import pytrec_eval

from dask_rerank import Index, Resources, evaluate, run, write_neighbors
from dask_rerank.delivery import export as exporting
from dask_rerank.delivery import listing, naming
from dask_rerank.delivery.export import export
from dask_rerank.delivery.listing import Listing
from dask_rerank.delivery.staging import staged
from dask_rerank.delivery.writers import WRITERS, lines
from dask_rerank.delivery.writers.lines import Cells, Each, Ids, Layout
from dask_rerank.errors import ConflictError, DamagedError, InputError
from dask_rerank.storage.names import QUERY_NAMES
from tests.delivery.stored import give_ids, put_table
from tests.support import gaussian, read_results, snapshot

TABLES = ("parquet", "csv", "jsonl")
QUOTED_NEWLINES = pyarrow.csv.ParseOptions(newlines_in_values=True)
READERS = {
    ".parquet": pyarrow.parquet.read_table,
    ".csv": lambda path: pyarrow.csv.read_csv(path, parse_options=QUOTED_NEWLINES),
    ".jsonl": pyarrow.json.read_json,
}


def read(path):
    if path.suffix == ".npz":
        return dict(np.load(path))
    return READERS[path.suffix](path).to_pydict()


def assert_holds(table, ranked, ids):
    for name, expected in ("score", ranked.scores), ("plain_distance", ranked.distances):
        assert np.array_equal(np.array(table[name], np.float32).ravel(), expected.ravel())
    assert np.ravel(table["item_id"]).tolist() == ids[ranked.indices].ravel().tolist()


@pytest.fixture
def small_blocks(monkeypatch):
    monkeypatch.setattr(listing, "BLOCK_BYTES", 2**18)
    monkeypatch.setattr(lines, "_PIECE_BYTES", 2**14)


@pytest.mark.parametrize("format", [*TABLES, "npz"])
@pytest.mark.parametrize("kind", ["rows", "text", "numbers", "text past the cache"])
def test_tables_hold_every_value(
    format, kind, ranked, request, monkeypatch, small_blocks, tmp_path
):
    path, ids, out = ranked.path, np.arange(300), tmp_path / f"out.{format}"
    if kind.startswith("text"):
        path, ids = request.getfixturevalue("awkward")
        monkeypatch.setattr(naming, "_PREPARED_GROWTH", 4 if kind == "text" else 2**60)
    elif kind == "numbers":
        ids = (ids - 1) * 2**54 - 1
        path = give_ids(request.getfixturevalue("copied"), ids)
    record = export(path, out, verbatim=True)
    table = read(out)
    assert_holds(table, ranked, ids)
    assert list(table["query_id"]) == np.repeat(ids, 1 if format == "npz" else 20).tolist()
    assert format == "npz" or table["rank"] == [*range(1, 21)] * 300
    assert (record["files"], record["bytes"]) == (1, out.stat().st_size)


@pytest.mark.parametrize("format", TABLES)
def test_wide_has_a_row_for_each_query(format, ranked, awkward, tmp_path):
    export(awkward[0], out := tmp_path / f"out.{format}", wide=True, verbatim=True)
    table = read(out)
    assert table["query_id"] == awkward[1].tolist()
    if format == "csv":
        names = "item_id", "score", "plain_distance"
        table = {n: np.transpose([table[f"{n}_{rank}"] for rank in range(1, 21)]) for n in names}
    assert np.shape(table["score"]) == (300, 20)
    assert_holds(table, ranked, awkward[1])


def test_any_float_reads_back_exactly_and_with_few_digits():
    values = np.random.default_rng(0).integers(2**32, size=200_000, dtype=np.uint32)
    round_ones = np.float32([0, 0.1, 1, -2.5, 100, 1e-5, 1e9, 1e-45, 3.4028235e38, 1e-4])
    values = np.concatenate(
        [round_ones, values.view(np.float32), 2 ** np.float32(range(-149, 128))]
    )
    values = values[np.isfinite(values)][None]
    cells = Cells(Ids.numbers(np.zeros(1)), Ids.numbers(np.zeros(values.shape)), values, values)
    [text] = [bytes(piece) for piece, _ in Layout.of("[", Each("$score", ","), "]").fill(cells)]
    assert np.array_equal(np.float32(json.loads(text)), values[0])
    assert text.startswith(b"[0.0,0.1,1.0,-2.5,100.0,1e-5,1e9,1.4013e-45,3.4028235e38,0.0001,")


@pytest.mark.parametrize("format", TABLES)
@pytest.mark.parametrize("wide", [False, True])
def test_short_lists_and_unknown_distances(format, wide, ranked, copied, tmp_path):
    indices, distances = ranked.indices.copy(), ranked.distances.copy()
    indices[0, 2:], distances[0, 1] = -1, np.nan
    put_table(put_table(copied, "indices", indices), "distances", distances)
    export(copied, out := tmp_path / f"out.{format}", wide=wide, top=3)
    table = read(out)
    if not wide:
        assert table["rank"][:5] == [1, 2, 1, 2, 3]
        assert table["plain_distance"][1] is None
    elif format == "csv":
        assert [table[n][0] for n in ("plain_distance_2", "item_id_3", "score_3")] == [None] * 3
    else:
        assert table["item_id"][0] == indices[0, :2].tolist()
        assert table["plain_distance"][0][1] is None


def test_a_spreadsheet_meets_no_formula(awkward, cli, tmp_path):
    code, out, _ = cli("export", awkward[0], "--out", tmp_path / "out.csv", "--top", 1)
    assert code == 0
    assert "take 4 of the ids for formulas" in out
    with (tmp_path / "out.csv").open(newline="", encoding="utf-8") as file:
        next(file)
        rows = list(csv.reader(file, quoting=csv.QUOTE_NONNUMERIC))
    assert [row[0] for row in rows] == [f"'{n}" for n in awkward[1][:4]] + list(awkward[1][4:])
    assert not any(row[2].startswith(tuple("=+-@")) for row in rows)


@pytest.mark.parametrize("tied", [None, 0.5, 0.0, -1.0, -3.4028235e38])
def test_trec_eval_sees_our_order_even_among_ties(tied, ranked, copied, tmp_path):
    if tied is not None:
        put_table(copied, "scores", np.full((300, 20), tied, np.float32))
    export(copied, out := tmp_path / "out.trec")
    scores = np.loadtxt(out, np.float32, usecols=4).reshape(300, 20)
    assert (np.diff(scores) < 0).all()
    assert np.allclose(scores, ranked.scores if tied is None else tied, rtol=1e-5, atol=1e-30)
    alike = ranked.labels[:, None] == ranked.labels
    qrels = {str(q): {str(i): 1 for i in np.flatnonzero(alike[q]) if i != q} for q in range(300)}
    found = pytrec_eval.RelevanceEvaluator(qrels, {"map"}).evaluate(
        pytrec_eval.parse_run(out.read_text().splitlines())
    )
    expected = evaluate(copied, ranked.labels, ["map@20"]).per_query["map@20"]
    assert np.allclose([found[str(query)]["map"] for query in range(300)], expected)


def test_udlf_counts_rows_after_an_update_and_puts_the_query_first(tmp_path):
    index = Index.build(gaussian(40), tmp_path / "index", method="plain")
    index.update(gaussian(2, seed=1), ids=[70, 90], remove=[0, 5])
    index.write_results(results := tmp_path / "results", top=4)
    export(results, tmp_path / "udlf", format="udlf")
    ids, lists = (np.loadtxt(tmp_path / "udlf" / n, int) for n in ("list.txt", "ranked_lists.txt"))
    assert np.array_equal(ids, index.item_ids())
    assert np.array_equal(lists[:, 0], np.arange(40))
    assert np.array_equal(ids[lists[:, 1:]], read_results(results)[1])
    export(results, tmp_path / "out.csv", wide=True)
    assert read(tmp_path / "out.csv")["query_id"] == ids.tolist()


def test_shrec_has_a_file_for_each_query_inside_its_folder(tmp_path):
    run(gaussian(30), results := tmp_path / "results", queries=gaussian(3, seed=1), method="mr")
    give_ids(results, [f"D{number}" for number in range(30)])
    give_ids(results, ["Q1", "../up", "ant/7.off"], QUERY_NAMES)
    export(results, out := tmp_path / "lists", format="shrec")
    files = {"Q1": "Q1", "%2E.%2Fup": "../up", "ant%2F7.off": "ant/7.off"}
    assert {file.name for file in out.glob("[!.]*")} == set(files)
    for (file, query), items in zip(files.items(), read_results(results)[1], strict=True):
        first, *lines = (out / file).read_text().splitlines()
        names, distances = zip(*map(str.split, lines), strict=True)
        assert (first, list(names)) == (query, [f"D{item}" for item in items])
        assert distances[0] == "0.0"
        assert (np.diff(np.float32(distances)) > 0).all()
    give_ids(results, ["Q1", "Q2", "Q1"], QUERY_NAMES)
    with pytest.raises(InputError, match="3 queries give only 2 names"):
        export(results, out, format="shrec")
    with pytest.raises(InputError, match="a list for every item"):
        export(results, out, format="udlf")


def test_neighbors_have_no_score(tmp_path):
    write_neighbors(gaussian(30), near := tmp_path / "near", 3)
    distances = read_results(near, "distances")[0].ravel()
    export(near, tmp_path / "out.csv")
    assert list(read(tmp_path / "out.csv")) == ["query_id", "rank", "item_id", "plain_distance"]
    export(near, tmp_path / "out.trec")
    assert np.array_equal(np.loadtxt(tmp_path / "out.trec", np.float32, usecols=4), -distances)


@pytest.mark.parametrize("format", [*TABLES, "npz"])
def test_large_exports_are_sharded_in_order(format, ranked, monkeypatch, small_blocks, tmp_path):
    monkeypatch.setattr(exporting, "SHARD_RESULTS", 900)
    out = tmp_path / f"out.{format}"
    assert export(ranked.path, out, resources=Resources(threads=3))["files"] == 7
    parts = [read(part) for part in sorted(out.glob(f"*.{format}"))]
    table = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    assert_holds(read(out) if format == "parquet" else table, ranked, np.arange(300))
    export(ranked.path, out, shards=2)
    assert len(list(out.glob("part-*"))) == 2
    export(ranked.path, out, shards=1)
    assert_holds(read(out), ranked, np.arange(300))
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.long
def test_worker_processes_write_the_same_files(awkward, tmp_path):
    for name, resources in ("threads", None), ("workers", Resources(workers=2)):
        export(awkward[0], tmp_path / name, format="csv", shards=3, resources=resources)
    assert snapshot(tmp_path / "workers") == snapshot(tmp_path / "threads")


@pytest.mark.parametrize("format", WRITERS)
def test_an_export_replaces_its_own_and_a_failed_one_leaves_it(format, copied, tmp_path):
    out = tmp_path / "out"
    for wide in {False, WRITERS[format].can_be_wide}:
        export(copied, out, format=format, top=5, wide=wide)
    assert export(copied, out, format=format)["top"] == 20
    (copied / "indices/c/1/0").write_bytes(b"damaged")
    before = snapshot(tmp_path)
    for target in out, tmp_path / "fresh":
        with pytest.raises(DamagedError):
            export(copied, target, format=format)
    assert snapshot(tmp_path) == before


def test_nothing_else_is_replaced(ranked, copied, tmp_path):
    (tmp_path / "mine.csv").write_text("query_id,rank,item_id,score,plain_distance,my notes\n")
    (tmp_path / "mine.jsonl").write_text('{"query_id":1,"text":"shoes"}\n')
    (tmp_path / "mine.trec").write_text("1 Q0 7 1 0.5 bm25\n")
    np.savez(tmp_path / "mine.npz", query_id=[1])
    pyarrow.parquet.write_table(pyarrow.table({"query_id": [1]}), tmp_path / "mine.parquet")
    export(copied, tmp_path / "mine.shards.csv", shards=2)
    (tmp_path / "mine.shards.csv/part-00002.csv").write_text("my own")
    before = snapshot(tmp_path)
    for out in [*tmp_path.glob("mine.*"), copied / "out.csv"]:
        with pytest.raises(InputError, match=r"not writ|overlaps the input"):
            export(copied, out)
    assert snapshot(tmp_path) == before


def test_other_jobs_are_noticed_and_a_killed_one_is_cleared_away(copied, tmp_path):
    out = tmp_path / "out.csv"
    with staged(out) as staging, pytest.raises(ConflictError, match="another job is writing"):
        export(copied, out)
    staging.new.mkdir(parents=True)
    (staging.new / "part-00009.csv").write_text("cut short")
    assert export(copied, out, shards=2)["files"] == 2
    assert sorted(tmp_path.iterdir()) == [copied, out]
    opened = Listing.open(copied)
    run(gaussian(20), copied, method="plain")
    with pytest.raises(ConflictError, match="another job replaced"):
        opened.require_unchanged()


@pytest.mark.parametrize(
    ("arguments", "code", "cause"),
    [
        ("--out out.txt", 2, "give --format"),
        ("--out out --format xlsx", 2, "must be one of parquet, csv"),
        ("--out out.csv --format parquet", 2, "contradicts"),
        ("--out out.trec --wide", 2, "--wide does not go with trec"),
        ("--out out --format udlf --shards 2", 2, "--shards does not go"),
        ("--out out.csv --top 0", 2, "--top must be"),
        ("--out out.parquet", 3, "install dask-rerank[parquet]"),
        ("--out out.trec", 3, "is not one word"),
        ("--out absent/out.csv", 3, "does not exist"),
    ],
)
def test_refusals_take_one_line(arguments, code, cause, awkward, cli, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    outcome = cli("export", awkward[0], *arguments.split())
    assert outcome.code == code
    [line] = outcome.err.splitlines()
    assert cause in line
    assert list(tmp_path.iterdir()) == [awkward[0]]
