"""Chosen queries, restricted candidates and groups, against whole rankings filtered by hand."""

import csv

import numpy as np
import pytest

from dask_rerank import Index, RerankError, evaluate, export, report, rerank, show
from tests.support import labelled_clusters, read_results, shared

POINTS, LABELS = labelled_clusters(440)
NEW, ITEMS = np.split(POINTS, [40])
RNG = np.random.default_rng(0)
STOCKED, PRODUCT = RNG.random(400) < 0.4, RNG.integers(90, size=400)
MARKET = RNG.choice(["de", "fr", "is"], 400, p=[0.6, 0.37, 0.03])
NAMES = np.array([f"item-{n}" for n in RNG.permutation(400)])


def filtered(whole, markets, products, top):
    expected = np.full((len(whole), top), -1)
    for row, ranking, market, product in zip(expected, whole, markets, products, strict=True):
        allowed = [
            i for i in ranking if STOCKED[i] and MARKET[i] == market and PRODUCT[i] != product
        ]
        firsts = list({PRODUCT[i]: i for i in reversed(allowed)}.values())
        kept = [i for i in allowed if i in firsts][:top]
        row[: len(kept)] = kept
    return expected


@pytest.mark.parametrize(("method", "least_depth"), [("auto", 1024), ("plain", 1024), ("plain", 1)])
def test_lists_are_the_whole_ranking_filtered(method, least_depth, monkeypatch, tmp_path):
    monkeypatch.setattr("dask_rerank.ranking.restriction._LEAST_DEPTH", least_depth)
    index = Index.build(ITEMS, tmp_path / "index", method=method)
    columns = {"where": STOCKED, "same": MARKET, "group": PRODUCT}
    asked = {"query_same": MARKET[:40], "query_group": PRODUCT[:40].astype(float)}
    for new, own in ((None, {}), (NEW, asked)):
        found, whole = index.search(new, top=12, **columns, **own), index.search(new, top="all")
        count = len(whole.indices)
        expected = filtered(whole.indices, MARKET[:count], PRODUCT[:count], 12)
        assert new is not None or (expected[:, -1] < 0).any()
        np.testing.assert_array_equal(found.indices, expected)
        assert (found.scores[:, 1:] <= found.scores[:, :-1]).all()


def test_chosen_items_keep_their_order_and_ids_through_an_update(tmp_path):
    index = Index.build(ITEMS, tmp_path / "index", ids=NAMES)
    index.update(remove=NAMES[:30])
    whole, chosen = index.search(top=10), [399, 31, 200]
    found = index.search(top=10, only=NAMES[chosen])
    assert found.query_ids.tolist() == NAMES[chosen].tolist()
    np.testing.assert_array_equal(found.ids, whole.ids[np.array(chosen) - 30])
    index.write_results(tmp_path / "out", top=10, only=NAMES[chosen])
    labels, [shown] = LABELS[40:], show(tmp_path / "out", NAMES[31])["lists"]
    assert shown["query_id"] == NAMES[31]
    expected = np.mean(labels[found.indices] == labels[chosen, None])
    for results in (found, tmp_path / "out"):
        assert evaluate(results, labels, ["p@10"])["p@10"] == pytest.approx(expected)
    with pytest.raises(RerankError, match=f"{NAMES[3]}', which no item has"):
        index.search(only=NAMES[3:4])


def test_columns_of_the_data_are_joined_and_never_features(cli, tmp_path):
    table, other = tmp_path / "items.csv", tmp_path / "stock.csv"
    with table.open("w", newline="") as file:
        csv.writer(file).writerows(
            [["id", "product", *"abcdefgh"], *zip(NAMES, PRODUCT, *ITEMS.T.tolist(), strict=True)]
        )
    with other.open("w", newline="") as file:
        rows = zip(NAMES[::-1], STOCKED[::-1], MARKET[::-1], strict=True)
        csv.writer(file).writerows([["id", "stocked", "market"], *rows])
    flags = (
        "--group",
        f"{table}:product",
        "--where",
        f"{other}:stocked",
        "--same",
        f"{other}:market",
    )
    assert cli("run", table, *flags, "--top", 12, "--out", tmp_path / "out").code == 0
    expected = rerank(ITEMS, top=12, ids=NAMES, where=STOCKED, same=MARKET, group=PRODUCT)
    assert shared(read_results(tmp_path / "out")[1], expected.indices) == 1
    assert set(expected.ids[expected.indices < 0].tolist()) == {""}
    export(tmp_path / "out", tmp_path / "lists.csv")
    assert len((tmp_path / "lists.csv").read_text().splitlines()) == 1 + np.sum(
        expected.indices >= 0
    )
    with pytest.raises(RerankError, match="names id -1"):
        evaluate(tmp_path / "out", LABELS[40:])
    with pytest.raises(RerankError, match="restricted lists cannot be scored"):
        report(tmp_path / "out", tmp_path / "report.html", labels=LABELS[40:])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"where": PRODUCT}, "takes true or false"),
        ({"group": PRODUCT[1:]}, "needs 400 values"),
        ({"only": [3, 400]}, "id 400, which no item has"),
        ({"only": [3], "queries": NEW}, "does not go with --queries"),
        ({"same": MARKET, "queries": NEW}, "give --query-same"),
        ({"query_group": PRODUCT}, "needs --queries and --group"),
        ({"where": STOCKED, "queries": NEW, "joint": True}, "--no-joint"),
    ],
)
def test_faults_are_named(options, cause):
    with pytest.raises(RerankError, match=cause):
        rerank(ITEMS, **options)
