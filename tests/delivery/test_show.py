"""Plain lists that are found again, against brute force."""

import json

import numpy as np
import pytest

from dask_rerank import Fused, Index, run, write_neighbors
from dask_rerank.delivery.show import show
from dask_rerank.errors import InputError
from dask_rerank.formats import sources
from dask_rerank.storage.names import QUERY_NAMES
from tests import oracle
from tests.delivery.stored import give_ids
from tests.support import FEATURE_METRICS, gaussian, read_results, save_npy, save_zarr, suited_to


def column(entries, name):
    return [entry[name] for entry in entries]


def assert_plain(shown, distances, ids=None):
    """``distances`` are the query's to every item, and infinite to itself."""
    order = np.argsort(distances, kind="stable")
    expected = (order if ids is None else ids[order]).tolist()
    assert column(shown["plain"], "item_id") == expected[:10]
    assert np.allclose(column(shown["plain"], "plain_distance"), distances[order[:10]], rtol=1e-4)
    ranks = [expected.index(item) + 1 for item in column(shown["results"], "item_id")]
    assert column(shown["results"], "plain_rank") == ranks


def test_stored_lists_stand_beside_plain_ones(ranked, monkeypatch):
    monkeypatch.setattr(sources, "PIECE_BYTES", 2**10)
    lists = show(ranked.path, 299, "0", 299)["lists"]
    assert column(lists, "query_id") == [299, 0, 299]
    for shown in lists:
        query = shown["query_id"]
        assert column(shown["results"], "item_id") == ranked.indices[query, :10].tolist()
        assert np.array_equal(
            np.float32(column(shown["results"], "score")), ranked.scores[query, :10]
        )
        assert_plain(shown, oracle.distances(ranked.features)[query])


@pytest.mark.parametrize("metric", [*FEATURE_METRICS, "precomputed", "similarity"])
@pytest.mark.parametrize("from_index", [False, True])
def test_every_metric_for_items_and_new_queries(metric, from_index, tmp_path):
    is_matrix = metric not in FEATURE_METRICS
    items, queries = np.split(suited_to(metric, gaussian(65, 30)), [60])
    own = "l2" if is_matrix else metric
    inner, outer, settings = (
        oracle.distances(items, None, own),
        oracle.distances(items, queries, own),
        {},
    )
    if is_matrix:
        items, queries = oracle.distances(items, items), outer
    if metric == "similarity":
        items, queries, settings = 20 - items, 20 - queries, {"similarity": True}
    settings |= {"method": "plain", "metric": "precomputed" if is_matrix else metric}
    data, out = save_npy(tmp_path / "items.npy", items), tmp_path / "out"
    index = Index.build(data, tmp_path / "index", **settings) if from_index else None
    for given, expected in (None, inner), (save_npy(tmp_path / "queries.npy", queries), outer):
        if from_index:
            index.write_results(out, given)
        else:
            run(data, out, queries=given, **settings)
        assert_plain(show(out, 3)["lists"][0], expected[3])


def test_a_partitioned_index_after_an_update(deep_partitions, tmp_path):
    items = gaussian(202) * 1e-6
    index = Index.build(items[:200], tmp_path / "index", method="plain", exact=False)
    index.update(items[200:], ids=[500, 2**40], remove=[1, 2])
    index.write_results(tmp_path / "out", top=10)
    index.update(remove=[3])
    distances = oracle.distances(np.delete(items, [1, 2], axis=0))
    ids = np.array([0, *range(3, 200), 500, 2**40])
    assert_plain(show(tmp_path / "out", 2**40)["lists"][0], distances[-1], ids)
    with pytest.raises(InputError, match="has the id '1'; the first are 0, 3, 4"):
        show(tmp_path / "out", 1)
    (tmp_path / "index").rename(tmp_path / "moved")
    with pytest.raises(InputError, match="if it moved, give --index"):
        show(tmp_path / "out", 0)
    assert_plain(show(tmp_path / "out", 0, index=tmp_path / "moved")["lists"][0], distances[0], ids)


def test_fused_and_joint_runs_and_arrays(tmp_path):
    (items, queries), out = np.split(gaussian(50), [45]), tmp_path / "out"
    run(Fused(save_zarr(tmp_path / "first", items), gaussian(45, 3)), out)
    assert_plain(show(out, 4)["lists"][0], oracle.distances(items)[4])
    run(items, out, queries=queries, method="mr", joint=True)
    give_ids(out, list("abcde"), QUERY_NAMES)
    with pytest.raises(InputError, match="give --data"):
        show(out, "e")
    with pytest.raises(InputError, match="give --queries"):
        show(out, "e", data=items)
    [shown] = show(out, "e", data=items, queries=queries)["lists"]
    assert_plain(shown, oracle.distances(items, queries)[4])


def test_data_that_moved_or_changed(tmp_path):
    items, out = gaussian(50), tmp_path / "out"
    write_neighbors(data := save_npy(tmp_path / "items.npy", items), out, 10)
    moved = data.rename(tmp_path / "moved.npy")
    with pytest.raises(InputError, match="does not exist; if the data moved, give --data"):
        show(out, 0)
    assert "score" not in show(out, 0, data=moved)["lists"][0]["results"][0]
    with pytest.raises(InputError, match="of 50 items, but the data has 49"):
        show(out, 0, data=items[1:])
    items[changed := read_results(out, "distances")[1][0, 9]] *= 1.05
    save_npy(data, items)
    with pytest.raises(InputError, match=f"from query 0 to item {changed} was"):
        show(out, 0)


def test_the_terminal_gets_ids_as_text(awkward, ranked, cli):
    path, ids = awkward
    code, out, _ = cli("show", path, ids[9], "007", "--top", 3)
    assert code == 0
    assert "Query \\x1b[31m[bold]red\n" in out
    assert "\x1b" not in out
    assert f"{ranked.scores[6, 0]:.5g}" in out.split("Query 007")[1]
    [shown] = json.loads(cli("show", path, "007", "--json").out)["lists"]
    assert_plain(shown, oracle.distances(ranked.features)[6], ids)


def test_ids_and_labels_from_a_table_reach_every_output(ranked, cli, tmp_path):
    table, out, ids = (
        tmp_path / "items.csv",
        tmp_path / "out",
        np.array([f"s{n}" for n in range(60)]),
    )
    rows = zip(ids, ranked.labels, ranked.features[:, :2], strict=False)
    table.write_text("id,kind,x,y\n" + "".join(f"{n},{k},{x},{y}\n" for n, k, (x, y) in rows))
    record = run(table, out, labels=f"{table}:kind", method="plain")
    assert_plain(show(out, "s7")["lists"][0], oracle.distances(ranked.features[:60, :2])[7], ids)
    assert cli("export", out, "--out", tmp_path / "out.npz").code == 0
    assert np.array_equal(np.load(tmp_path / "out.npz")["item_id"], ids[read_results(out)[1]])
    moved = table.rename(tmp_path / "moved.csv")
    given = ("--data", moved, "--labels", f"{moved}:kind", "--json")
    found = json.loads(cli("report", out, "--out", tmp_path / "out.html", *given).out)
    assert found["before"] == pytest.approx(record["before"])
