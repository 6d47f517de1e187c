"""From a folder of models to rankings, an index and a report."""

import base64
import io
import json
import re
import shutil

import numpy as np
import pytest
import trimesh
import zarr
from PIL import Image
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from dask_rerank import Index, Resources, convert, extract, neighbors, report, rerank, run
from dask_rerank.errors import DamagedError, InputError, MemoryLimitError, SettingsError
from dask_rerank.formats.opening import open_source
from dask_rerank.pipeline import extract as extracting
from tests.shapes.models import KINDS, SMALL, lopsided, model, moved, save, save_classes

FLAGS = [text for name, value in SMALL.items() for text in (f"--{name}", value)]


@pytest.fixture(scope="module")
def meshes(tmp_path_factory):
    return save_classes(tmp_path_factory.mktemp("meshes"))


@pytest.fixture(scope="module")
def features(meshes, tmp_path_factory):
    out = tmp_path_factory.mktemp("features") / "shapes.zarr"
    extract(meshes, out, **SMALL)
    return out


@pytest.fixture
def own_meshes(meshes, tmp_path):
    return shutil.copytree(meshes, tmp_path / "meshes")


def histograms(path):
    """With plain Zarr and SciPy."""
    group = zarr.open_group(path, mode="r")
    parts = tuple(group[name][:] for name in ("counts", "words", "starts"))
    return csr_array(parts, (len(parts[2]) - 1, group["leaves"].shape[0])).toarray()


def column(path, name):
    return open_source(f"{path}:{name}", name).read().tolist()


def test_rows_follow_the_sorted_paths_and_folders_are_labels(meshes, features):
    paths = sorted(path.relative_to(meshes).as_posix() for path in meshes.glob("*/*"))
    assert column(features, "ids") == paths
    assert column(features, "labels") == np.repeat(KINDS, 4).tolist()
    assert histograms(features).sum(axis=1).tolist() == [SMALL["points"]] * 12
    np.testing.assert_array_equal(open_source(features, "data").read(), histograms(features))


def test_run_uses_l1_and_finds_the_classes(features):
    record = run(features, None, labels=features, measures=["map"], top="all")
    assert record["settings"]["metric"] == "l1"
    assert record["before"]["map"] > 0.9
    expected = np.sort(cdist(*[histograms(features)] * 2, "cityblock"))[:, 1:4]
    np.testing.assert_array_equal(neighbors(features, 3).distances, expected)


def test_threads_batches_and_chunks_change_nothing(meshes, features, tmp_path, monkeypatch):
    monkeypatch.setattr(extracting, "_TASK_MODELS", 5)
    monkeypatch.setattr(extracting, "_CHUNK_ENTRIES", 16)
    extract(meshes, tmp_path / "out", resources=Resources(threads=3), **SMALL)
    np.testing.assert_array_equal(histograms(tmp_path / "out"), histograms(features))
    some = open_source(tmp_path / "out", "data").read(slice(3, 8))
    np.testing.assert_array_equal(some, histograms(features)[3:8])


@pytest.mark.long
def test_worker_processes_change_nothing(meshes, features, tmp_path):
    extract(meshes, tmp_path / "out", resources=Resources(workers=2), **SMALL)
    np.testing.assert_array_equal(histograms(tmp_path / "out"), histograms(features))


def test_a_new_mesh_is_a_query_and_an_update(features, tmp_path):
    save(moved(model("cone", 5), seed=99, scale=0.01), tmp_path / "new/copy.ply")
    save(lopsided(), tmp_path / "new/odd.obj")
    extract(tmp_path / "new", new := tmp_path / "new.zarr", vocabulary=features)
    index = Index.build(features, tmp_path / "index", method="plain")
    found = index.search(new, top=1)
    assert (found.query_ids[0], found.ids[0, 0]) == ("copy.ply", "cone/m5.off")

    assert index.update(new)["added"] == 2
    extract(tmp_path / "new/odd.obj", tmp_path / "one.zarr", vocabulary=new)
    found = index.search(tmp_path / "one.zarr", top=1)
    assert (found.ids[0, 0], found.scores[0, 0]) == ("odd.obj", 0)


def test_features_of_another_vocabulary_are_refused(meshes, features, tmp_path):
    extract(meshes / "ring", other := tmp_path / "other", **SMALL)
    convert(other, tmp_path / "converted")
    assert histograms(other).shape[1] == histograms(features).shape[1]
    index = Index.build(features, tmp_path / "index", method="plain")
    for use in (index.search, index.update, lambda queries: rerank(features, queries)):
        for given in (other, tmp_path / "converted"):
            with pytest.raises(InputError, match="another vocabulary"):
                use(given)
    with pytest.raises(SettingsError, match="made with --views 12, not 42"):
        extract(meshes, tmp_path / "out", vocabulary=features, views=42)
    with pytest.raises(InputError, match="holds no vocabulary"):
        extract(meshes, tmp_path / "out", vocabulary=tmp_path / "converted")


def test_broken_meshes_are_named_and_the_others_kept(own_meshes, features, tmp_path, cli):
    (own_meshes / "box/empty.obj").touch()
    (own_meshes / "ring/cut.off").write_text("OFF\n3 1 0\n0 0 0\n")
    command = ("extract", own_meshes, "--out", tmp_path / "out", *FLAGS)
    code, _, err = cli(*command)
    assert code == 3
    assert "2 of 14 meshes cannot be used: 'box/empty.obj' is empty; 'ring/cut.off' is cut" in err

    code, out, err = cli(*command, "--skip-broken", "--json")
    assert (code, json.loads(out)["read_before"]) == (0, 12)
    assert "skipped: 'box/empty.obj' is empty" in err
    assert list(json.loads(out)["skipped"]) == ["box/empty.obj", "ring/cut.off"]
    np.testing.assert_array_equal(histograms(tmp_path / "out"), histograms(features))
    assert column(tmp_path / "out", "labels") == column(features, "labels")

    assert cli(*command).code == 3
    assert column(tmp_path / "out", "ids") == column(features, "ids")


def test_a_flat_mesh_is_named_and_described(features, tmp_path, cli):
    sheet = trimesh.Trimesh([[0, 0, 0], [2, 0, 0], [0, 1, 0]], [[0, 1, 2]])
    path = save(moved(sheet), tmp_path / "sheet.off")
    code, out, err = cli("extract", path, "--out", tmp_path / "out", "--vocabulary", features)
    assert (code, histograms(tmp_path / "out").sum()) == (0, SMALL["points"])
    assert "'sheet.off' is flat" in err
    assert "Wrote 1 models" in out


@pytest.mark.parametrize("is_changed", [False, True])
def test_an_interrupted_job_resumes_unless_a_mesh_changed(
    own_meshes, features, tmp_path, is_changed
):
    def interrupt(stage):
        if stage.name == "describe" and stage.done:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        extract(own_meshes, tmp_path / "out", progress=interrupt, **SMALL)
    if is_changed:
        save(lopsided(), own_meshes / "box/m0.off")
    record = extract(own_meshes, tmp_path / "out", **SMALL)
    reused = {stage["name"] for stage in record["stages"] if stage["reused"]}
    assert reused == (set() if is_changed else {"sample", "learn vocabulary", "describe"})
    assert record["read_before"] == 12 - is_changed
    assert np.array_equal(histograms(tmp_path / "out"), histograms(features)) != is_changed
    assert not (tmp_path / "out/.dask-rerank").exists()


def test_a_cla_file_is_joined_by_the_number_in_each_name(own_meshes, features, tmp_path):
    cla = tmp_path / "test.cla"
    cla.write_text("PSB 1\n2 13\nodd 0 6\n11 9 7 5 3 1\neven 0 7\n0 2 4 6 8 10 12\n")
    numbers = [int(re.search(r"\d+", name)[0]) for name in column(features, "ids")]
    expected = [("even", "odd")[number % 2] for number in numbers]
    extract(own_meshes, tmp_path / "out", labels=cla, vocabulary=features)
    assert column(tmp_path / "out", "labels") == expected
    joined, listed = (run(features, None, labels=each, method="plain") for each in (cla, expected))
    assert joined["after"] == listed["after"]

    for name, cause in (("m99.off", "lacks 1 of 13 ids"), ("m1_v2.off", "exactly one")):
        save(lopsided(), own_meshes / name)
        with pytest.raises(InputError, match=cause):
            extract(own_meshes, tmp_path / "out", labels=cla, vocabulary=features)


def test_labels_by_position_count_the_skipped_files(features, tmp_path):
    for name in "ac":
        save(lopsided(), tmp_path / f"meshes/{name}.off")
    (tmp_path / "meshes/b.off").touch()
    options = {"labels": [7, 8, 9], "vocabulary": features, "skip_broken": True}
    extract(tmp_path / "meshes", tmp_path / "out", **options)
    assert column(tmp_path / "out", "labels") == [7, 9]


def test_a_job_that_cannot_work_is_refused_at_once(meshes, features, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for error, cause, arguments, options in (
        (InputError, "holds no mesh", (tmp_path, tmp_path / "out"), {}),
        (InputError, "does not exist", (tmp_path / "lost", tmp_path / "out"), {}),
        (InputError, "notes.txt", (meshes, tmp_path), {}),
        (InputError, "overlaps", (meshes, meshes), {}),
        (InputError, "overlaps", (meshes, features), {"vocabulary": features}),
        (SettingsError, "--views", (meshes, tmp_path / "out"), {"views": 10**6}),
        (
            MemoryLimitError,
            "needs --memory-limit",
            (meshes, tmp_path / "out"),
            {"resources": Resources(memory_limit="400MB")},
        ),
    ):
        with pytest.raises(error, match=cause):
            extract(*arguments, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


def test_a_small_file_of_too_many_triangles_is_refused_with_the_limit(tmp_path):
    scene = trimesh.Scene({"ball": trimesh.creation.icosphere(4)})
    for number in range(199):
        scene.graph.update(f"copy {number}", geometry="ball", translation=[number, 0, 0])
    path, resources = save(scene, tmp_path / "balls.glb"), Resources(memory_limit="700MB")
    with pytest.raises(MemoryLimitError, match=r"1,024,000 triangles of 'balls\.glb' need"):
        extract(path, tmp_path / "out", resources=resources, **SMALL)


def test_a_lost_chunk_is_an_error_and_no_row_of_zeros(features, tmp_path):
    copy = shutil.copytree(features, tmp_path / "copy")
    (copy / "counts/c/0").unlink()
    with pytest.raises(DamagedError, match="counts/c/0 is missing"):
        rerank(copy)


def pictures_in(page):
    found = set(re.findall(r"data:image/webp;base64,([\w+/=]+)", page.read_text()))
    return [np.asarray(Image.open(io.BytesIO(base64.b64decode(each)))) for each in found]


def test_the_report_shows_the_models(own_meshes, features, tmp_path):
    extract(own_meshes, tmp_path / "out", vocabulary=features)
    run(tmp_path / "out", results := tmp_path / "results", top=5)
    report(results, page := tmp_path / "report.html")
    shown = pictures_in(page)
    assert len(shown) > 1
    for picture in shown:
        is_model = picture[..., 3] > 128
        assert 0.05 < is_model.mean() < 0.8
        assert np.ptp(picture[is_model][:, 2]) > 10  # it is shaded

    elsewhere = own_meshes.rename(tmp_path / "elsewhere")
    report(results, page)
    assert not pictures_in(page)
    report(results, page, images=elsewhere)
    assert len(pictures_in(page)) == len(shown)
