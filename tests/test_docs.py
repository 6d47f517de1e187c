"""The docs' Python examples run, their links lead somewhere, and imports follow the layers."""

import ast
import doctest
import re

import pytest

from dask_rerank import api, run
from tests.support import ROOT, gaussian

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def examples(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", [*filter(examples, PAGES)], ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(gaussian(20), "results.zarr")
    for example in examples(page):
        exec(example, {})


def test_docstring_examples_run():
    failed, attempted = doctest.testmod(api)
    assert attempted
    assert not failed


@every_page
def test_links_lead_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\(([^):#]*)#?([^):]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_imports_follow_the_documented_layers():
    table = (ROOT / "docs/architecture.md").read_text().split("## Packages")[1].split("##")[0]
    rows = [
        re.findall(r"`(\w+)`", line.split("|")[1]) for line in table.splitlines() if "| `" in line
    ]
    layer = {name: number for number, names in enumerate(rows) for name in names}
    layer |= {"__init__": 0, "__main__": 0, "version": len(rows)}
    for path in (ROOT / "dask_rerank").rglob("*.py"):
        own = path.relative_to(ROOT / "dask_rerank").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("dask_rerank."):
                assert layer[node.module.split(".")[1]] >= layer[own], (path, node.module)
