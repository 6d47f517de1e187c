import json
import os
from datetime import timedelta

import numpy as np
import pytest
import zarr

from dask_rerank import Index
from dask_rerank.errors import InputError
from dask_rerank.storage import versions
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.versions import POINTER

from .outputs import at_stage, damage, index_bytes, objects, result_bytes, scratch


def kept(location):
    """The versions that the pointer lists, which must be all that are stored."""
    names = [entry["name"] for entry in Index.open(location).inspect()["kept"]]
    assert sorted(names) == (Folder.at(location) / "versions").names()
    return names


def test_publish_rebuild_prune_and_roll_back(place, cli, old, new):
    index = f"{place}/index"
    first = cli("build", old.path, "--index", index)
    assert (first["status"], index_bytes(index)) == ("published", old.index)

    again = cli("build", old.path, "--index", index)
    assert (again["status"], again["version"]) == ("unchanged", first["version"])
    assert [stage["name"] for stage in again["stages"]] == ["check input", "verify"]

    second = cli("build", new.path, "--index", index)
    assert (second["status"], index_bytes(index)) == ("published", new.index)
    assert cli("verify", index) == {"version": second["version"], "chunks": len(new.index) - 1}

    assert cli("rollback", index)["version"] == first["version"]
    cli("search", index, "--out", f"{place}/out")
    assert result_bytes(f"{place}/out") == old.results
    assert "no version before" in cli("rollback", index, code=3)["error"]
    assert cli("rollback", index, "--to", second["version"])["version"] == second["version"]

    last = cli(
        "build", old.path, "--index", index, "--method", "plain", "--keep", 1, "--keep-hours", 0
    )
    assert kept(index) == [last["version"]]
    assert scratch(index) == scratch(f"{place}/out") == []


def test_data_rewritten_in_place_is_noticed(tmp_path, old):
    source = zarr.create_array(tmp_path / "data", data=np.load(old.path), compressors=None)
    first = Index.build(tmp_path / "data", tmp_path / "index")
    files = {path: path.stat() for path in (tmp_path / "data").rglob("*")}
    source[-1, -1] += 1
    for path, before in files.items():
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = Index.build(tmp_path / "data", tmp_path / "index")
    assert second.record["status"] == "published"
    assert kept(tmp_path / "index") == [first.version, second.version]


def test_data_rewritten_during_a_build_is_refused(tmp_path, old, new):
    path = tmp_path / "data.npy"
    path.write_bytes(old.path.read_bytes())
    rewrite = at_stage("partition", lambda: path.write_bytes(new.path.read_bytes()))
    with pytest.raises(InputError, match="changed while it was being read"):
        Index.build(path, tmp_path / "index", progress=rewrite)
    Index.build(path, tmp_path / "index")
    assert index_bytes(tmp_path / "index") == new.index


@pytest.mark.parametrize(
    ("options", "status"),
    [
        (("--graph-k", 5), "published"),
        (("--metric", "cosine"), "published"),
        (("--seed", 1), "published"),
        (("--graph-k", 10), "unchanged"),
        (("--threads", 1, "--memory-limit", "1GB"), "unchanged"),
    ],
)
def test_only_settings_that_matter_cause_a_rebuild(tmp_path, cli, old, options, status):
    command = ("build", old.path, "--index", tmp_path, "--method", "mr")
    cli(*command)
    assert cli(*command, *options)["status"] == status


def test_replaced_versions_stay_for_their_hours(tmp_path, old, monkeypatch):
    def build(seed):
        return Index.build(old.path, tmp_path, method="plain", seed=seed).version

    names = [build(seed) for seed in range(3)]
    assert kept(tmp_path) == names
    later = versions._now() + timedelta(hours=25)
    monkeypatch.setattr(versions, "_now", lambda: later)
    names.append(build(3))
    assert kept(tmp_path) == names[2:]


def test_a_rejected_version_is_pruned_before_the_one_rolled_back_to(tmp_path, old):
    def build(seed):
        return Index.build(old.path, tmp_path, method="plain", seed=seed, keep_hours=0).version

    good, _ = build(0), build(1)
    Index.rollback(tmp_path)
    latest = build(2)
    assert kept(tmp_path) == [good, latest]
    assert Index.rollback(tmp_path).version == good


def test_readers_keep_working_during_and_after_a_rebuild(tmp_path, old, new):
    queries = np.load(new.path)[:3]
    reader = Index.build(old.path, tmp_path)
    before, seen = reader.search(queries), []
    Index.build(
        new.path, tmp_path, progress=lambda _: seen.append(Index.open(tmp_path).search(queries))
    )
    assert len(seen) > 20
    for found in (*seen, reader.search(queries)):
        np.testing.assert_array_equal(found, before)
    reader.refresh()
    assert reader.search(queries).indices[:, 0].tolist() == [0, 1, 2]


def test_a_search_whose_version_is_pruned_moves_to_the_current_one(tmp_path, old, new):
    index = tmp_path / "index"
    Index.build(old.path, index)
    prune = at_stage("rank", lambda: Index.build(new.path, index, keep=1, keep_hours=0))
    Index.open(index, progress=prune).write_results(tmp_path / "out")
    assert result_bytes(tmp_path / "out") == new.results


def test_newer_formats_are_refused_and_left_alone(tmp_path, cli, old):
    index, out = tmp_path / "index", tmp_path / "out"
    Index.build(old.path, index).write_results(out)
    (index / POINTER).write_text(json.dumps({"format": versions.FORMAT + 1}))
    zarr.open_group(out).attrs["dask_rerank"] = {"format": 99, "kind": "results"}
    np.save(tmp_path / "labels.npy", np.arange(400) % 2)
    before = objects(tmp_path)
    for command in (
        ("inspect", index),
        ("rollback", index),
        ("build", old.path, "--index", index),
        ("evaluate", out, "--labels", tmp_path / "labels.npy"),
    ):
        assert "upgrade dask-rerank" in cli(*command, code=3)["error"]
    assert objects(tmp_path) == before


def test_rollback_refuses_a_damaged_version_and_escapes_one(tmp_path, cli, old, new):
    first, second = (Index.build(data.path, tmp_path).version for data in (old, new))
    damage(tmp_path, f"versions/{second}/manifest.json", "flipped")
    assert cli("rollback", tmp_path)["version"] == first
    cli("rollback", tmp_path, "--to", second, code=6)
    assert index_bytes(tmp_path) == old.index


def test_each_run_leaves_its_record(tmp_path, cli, old):
    index, out = tmp_path / "index", tmp_path / "out"
    command = ("build", old.path, "--index", index, "--method", "mr", "--approximate")
    built = [cli(*command), cli(*command)]
    assert [json.loads(path.read_text()) for path in sorted(index.glob("runs/*"))] == built
    assert built[0]["settings"]["graph_k"] == 10
    assert built[0]["versions"]["numpy"] == np.__version__
    assert built[0]["peak_bytes"] > 10**7
    assert 0.9 < built[0]["recall"] <= 1
    searched = cli("search", index, "--out", out)
    assert zarr.open_group(out, mode="r").attrs["dask_rerank"]["facts"]["run"] == searched
    assert 0.9 < searched["agreement"] <= 1


def test_a_config_file_serves_every_command_and_the_command_line_wins(tmp_path, cli, old):
    config = tmp_path / "nightly.toml"
    config.write_text(f'index = "{tmp_path}/index"\nmethod = "mr"\ngraph-k = 7\ntop = 3\n')
    settings = cli("build", old.path, "--config", config, "--graph-k", 4)["settings"]
    assert (settings["method"], settings["graph_k"]) == ("mr", 4)
    assert cli("search", "--config", config, "--out", tmp_path / "out")["top"] == 3


def test_refusals_have_distinct_exit_codes_and_write_nothing(tmp_path, cli, old):
    index = tmp_path / "index"
    cli("build", old.path, "--index", index, "--keep", 0, code=2)
    cli("build", tmp_path / "absent.npy", "--index", index, code=3)
    cli("build", old.path, "--index", index, "--memory-limit", "100MB", code=4)
    assert "is a file" in cli("build", old.path, "--index", __file__, code=3)["error"]
    assert "no published index" in cli("inspect", index, code=3)["error"]
    assert not index.exists()
