"""The examples run. The notebooks draw their pictures, and are stored without them."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from PIL import Image
from skimage import data

EXAMPLES = Path(__file__).parent.parent / "examples"
# What each notebook's text tells the reader to expect.
CLAIMS = {
    "natural-images": "assert len(units) >= 3 and page.exists()",
    "digits": "assert 2 < results['MCA']['parts a digit'] < results['NMF']['parts a digit']",
    "cochleagram": "assert set(units[units['share'] > 0.6]['source']) == set(sources)",
    "gene-programs": "assert sorted(top.feature.str[:2]) == sorted(['T-', 'B-', 'NK', 'cy'] * 5)",
    "signatures": "assert sorted(found) == ['A', 'B', 'C', 'unmatched']",
    "movie": "assert correlations.min() > 0.98",
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.append(nbformat.v4.new_code_cell(CLAIMS[path.stem]))
    NotebookClient(notebook, timeout=250, resources={"metadata": {"path": tmp_path}}).execute()
    told = ""
    for cell in (cell for cell in notebook.cells if cell.cell_type == "code"):
        told += "".join(output.get("text", "") for output in cell.outputs)
        if re.search(r"plot_fields\(|plot_amplitudes\(|causes\.png", cell.source):
            assert sum("image/png" in output.get("data", ()) for output in cell.outputs) == 1
    assert "Warning" not in told
    is_quiet = re.search(r"progress=False|train_model\(", path.read_text("utf-8"))
    assert ("free energy" in told) == (not is_quiet)


def test_a_custom_model_on_one_rank_and_on_two(python, tmp_path):
    script = EXAMPLES / "custom_model.py"
    alone, shared = (python("-m", "mpi4py", script, ranks=n, cwd=tmp_path) for n in (None, 2))
    assert alone.returncode == shared.returncode == 0, alone.stderr + shared.stderr
    assert alone.stdout == shared.stdout and "found 16 of 16" in alone.stdout
    text, manual = script.read_text("utf-8"), (EXAMPLES.parent / "docs/api.md").read_text("utf-8")
    for module, imported in re.findall(r"from (mca_mpi\S*) import (.*)", text):
        assert all(f"{module}.{name}`" in manual for name in imported.split(", "))
    assert len(text.splitlines()) <= 200


def test_a_custom_model_that_falls_short_exits_with_1(python, tmp_path):
    text = (EXAMPLES / "custom_model.py").read_text("utf-8")
    (tmp_path / "few.py").write_text(text.replace("MCA(len(bars)", "MCA(3"), "utf-8")
    done = python("few.py", cwd=tmp_path)
    assert done.returncode == 1 and re.search(r"found [0-3] of 16", done.stdout), done.stderr


def test_the_rules_are_compared_with_amplitudes(python, tmp_path):
    Image.fromarray(data.camera()).save(tmp_path / "a.png")
    cells = "nx_lo,nx_hi,ny_lo,ny_hi,count\n0.1,0.3,0.1,0.3,2\n0.3,1,0.3,1,5\n"
    (tmp_path / "cells.csv").write_text(cells)
    words = "a.png --cells cells.csv --patches 300 --patch-size 8 --units 5 --iterations 3"
    done = python(EXAMPLES / "amplitudes_on_scenes.py", *words.split(), cwd=tmp_path)
    assert "2 of 7 cells" in done.stdout, done.stderr
    assert len(re.findall(r"(max|sum) +(4|64) +-[\d.]+ ± [\d.]+", done.stdout)) == 4
