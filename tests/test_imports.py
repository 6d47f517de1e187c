"""Imports point one way: down the layers of docs/architecture.md, and never in a circle."""

import ast
import re
from graphlib import TopologicalSorter

from tests.support import ROOT

PACKAGE = ROOT / "dask_rerank"
MODULES = {path.relative_to(PACKAGE).with_suffix("").parts: path for path in PACKAGE.rglob("*.py")}


def imported_by(path):
    """Also within functions."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("dask_rerank."):
            parts = tuple(node.module.split(".")[1:])
            for name in node.names:
                yield next(
                    m for m in ((*parts, name.name), parts, (*parts, "__init__")) if m in MODULES
                )


IMPORTS = {module: set(imported_by(path)) for module, path in MODULES.items()}


def test_a_package_imports_only_from_the_rows_below_it():
    table = (ROOT / "docs/architecture.md").read_text().split("## Packages")[1].split("##")[0]
    rows = [re.findall(r"`(\w+)`", row) for row in re.findall(r"^\| (`[^|]*)", table, re.MULTILINE)]
    layer = {name: number for number, names in enumerate(rows) for name in names}
    layer |= {"__init__": -1, "__main__": -1}
    for module, imports in IMPORTS.items():
        for other in imports:
            assert other[0] == module[0] or layer[other[0]] > layer[module[0]], (module, other)


def test_no_modules_import_each_other():
    order = list(TopologicalSorter(IMPORTS).static_order())
    assert order.index(("arrays",)) < order.index(("cli", "main"))


def test_kernels_know_neither_dask_nor_zarr():
    for module, path in MODULES.items():
        if module[0] == "kernels":
            assert not re.search(
                r"^(from|import) (dask|distributed|zarr)\b", path.read_text(), re.M
            )
