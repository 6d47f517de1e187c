"""Each measure, beside worked examples, trec_eval and plain loops."""

import numpy as np
import pytest
import pytrec_eval
from scipy.stats import ttest_rel

from dask_rerank import Results, evaluate, rerank, run
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.evaluation import scoring
from dask_rerank.formats import sources
from tests import protocols
from tests.support import labelled_clusters, read_results, save_npy


def ranked(*rows):
    indices = np.array(rows)
    return Results(np.zeros(indices.shape), indices)


@pytest.mark.parametrize(
    ("measure", "value"),
    [
        ("map", (1 + 2 / 3) / 2),
        ("map@1", 1 / 2),
        ("map@2", 1 / 2),
        ("p@1", 1),
        ("p@3", 2 / 3),
        ("p@10", 2 / 10),
        ("recall@2", 1 / 2),
        ("recall@3", 1),
        ("mrr", 1),
        ("ndcg@3", (1 + 1 / 2) / (1 + 1 / np.log2(3))),
        ("nn", 1),
        ("first-tier", 1 / 2),
        ("second-tier", 1),
        ("e-measure", 4 / 34),
        ("dcg", (1 + 1 / np.log2(3)) / 2),
        ("n-s", 2),
    ],
)
def test_hit_miss_hit_miss(measure, value):
    found = evaluate(ranked([0, 1, 2, 3]), [7, 8, 7, 8], [measure], query_labels=[7])
    assert found == {measure: pytest.approx(value)}


def test_an_item_is_not_relevant_to_itself_and_a_class_of_one_is_left_out():
    results = ranked([1, 2, 3], [3, 0, 2], [3, 1, 0], [0, 1, 2])
    found = evaluate(results, ["a", "a", "a", "b"], ["map", "p@1", "bullseye@2"])
    averages = [1, (1 / 2 + 2 / 3) / 2, (1 / 2 + 2 / 3) / 2]
    assert found == pytest.approx({"map": np.mean(averages), "p@1": 1 / 3, "bullseye@2": 4 / 9})


def test_bullseye_does_not_count_a_new_query_as_an_item():
    labels, results = [7, 8, 7, 8], ranked([1, 3, 0, 2])
    assert evaluate(results, labels, ["bullseye@2"], query_labels=[7]) == {"bullseye@2": 0}


@pytest.mark.parametrize("measure", ["map", "map@3", "p@3", "recall@3", "dcg", "second-tier"])
def test_a_measure_deeper_than_the_results_says_so(measure):
    with pytest.raises(SettingsError, match=r"needs [34] results a query, and there are 2"):
        evaluate(ranked([0, 1]), [7, 8, 7, 8], [measure], query_labels=[7])


def test_repeated_ids_cannot_inflate_a_measure():
    with pytest.raises(InputError, match="row 0 "):
        evaluate(ranked([0, 0, 0, 0]), [7, 8, 7, 8], ["map"], query_labels=[7])


def test_padding_is_named_and_never_means_the_last_item():
    with pytest.raises(InputError, match="-1"):
        evaluate(ranked([0, -1]), [7, 8, 8, 7], ["p@2"], query_labels=[7])


LABEL_FORMS = {
    "numbers": lambda labels: labels * 10**12 - 5,
    "floats": lambda labels: labels / 2,
    "column": lambda labels: labels[:, None],
    "text": lambda labels: np.array(["x" * (1 + label) for label in labels]),
    "bytes": lambda labels: labels.astype("S"),
}


@pytest.mark.parametrize("form", LABEL_FORMS)
def test_stored_results_score_as_a_plain_loop_does(form, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "PIECE_BYTES", 2**10)
    items, labels = labelled_clusters(300, 2)
    path = save_npy(tmp_path / "labels.npy", LABEL_FORMS[form](labels))
    record = run(items, tmp_path / "out", labels=path, measures=["map@30"], top=30, method="plain")
    averages = []
    for label, row in zip(labels, read_results(tmp_path / "out")[1], strict=True):
        places = 1 + np.flatnonzero(labels[row] == label)
        precisions = [hits / place for hits, place in enumerate(places, 1)]
        averages.append(sum(precisions) / (np.sum(labels == label) - 1))
    expected = pytest.approx({"map@30": np.mean(averages)})
    assert record["after"] == expected
    assert evaluate(tmp_path / "out", path, ["map@30"]) == expected


def test_before_is_plain_and_after_is_the_method():
    items, labels = labelled_clusters(300)
    record = run(items, None, labels=labels, method="mr")
    assert record["before"] == pytest.approx(evaluate(rerank(items, method="plain"), labels))
    assert record["after"] == pytest.approx(evaluate(rerank(items, method="mr"), labels))
    assert record["before"] != record["after"]


def test_the_oxford_worked_example_and_junk_that_changes_nothing():
    clean = evaluate([[0, 1, 2, 3]], relevant=[[0, 2]], protocol="oxford")
    littered = evaluate([[5, 0, 1, 4, 2, 3]], relevant=[{0, 2}], junk=[[4, 5]], protocol="oxford")
    assert clean == littered == {"map": pytest.approx(0.7917, abs=5e-5)}


def test_the_n_s_score_counts_the_query():
    results = ranked([1, 2, 3, 4], [4, 0, 3, 2], [0, 1, 4, 3], [0, 1, 2, 4], [3, 0, 1, 2])
    found = evaluate(results, [0, 0, 0, 1, 1], ["n-s"])
    assert found.per_query["n-s"].tolist() == [3, 2, 3, 1, 2]


ITEMS, QUERIES = 120, 40


@pytest.fixture(params=["new queries", "items"])
def case(request, monkeypatch):
    """Distances with many ties and their whole rankings, read in many pieces and batches."""
    monkeypatch.setattr(sources, "PIECE_BYTES", 2**8 if request.param == "items" else 2**13)
    monkeypatch.setattr(scoring, "BATCH_ENTRIES", 2**10)
    is_new = request.param == "new queries"
    matrix = np.random.default_rng(0).integers(30, size=(QUERIES if is_new else ITEMS, ITEMS)) / 4
    if not is_new:
        np.fill_diagonal(matrix, 0)
    rankings = [
        [i for i in sorted(range(ITEMS), key=lambda i: (row[i], i)) if is_new or i != query]
        for query, row in enumerate(matrix)
    ]
    return is_new, matrix, rankings


def drawn_labels(is_new, low, high, name="labels", seed=1):
    """The options, the items' labels and the queries'. A new query's may be no item's."""
    rng = np.random.default_rng(seed)
    items, queries = rng.integers(low, high, ITEMS), rng.integers(low, high + 1, QUERIES)
    options = {name: items} | ({f"query_{name}": queries} if is_new else {})
    return options, items, queries if is_new else items


def drawn_lists(queries, kinds):
    """Sets that share no id within a query. Some are empty, and some name the query."""
    rng = np.random.default_rng(2)
    parts = [
        np.split(rng.permutation(ITEMS), np.cumsum(rng.integers(9, size=kinds)))[:kinds]
        for _ in range(queries)
    ]
    return [[set(part.tolist()) for part in kind] for kind in zip(*parts, strict=True)]


def assert_scores(found, expected):
    assert list(found) == list(expected[0])
    for name, mean in found.items():
        values = np.array([row[name] for row in expected], float)
        np.testing.assert_allclose(found.per_query[name], values, rtol=1e-12, err_msg=name)
        assert mean == pytest.approx(np.nanmean(values))
        assert found.averaged[name] == np.isfinite(values).sum()


TREC = {
    "map": "map",
    "map@10": "map_cut_10",
    "p@5": "P_5",
    "p@200": "P_200",
    "recall@20": "recall_20",
    "ndcg": "ndcg",
    "ndcg@5": "ndcg_cut_5",
    "mrr": "recip_rank",
    "cmc@5": "success_5",
}


@pytest.mark.parametrize("truth", ["labels", "lists"])
def test_measures_equal_trec_eval(case, truth):
    is_new, matrix, rankings = case
    if truth == "labels":
        options, items, queries = drawn_labels(is_new, 0, 30)
        relevant = [set(np.flatnonzero(items == label).tolist()) for label in queries]
    else:
        [relevant] = drawn_lists(len(matrix), 1)
        options = {"relevant": relevant}
    judged = {
        str(query): {str(i): 1 for i in ids & set(rankings[query])}
        for query, ids in enumerate(relevant)
    }
    run = {str(q): {str(i): -float(n) for n, i in enumerate(r)} for q, r in enumerate(rankings)}
    qrels = {query: ids for query, ids in judged.items() if ids}
    theirs = pytrec_eval.RelevanceEvaluator(qrels, set(TREC.values())).evaluate(run)
    expected = [{ours: theirs.get(q, {}).get(name) for ours, name in TREC.items()} for q in run]
    assert_scores(evaluate(matrix, measures=list(TREC), **options), expected)


def test_princeton_equals_a_loop(case):
    is_new, matrix, rankings = case
    options, items, queries = drawn_labels(is_new, 0, 35)
    expected = [
        protocols.princeton((items[ranking] == label).tolist())
        for ranking, label in zip(rankings, queries, strict=True)
    ]
    assert_scores(evaluate(matrix, protocol="princeton", **options), expected)
    assert_scores(evaluate(np.array(rankings), protocol="princeton", **options), expected)


def test_oxford_and_revisited_equal_a_loop(case):
    _, matrix, rankings = case
    easy, hard, junk = drawn_lists(len(matrix), 3)
    expected = [
        protocols.revisited(ranking, *(ids & set(ranking) for ids in lists))
        for ranking, *lists in zip(rankings, easy, hard, junk, strict=True)
    ]
    assert_scores(evaluate(matrix, easy=easy, hard=hard, junk=junk, protocol="revisited"), expected)
    both = [first | second for first, second in zip(easy, hard, strict=True)]
    for kind in (np.float32, np.float64):
        similarities = (3 - matrix).astype(kind)
        similarities[:, ::2][similarities[:, ::2] == 0] = -0.0
        found = evaluate(similarities, similarity=True, relevant=both, junk=junk, protocol="oxford")
        assert_scores(found, [{"map": row["map-medium"]} for row in expected])


@pytest.mark.parametrize("kind", [int, str])
def test_reid_equals_a_loop(case, kind):
    is_new, matrix, rankings = case
    labels, people, query_people = drawn_labels(is_new, -1, 25)
    views, cameras, query_cameras = drawn_labels(is_new, 0, 2, "cameras", seed=3)
    expected = [
        protocols.reid(*query, people, cameras)
        for query in zip(rankings, query_people, query_cameras, strict=True)
    ]
    options = {name: values.astype(kind) for name, values in (labels | views).items()}
    assert_scores(evaluate(matrix, protocol="reid", **options), expected)


def test_the_interval_is_that_of_a_paired_t_test():
    items, labels = labelled_clusters(200)
    labels[:3] = [90, 91, 92]
    ours, plain = (rerank(items, method=method, top=20) for method in ("mr", "plain"))
    found = evaluate(ours, labels, ["map@20"], baseline=plain)
    after, before = (evaluate(r, labels, ["map@20"]).per_query["map@20"][3:] for r in (ours, plain))
    interval = ttest_rel(after, before).confidence_interval()
    assert found.gains["map@20"] == pytest.approx((np.mean(after - before), *interval))
    record = run(items, None, labels=labels, measures=["map@20"], method="mr", top=20)
    assert record["gain"]["map@20"] == pytest.approx(found.gains["map@20"]._asdict())
    assert record["left_out"] == 3


def test_one_query_has_a_gain_but_no_interval():
    found = evaluate([[0, 1]], relevant=[[0]], measures=["mrr"], baseline=[[9, 0]])
    assert found.gains == {"mrr": (0.5, None, None)}


def test_junk_makes_results_too_shallow_and_the_defaults_allow_for_it():
    options = {"relevant": [[0, 9]], "junk": [[1]]}
    with pytest.raises(SettingsError, match="p@3 needs 4 results a query, and there are 3"):
        evaluate([[0, 1, 2]], measures=["p@3"], **options)
    assert evaluate([[0, 1, 2]], **options) == {"map@2": 0.5, "p@1": 1, "p@2": 0.5}


def test_short_lists_serve_a_deep_measure_only_if_nothing_below_could_change_it():
    labels = {"labels": [7, 8, 7, 8, 8], "query_labels": [7]}
    assert evaluate([[1, 0]], measures=["mrr"], **labels) == {"mrr": 0.5}
    assert evaluate([[2, 0]], measures=["map"], **labels) == {"map": 1}
    with pytest.raises(SettingsError, match="mrr needs 5 results"):
        evaluate([[1, 3]], measures=["mrr"], **labels)
