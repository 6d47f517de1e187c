import numpy as np
import pytest

from dask_rerank import Index
from dask_rerank.errors import DamagedError
from dask_rerank.storage.bundles import read_bundle, write_bundle
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.versions import POINTER

from .outputs import Stopped, at_stage, damage, index_bytes, result_bytes, scratch, stop

KINDS = ("truncated", "flipped", "missing")


def test_a_damaged_chunk_is_an_error_until_a_rebuild_repairs_it(place, cli, old):
    index = f"{place}/index"
    chunk = f"versions/{Index.build(old.path, index).version}/items/rows/c/1"
    whole = bytes(Folder.at(index).read(chunk))
    for how in KINDS:
        Folder.at(index).write(chunk, whole)
        damage(index, chunk, how)
        assert "items/rows" in cli("verify", index, code=6)["error"]
        cli("search", index, "--out", f"{place}/out", code=6)
    assert cli("build", old.path, "--index", index)["status"] == "published"
    cli("search", index, "--out", f"{place}/out")
    assert (index_bytes(index), result_bytes(f"{place}/out")) == (old.index, old.results)


@pytest.mark.parametrize("how", KINDS)
def test_verify_notices_damage_to_any_object(tmp_path, old, how):
    version = Index.build(old.path, tmp_path, method="mr").version
    names = [path for path in (tmp_path / "versions" / version).rglob("*") if path.is_file()]
    assert len(names) > 20
    for path in names:
        whole = path.read_bytes()
        damage(path.parent, path.name, how)
        with pytest.raises(DamagedError):
            Index.open(tmp_path).verify()
        path.write_bytes(whole)


@pytest.mark.parametrize("how", ["truncated", "flipped"])
def test_a_damaged_pointer_is_not_taken_for_an_empty_index(tmp_path, cli, old, how):
    cli("build", old.path, "--index", tmp_path, "--method", "plain")
    damage(tmp_path, POINTER, how)
    assert POINTER in cli("inspect", tmp_path, code=6)["error"]
    cli("build", old.path, "--index", tmp_path, code=6)


def test_no_flipped_byte_of_a_bundle_goes_unnoticed():
    folder = Folder.in_memory()
    write_bundle(folder, "bundle", {"values": np.arange(3)})
    whole = bytes(folder.read("bundle"))
    for at in range(len(whole)):
        folder.write("bundle", whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(DamagedError):
            read_bundle(folder, "bundle")


@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize(
    ("stage", "part"),
    [
        ("store items", "/data/partition/"),
        ("store items", "/data/leaves/"),
        ("build graph", "/done/partition/cells/"),
        ("build graph", "/index/items/neighbors/"),
        ("publish", "/index/items/features/"),
    ],
)
def test_a_build_does_not_trust_damaged_scratch_data(tmp_path, old, stage, part, how):
    with pytest.raises(Stopped):
        Index.build(old.path, tmp_path, progress=at_stage(stage, stop))
    damage(tmp_path, next(name for name in scratch(tmp_path) if part in name), how)
    Index.build(old.path, tmp_path)
    assert index_bytes(tmp_path) == old.index


@pytest.mark.parametrize("how", KINDS)
@pytest.mark.parametrize(
    ("stage", "part"), [("store results", "/data/rank/"), ("publish", "/results/scores/")]
)
def test_a_search_does_not_trust_damaged_scratch_data(tmp_path, old, stage, part, how):
    index = old.path.with_name("index")
    with pytest.raises(Stopped):
        Index.open(index, progress=at_stage(stage, stop)).write_results(tmp_path)
    damage(tmp_path, next(name for name in scratch(tmp_path) if part in name), how)
    Index.open(index).write_results(tmp_path)
    assert result_bytes(tmp_path) == old.results


@pytest.mark.parametrize("how", KINDS)
def test_a_chunk_damaged_during_a_build_is_never_published(tmp_path, old, new, how):
    def spoil():
        damage(tmp_path, next(n for n in scratch(tmp_path) if "/index/items/features/" in n), how)

    Index.build(old.path, tmp_path)
    with pytest.raises(DamagedError):
        Index.build(new.path, tmp_path, progress=at_stage("build graph", spoil))
    assert index_bytes(tmp_path) == old.index
    Index.build(new.path, tmp_path)
    assert index_bytes(tmp_path) == new.index
