"""Every notebook runs without a data folder, draws a plot, and is kept without its outputs."""

import nbformat
import pytest
from nbclient import NotebookClient

from tests.support import ROOT


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_plots(path, tmp_path, monkeypatch):
    monkeypatch.delenv("DASK_RERANK_DATA", raising=False)
    monkeypatch.delenv("MPLBACKEND", raising=False)  # the kernel's own puts plots into outputs
    monkeypatch.chdir(tmp_path)
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    NotebookClient(notebook, timeout=600).execute()
    assert any("image/png" in output.get("data", ()) for cell in cells for output in cell.outputs)
    assert not list(tmp_path.iterdir())
