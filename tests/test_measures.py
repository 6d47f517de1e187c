import numpy as np
import pytest

from dask_rerank import Results, evaluate, rerank, run
from dask_rerank.errors import InputError, SettingsError
from dask_rerank.formats import sources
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


@pytest.mark.parametrize("measure", ["map", "map@3", "p@3", "recall@3"])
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
