"""The docs' Python examples run, and their links lead somewhere."""

import doctest
import re

import pytest

from dask_rerank import run
from dask_rerank.api import adjacency, ranking, scoring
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


@pytest.mark.parametrize("module", [adjacency, ranking, scoring])
def test_docstring_examples_run(module):
    failed, attempted = doctest.testmod(module)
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
