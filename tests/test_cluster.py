"""The whole job on real worker processes."""

import ipaddress
from contextlib import closing
from http.client import HTTPConnection

import dask.array as da
import numpy as np
import psutil
import pytest
from distributed import Client, LocalCluster

from dask_rerank import Resources, neighbors, rerank, run
from dask_rerank.runtime.cluster import open_cluster
from tests.support import METHODS, assert_same, labelled_clusters, read_results, save_zarr

ITEMS, LABELS = labelled_clusters(900)


def listeners(process):
    sockets = process.net_connections("inet")
    return {(process.pid, s.laddr.ip) for s in sockets if s.status == psutil.CONN_LISTEN}


def test_two_processes_on_loopback_give_the_threaded_result(tmp_path):
    driver, seen = psutil.Process(), set()
    earlier = set(driver.children(recursive=True))

    def started():
        return [child for child in driver.children(recursive=True) if child not in earlier]

    def watch(stage):
        if stage.name == "rank":
            seen.update(*map(listeners, [driver, *started()]))

    data = save_zarr(tmp_path / "items.zarr", ITEMS, chunks=(100, 3))
    options = {"labels": LABELS, "exact": False}
    record = run(data, tmp_path / "out", resources=Resources(workers=2), progress=watch, **options)

    workers = {pid for pid, _ in seen} - {driver.pid}
    assert len(workers) == record["workers"] == 2
    assert all(ipaddress.ip_address(address).is_loopback for _, address in seen)
    assert not workers & {child.pid for child in started()}
    assert record["after"] == run(ITEMS, tmp_path / "threaded", **options)["after"]
    assert_same(read_results(tmp_path / "out"), read_results(tmp_path / "threaded"))


def test_a_local_cluster_serves_nothing_over_http():
    with open_cluster(Resources(workers=1)) as cluster:
        scheduler = cluster._client.cluster.scheduler
        [worker] = scheduler.workers.values()
        for port in (scheduler.http_server.port, worker.services["dashboard"]):
            with closing(HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/health")
                assert connection.getresponse().status == 404


def test_no_process_or_listener_starts_unasked():
    driver = psutil.Process()

    def running():
        return {*driver.children(recursive=True), *listeners(driver)}

    earlier, seen = running(), []
    neighbors(ITEMS, 5, progress=lambda _: seen.append(running()))
    assert seen
    assert set().union(*seen) <= earlier


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **loopback) as started:
        yield started


@pytest.mark.parametrize("method", METHODS)
def test_the_callers_client_does_the_work_and_stays_open(method, cluster):
    queries, items = np.split(ITEMS, [300])
    expected = rerank(items, queries, method=method)
    with Client(cluster) as client:

        def executed():
            return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())

        lazy, before = da.from_array(items, (100, 3)), executed()
        assert_same(rerank(lazy, queries, method=method), expected)
        between = executed()
        assert_same(rerank(items, queries, method=method), expected)
        assert before < between < executed()
