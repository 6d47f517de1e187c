"""Each command, its options and what it prints."""

import json
import os
import pty
import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from dask_rerank import __version__, neighbors, rerank
from tests.support import (
    COMMAND,
    METHODS,
    assert_same,
    labelled_clusters,
    read_results,
    run_process,
    save_npy,
    save_zarr,
    snapshot,
)

ITEMS, LABELS = labelled_clusters(200)
COMMANDS = (
    "demo",
    "convert",
    "extract",
    "export",
    "show",
    "report",
    "run",
    "build",
    "search",
    "neighbors",
    "evaluate",
    "inspect",
    "verify",
    "rollback",
)


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_zarr("items.zarr", ITEMS)
    save_npy("labels.npy", LABELS)
    save_npy("queries.npy", ITEMS[:9] + 0.5)
    save_npy("query-labels.npy", LABELS[:9])


@pytest.fixture
def succeed(cli):
    def run(line):
        code, out, err = cli(*line.split())
        assert code == 0, err
        return json.loads(out) if "--json" in line else out

    return run


def test_the_demo_shows_a_gain_and_leaves_no_files(succeed, tmp_path):
    before = snapshot(tmp_path)
    plain, reranked = re.search(r"map\S*\s+([\d.]+)\s+([\d.]+)", succeed("demo")).groups()
    assert float(reranked) > float(plain) + 10
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("method", METHODS)
def test_run_and_build_then_search_equal_the_python_call(method, succeed):
    succeed(f"run items.zarr --out ran --method {method} --top 20")
    succeed(f"build items.zarr --index index --method {method}")
    succeed("search index --out searched --top 20")
    expected = rerank(ITEMS, method=method, top=20)
    assert_same(read_results("ran"), expected)
    assert_same(read_results("searched"), expected)


def test_the_papers_symbols_reach_the_method(succeed):
    succeed(
        "run items.zarr --queries queries.npy --out out --method trusted --metric l1 --top all "
        "--graph-k 6 --window 4 --mu 0.5 --sigma 3 --solver global"
    )
    papers = {"method": "trusted", "graph_k": 6, "window": 4, "mu": 0.5, "sigma": 3}
    expected = rerank(ITEMS, "queries.npy", metric="l1", top="all", solver="global", **papers)
    assert_same(read_results("out"), expected)


def test_neighbors_writes_indices_and_distances(succeed):
    assert succeed("neighbors items.zarr --out out --k 7 --metric cosine --exact --json")["exact"]
    assert_same(read_results("out", "distances"), neighbors(ITEMS, 7, metric="cosine"))


def test_labels_give_a_table_that_evaluate_reproduces(succeed):
    labels = "--labels labels.npy --query-labels query-labels.npy"
    table = succeed(f"run items.zarr --queries queries.npy --out out {labels}")
    values = succeed(f"evaluate out {labels} --measure map@100 p@10 --measure p@1 --json")
    assert values.keys() == {"map@100", "p@10", "p@1"}
    for name, value in values.items():
        assert re.search(rf"{name}\s+[\d.]+\s+{100 * value:.2f}", table)
        assert re.search(rf"{name}\s+{100 * value:.2f}", succeed(f"evaluate out {labels}"))


def test_an_index_can_be_inspected_verified_and_rolled_back(succeed):
    first = succeed("build items.zarr --index index --method plain --json")
    assert "Unchanged" in succeed("build items.zarr --index index --method plain")
    assert "Published" in succeed("build items.zarr --index index --method mr")
    assert "method mr" in succeed("inspect index")
    assert succeed("verify index --json")["chunks"] > 0
    assert succeed("rollback index --json")["version"] == first["version"]
    assert succeed("inspect index --json")["settings"]["method"] == "plain"


@pytest.mark.parametrize("method", METHODS)
def test_a_reused_output_is_never_stale(method, succeed):
    line = f"run items.zarr --out out --method {method} --top 10"
    succeed(line)
    save_zarr("items.zarr", ITEMS[::-1])
    succeed(line)
    assert_same(read_results("out"), rerank(ITEMS[::-1], method=method, top=10))
    succeed(f"{line} --metric cosine --top 4")
    assert_same(read_results("out"), rerank(ITEMS[::-1], method=method, metric="cosine", top=4))


def test_a_rebuilt_index_follows_a_change_of_one_value(succeed):
    succeed("build items.zarr --index index --method plain")
    changed = ITEMS.copy()
    changed[-1, -1] = 50
    save_zarr("items.zarr", changed)
    succeed("build items.zarr --index index --method plain")
    succeed("search index --out out")
    assert_same(read_results("out"), rerank(changed, method="plain"))


def test_the_command_line_wins_over_the_config_file(succeed):
    Path("job.toml").write_text(
        'method = "mr"\ngraph-k = 4\ntop = 7\nexact = true\nout = "out"\n'
        'labels = "labels.npy"\nmeasure = ["p@2"]\n'
    )
    record = succeed("run items.zarr --config job.toml --top 5 --json")
    assert record["after"].keys() == {"p@2"}
    assert_same(read_results("out"), rerank(ITEMS, method="mr", graph_k=4, top=5))


@pytest.mark.parametrize(
    "line",
    [
        "run items.zarr --out out --labels labels.npy",
        "build items.zarr --index other",
        "search index --out out --queries queries.npy",
        "neighbors items.zarr --out out --k 5",
    ],
)
def test_a_dry_run_prints_a_plan_and_writes_nothing(line, succeed, tmp_path):
    succeed("build items.zarr --index index --method plain")
    before = snapshot(tmp_path)
    assert "memory a task" in succeed(f"{line} --dry-run")
    assert succeed(f"{line} --dry-run --json")["disk_bytes"] > 0
    assert snapshot(tmp_path) == before


def test_a_log_gets_plain_lines(cli):
    err = cli("run", "items.zarr", "--out", "out").err
    lines = [
        re.fullmatch(r"[\d:]{8} ([a-z ]+): (\d+)/\2 tasks, [\d.]+ s", x) for x in err.splitlines()
    ]
    assert all(lines), err
    assert {"find neighbors", "build graph", "rank"} <= {line[1] for line in lines}


def test_a_terminal_gets_bars():
    ours, theirs = pty.openpty()
    line = [*COMMAND, "neighbors", "items.zarr", "--out", "out", "--k", "5"]
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100", "PYTHONUTF8": "1"}
    with subprocess.Popen(line, stderr=theirs, stdout=subprocess.PIPE, env=environment) as process:
        os.close(theirs)
        shown = b""
        with os.fdopen(ours, "rb", 0) as terminal, suppress(OSError):  # its end is an error
            while part := terminal.read(4096):
                shown += part
        assert process.stdout.read().startswith(b"Ranked 200 queries")
    assert process.returncode == 0
    assert re.search("find neighbors.*━", shown.decode())


def test_the_library_is_silent():
    script = "import dask_rerank; dask_rerank.run('items.zarr', 'out', labels='labels.npy')"
    assert run_process(sys.executable, "-c", script) == (0, "", "")


def test_help_loads_nothing_heavy():
    _, out, imports = run_process(sys.executable, "-X", "importtime", *COMMAND[1:], "run", "--help")
    loaded = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "--method" in out
    assert "typer" in loaded
    assert not loaded & {"numba", "dask", "distributed", "zarr", "numpy", "sklearn"}


@pytest.mark.parametrize("command", COMMANDS)
def test_help_lists_and_explains_every_command(command, succeed):
    assert command in succeed("")
    assert f"dask-rerank {command}" in succeed(f"{command} --help")


def test_the_version_is_printed(succeed):
    assert succeed("--version") == f"dask-rerank {__version__}\n"
