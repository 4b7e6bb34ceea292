"""Every notebook runs in a Jupyter kernel with reduced parameters, and outputs a figure."""

import os
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted(Path(__file__).parents[1].glob("notebooks/*.ipynb"))
PARAMETER_OVERRIDES = "STEPS, SCENES, LIMIT = 3, 2, 1"


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_executes_cleanly(path, tmp_path):
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    (parameter_cell,) = (cell for cell in cells if "parameters" in cell.metadata.get("tags", ()))
    parameter_cell.source += f"\n{PARAMETER_OVERRIDES}"
    (tmp_path / "notebooks").mkdir()
    NotebookClient(notebook, timeout=300).execute(
        cwd=tmp_path / "notebooks", env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]
