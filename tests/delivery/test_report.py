"""The report's figures against other libraries, and the page in a browser."""

import base64
import html
import io
import re
import sys

import numpy as np
import pytest
import pytrec_eval
from PIL import Image
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from dask_rerank import run
from dask_rerank.delivery.reporting.report import report
from dask_rerank.delivery.reporting.thumbnails import open_thumbnails
from dask_rerank.errors import InputError
from tests import oracle
from tests.delivery.browser import ask_browser
from tests.delivery.stored import give_ids
from tests.support import gaussian, labelled_clusters, read_results, save_npy, save_zarr

SHADES = (np.arange(300) * 37 % 256).astype(np.uint8)
IMAGES = np.broadcast_to(SHADES[:, None, None], (300, 4, 4))


def plain_lists(features):
    return np.argsort(oracle.distances(features), axis=1, kind="stable")[:, :20]


def trec_values(lists, labels, measure):
    qrels = {
        str(query): {str(item): 1 for item in np.flatnonzero(labels == label) if item != query}
        for query, label in enumerate(labels)
    }
    ranking = {str(q): {str(i): -n for n, i in enumerate(row)} for q, row in enumerate(lists)}
    found = pytrec_eval.RelevanceEvaluator(qrels, {measure}).evaluate(ranking)
    return np.array([found[str(query)][measure] for query in range(len(lists))])


def section(page, name):
    return page.read_text().split(f'<section id="{name}">')[1].split("</section>")[0]


def tiles(text):
    return re.findall(r'<div class="tile (\w*)".*?<bdi>(.*?)</bdi>', text, re.DOTALL)


def shades(text):
    """Each pictured tile's id and the shade of its picture."""
    pairs = re.findall(r'base64,([^"]*)" alt="">\s*<bdi>(.*?)</bdi>', text)
    images = (Image.open(io.BytesIO(base64.b64decode(data))).convert("L") for data, _ in pairs)
    return [(name, np.mean(image)) for (_, name), image in zip(pairs, images, strict=True)]


def test_measures_wins_curves_and_strips_agree_with_trec_eval(ranked, tmp_path):
    found = report(ranked.path, out := tmp_path / "report.html", labels=ranked.labels)
    sides = plain_lists(ranked.features), ranked.indices
    before, after = (trec_values(lists, ranked.labels, "map") for lists in sides)
    gains = (after - before).round(9)
    assert found["before"]["map@20"] == pytest.approx(before.mean())
    assert found["after"]["map@20"] == pytest.approx(after.mean())
    outcomes = {"wins": sum(gains > 0), "ties": sum(gains == 0), "losses": sum(gains < 0)}
    assert found["outcomes"]["map@20"] == outcomes
    assert f"<b>{100 * after.mean():.2f}</b>" in section(out, "accuracy")

    curves = section(out, "accuracy").split("<svg")[1]
    ys = re.findall(r'd="M\d+ ([\d.]+)H\d+"/>\s*<text[^>]*>(\d+)<', curves)
    xs = re.findall(r'<text x="([\d.]+)"[^>]*"middle">(\d+)<', curves)
    for lists, points in zip(sides, re.findall(r'points="([^"]*)"', curves), strict=True):
        drawn = map(float, points.split()[9].split(","))
        for place, ticks, measure in zip(drawn, (xs, ys), ("recall_10", "P_10"), strict=True):
            shown = np.polyval(np.polyfit(*np.array(ticks, float).T, 1), place)
            expected = 100 * trec_values(lists, ranked.labels, measure).mean()
            assert shown == pytest.approx(expected, abs=0.1)

    for name, query in ("best", gains.argmax()), ("worst", gains.argmin()):
        items = np.concatenate([lists[query, :10] for lists in sides])
        marks = np.where(ranked.labels[items] == ranked.labels[query], "hit", "miss")
        expected = [("", str(query)), *zip(marks, map(str, items), strict=True)]
        assert tiles(section(out, name))[:21] == expected


def test_without_labels_it_shows_the_change_and_the_cost(ranked, cli, tmp_path):
    found = report(ranked.path, out := tmp_path / "report.html")
    plain = plain_lists(ranked.features)
    new = [~np.isin(a[:10], b[:10]) for a, b in zip(ranked.indices, plain, strict=True)]
    assert found["first_changed"] == np.mean(plain[:, 0] != ranked.indices[:, 0])
    assert found["new_in_head"] == np.mean(new)
    query = np.sum(new, axis=1).argmax()
    assert [mark == "new" for mark, _ in tiles(section(out, "changed"))[11:21]] == list(new[query])
    assert "build graph" in section(out, "cost")
    assert "all 300 queries" in out.read_text()

    pages = []
    for seed in 1, 1, 2:
        assert cli("report", ranked.path, "--out", out, "--sample", 40, "--seed", seed).code == 0
        pages.append(section(out, "change"))
    assert pages[0] == pages[1] != pages[2]
    assert "a random sample of 40 of the 300 queries (seed 2)" in out.read_text()


def test_only_queries_with_ground_truth_are_drawn(ranked, tmp_path):
    relevant = [[row[0]] if query % 100 == 0 else [] for query, row in enumerate(ranked.indices)]
    found = report(ranked.path, tmp_path / "report.html", relevant=relevant, sample=5)
    assert (found["sampled"], found["after"]["p@1"]) == (3, 1)


@pytest.mark.parametrize("new_queries", [False, True])
def test_components_and_hubs_agree_with_scipy(new_queries, tmp_path):
    features, labels = labelled_clusters(330, classes=5, spread=20)
    inputs = {"queries": features[300:] if new_queries else None}
    truth = {"labels": labels[:300], "query_labels": labels[300:] if new_queries else None}
    record = run(features[:300], results := tmp_path / "out", method="plain", **inputs, **truth)
    found = report(results, out := tmp_path / "report.html", data=features[:300], **inputs)
    lists = read_results(results)[1][:, :10]
    owners = np.repeat(np.arange(len(lists)) + 300 * new_queries, 10)
    graph = coo_array((np.ones(lists.size), (owners, lists.ravel())), (330, 330))
    members = connected_components(graph, directed=False)[1]
    sizes = np.bincount(members[:300])[np.unique(members[owners])]
    degrees = np.bincount(lists.ravel(), minlength=300)
    assert (found["components"], found["largest_component"]) == (len(sizes), sizes.max())
    assert (found["largest_hub"], found["never_listed"]) == (degrees.max(), sum(degrees == 0))
    assert tiles(section(out, "health"))[0][1] == str(degrees.argmax())
    assert f"<b>{100 * record['after']['map@100']:.2f}</b>" in section(out, "accuracy")


@pytest.mark.parametrize("count", [2, 3])
def test_the_smallest_results(count, tmp_path):
    run(items := gaussian(count), tmp_path / "out", method="plain")
    found = report(tmp_path / "out", tmp_path / "r.html", data=items, labels=[0] * count, sample=1)
    assert found["outcomes"]["map"] == {"wins": 0, "ties": 1, "losses": 0}
    assert "None of the compared queries lost" in section(tmp_path / "r.html", "worst")


@pytest.mark.parametrize("source", ["rows", "flat", "channels first", "natural order", "ids"])
def test_each_tile_has_its_own_picture(source, copied, tmp_path):
    names, images = list(map(str, range(300))), tmp_path / "images"
    if source == "rows":
        save_zarr(images, np.array(IMAGES), chunks=(64, 4, 4))
    elif source == "flat":
        images = IMAGES.reshape(300, 16) / 255
    elif source == "channels first":
        images = np.broadcast_to(SHADES[:, None, None, None], (300, 3, 5, 6))
    else:
        (images / "shoes").mkdir(parents=True)
        (images / "notes.txt").touch()
        if source == "ids":
            give_ids(copied, names := [f"photo{299 - row}" for row in range(300)])
        for name, image in zip(names, IMAGES, strict=True):
            Image.fromarray(image).save(images / f"shoes/{name}.png")
    report(copied, out := tmp_path / "report.html", images=images, sample=20)
    pictured = shades(out.read_text())
    assert len(pictured) == len(tiles(out.read_text())) > 21
    for name, shade in pictured:
        assert shade == pytest.approx(SHADES[names.index(name)], abs=4)


def test_an_id_must_fit_one_file_inside_the_folder(tmp_path):
    for name, shade in ("in/a/1.png", 10), ("in/b/1.png", 20), ("outside.png", 30):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (2, 2), shade).save(tmp_path / name)
    files = open_thumbnails(tmp_path / "in", 4)
    found = files.pictures(range(4), ["a/1", "b/1.png", "1", "../outside.png"])
    assert [None if each is None else each[0, 0, 0] for each in found] == [10, 20, None, None]
    with pytest.raises(InputError, match="2 images for 4 rows, and none is named after the id 'x'"):
        files.pictures([0], ["x"])
    (tmp_path / "in/a/1.png").write_text("no picture")
    with pytest.raises(InputError, match=r"cannot read the image .*a/1\.png"):
        files.pictures([0], ["a/1"])


def test_refusals_leave_everything_as_it_was(ranked, monkeypatch, tmp_path):
    out, mine = tmp_path / "report.html", tmp_path / "mine.html"
    report(ranked.path, out, sample=5)
    page = out.read_text()
    mine.write_text("<!doctype html>\n<p>mine")
    with pytest.raises(InputError, match="not written by `report`"):
        report(ranked.path, mine)
    for options, cause in [
        ({"images": IMAGES[1:]}, "299 images for 300 rows"),
        ({"images": np.zeros((300, 7))}, "images need numbers as rows x height x width"),
        ({"labels": ranked.labels[1:]}, "299 labels"),
        ({"data": ranked.features[::-1]}, "not what the results were made from"),
    ]:
        with pytest.raises(InputError, match=cause):
            report(ranked.path, out, **options)
    monkeypatch.setitem(sys.modules, "PIL", None)
    with pytest.raises(InputError, match=re.escape("install dask-rerank[images]")):
        report(ranked.path, out, images=IMAGES)
    assert (out.read_text(), mine.read_text()) == (page, "<!doctype html>\n<p>mine")
    assert sorted(tmp_path.iterdir()) == [mine, out]


def test_a_browser_draws_it_whole_and_keeps_ids_as_text(ranked, copied, cli, tmp_path):
    ids = [f'"><script>document.title={n}</script><img src=x>&amp;' for n in range(300)]
    labels, images = (
        save_npy(tmp_path / "l.npy", ranked.labels),
        save_npy(tmp_path / "i.npy", IMAGES),
    )
    out, results = tmp_path / "report.html", give_ids(copied, ids)
    assert cli("report", results, "--out", out, "--labels", labels, "--images", images).code == 0
    question = """{
        ids: all(".tile bdi").map(each => each.textContent),
        pictures: all("img").map(each => each.naturalWidth),
        tile: Math.min(...all(".tile").map(each => each.offsetWidth)),
        curves: all("polyline").map(each => each.getBoundingClientRect().width),
        overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
        outside: all("script, link, [src]:not([src^='data:']), [href]:not([href^='#'])").length,
        lost: all("nav a").filter(each => !page.querySelector(each.hash)).length,
    }"""
    written = [html.unescape(name) for _, name in tiles(out.read_text())]
    for seen in ask_browser(out, (1280, 375), question):
        assert seen["ids"] == written
        assert set(written) <= set(ids)
        assert seen["pictures"] == [4] * (8 * 21 + 10)
        assert seen["tile"] >= 48
        assert len(seen["curves"]) == 3
        assert min(seen["curves"]) > 100
        assert (seen["overflow"], seen["outside"], seen["lost"]) == (0, 0, 0)
