"""Two jobs at once. The rival runs inside a progress call, which fixes the order of events."""

import json
import subprocess

import pytest

from dask_rerank import Index
from dask_rerank.errors import ConflictError, InputError
from dask_rerank.storage.folder import Folder
from dask_rerank.storage.lease import Lease
from dask_rerank.storage.ownership import WORK
from dask_rerank.storage.versions import Versions

from .outputs import at_stage, index_bytes, result_bytes, scratch
from .processes import PATIENCE_SECONDS


def stored_versions(index):
    return (Folder.at(index) / "versions").names()


def test_the_slower_of_two_builders_fails_and_can_run_again(place, old, new):
    index = f"{place}/index"
    rival = at_stage("find neighbors", lambda: Index.build(old.path, index))
    with pytest.raises(ConflictError, match="another job published"):
        Index.build(new.path, index, progress=rival)
    assert (index_bytes(index), scratch(index), len(stored_versions(index))) == (old.index, [], 1)
    Index.build(new.path, index)
    assert index_bytes(index) == new.index


def test_two_builders_of_the_same_data_both_succeed(place, old):
    index = f"{place}/index"
    rival = at_stage("build graph", lambda: Index.build(old.path, index))
    slower = Index.build(old.path, index, progress=rival)
    assert rival.acted
    assert (index_bytes(index), scratch(index)) == (old.index, [])
    assert stored_versions(index) == [slower.version]


@pytest.mark.parametrize("first_build", [True, False])
def test_the_swap_alone_stops_a_builder_that_lost_at_the_last_moment(
    place, old, monkeypatch, first_build
):
    index, swap, winners = f"{place}/index", Versions._swap, []

    def build(seed):
        return Index.build(old.path, index, method="plain", seed=seed).version

    def swap_after_a_rival(*arguments):
        monkeypatch.setattr(Versions, "_swap", swap)
        winners.append(build(2))
        return swap(*arguments)

    earlier = [] if first_build else [build(0)]
    monkeypatch.setattr(Versions, "_swap", swap_after_a_rival)
    with pytest.raises(ConflictError):
        build(1)
    assert [Index.open(index).version] == winners
    assert stored_versions(index) == earlier + winners


def test_a_build_does_not_undo_a_rollback(tmp_path, old, new):
    Index.build(old.path, tmp_path)
    Index.build(old.path, tmp_path, method="plain")
    with pytest.raises(ConflictError):
        Index.build(
            new.path, tmp_path, progress=at_stage("publish", lambda: Index.rollback(tmp_path))
        )
    assert index_bytes(tmp_path) == old.index


@pytest.mark.usefixtures("short_lease")
def test_a_second_search_into_one_output_is_refused(place, cli, old, new):
    out = f"{place}/out"
    rival = at_stage("publish", lambda: cli("run", new.path, "--out", out, code=5))
    Index.open(old.path.with_name("index"), progress=rival).write_results(out)
    assert rival.acted
    assert result_bytes(out) == old.results


@pytest.mark.usefixtures("short_lease")
def test_a_dead_search_leaves_no_lock_to_clear(bucket, cli, old):
    (Folder.at(f"{bucket}/out") / WORK).write("lock", b"a dead holder")
    cli("search", old.path.with_name("index"), "--out", f"{bucket}/out")
    assert result_bytes(f"{bucket}/out") == old.results
    assert (Folder.at(f"{bucket}/out") / WORK).names() == []


@pytest.mark.usefixtures("short_lease")
def test_a_search_suspended_while_it_commits_never_leaves_mixed_results(
    bucket, old, new, monkeypatch
):
    out = f"{bucket}/out"
    monkeypatch.setattr(Lease, "_keep", lambda _: None)
    rival = at_stage("publish", lambda: Index.open(new.path.with_name("index")).write_results(out))
    with pytest.raises(ConflictError):
        Index.open(old.path.with_name("index"), progress=rival).write_results(out)
    # The rival deleted the loser's scratch data, so none of that can have been copied.
    assert result_bytes(out) == new.results


@pytest.mark.usefixtures("short_lease")
def test_a_search_that_lost_its_lock_announces_nothing(bucket, old):
    out = f"{bucket}/out"
    steal = at_stage("publish", lambda: (Folder.at(out) / WORK).write("lock", b"a new holder"))
    with pytest.raises(ConflictError):
        Index.open(old.path.with_name("index"), progress=steal).write_results(out)
    with pytest.raises(InputError, match="unfinished"):
        result_bytes(out)


@pytest.mark.long
@pytest.mark.parametrize("place", ["disk", "seaweedfs"], indirect=True)  # moto's swap is not atomic
@pytest.mark.parametrize("same_data", [True, False])
def test_builders_in_separate_processes(place, old, new, same_data):
    for attempt in range(3):
        index = f"{place}/index{attempt}"
        inputs = (old, old if same_data else new)
        commands = [["dask-rerank", "build", d.path, "--index", index, "--json"] for d in inputs]
        jobs = [subprocess.Popen(command, stdout=subprocess.PIPE) for command in commands]
        records = [json.loads(job.communicate(timeout=PATIENCE_SECONDS)[0]) for job in jobs]
        assert {job.returncode for job in jobs} <= ({0} if same_data else {0, 5}), records
        current = Index.open(index).version
        winner = next(
            data
            for data, record in zip(inputs, records, strict=True)
            if record.get("version") == current
        )
        assert index_bytes(index) == winner.index
        assert set(stored_versions(index)) == {r["version"] for r in records if "version" in r}
