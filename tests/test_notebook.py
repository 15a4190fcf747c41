"""Runs the example notebook, unmodified, in a Jupyter kernel against a local mock of the Hub."""

import ast
import base64
import importlib.util
import io
import os

import numpy as np
from PIL import Image

from tests.helpers import ROOT
from tests.weights.test_hub import get_card
from tests.weights.test_hub import hub as hub


def test_notebook_trains_displays_and_uploads(hub, tmp_path, require_dependency):
    for name in ("nbclient", "ipykernel"):
        require_dependency(importlib.util.find_spec(name), f"needs {name}")
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.read(ROOT / "examples/finetune.ipynb", as_version=4)
    environment = os.environ | {
        "PYTHONPATH": str(ROOT),
        "IPYTHONDIR": str(tmp_path / "ipython"),
        "HF_ENDPOINT": hub.url,
        "HF_HOME": str(tmp_path / "huggingface"),
        "HF_HUB_CACHE": str(tmp_path / "cache"),
        "HF_HUB_DISABLE_XET": "1",
        "HF_HUB_OFFLINE": "0",
    }
    client = NotebookClient(notebook, timeout=1200, startup_timeout=600)
    client.execute(cwd=tmp_path, env=environment)

    results = {
        cell.id: output.data
        for cell in notebook.cells
        for output in cell.get("outputs", ())
        if output.output_type == "execute_result"
    }
    assert "<table" in results["evaluate"]["text/html"]
    sheet = Image.open(io.BytesIO(base64.b64decode(results["explain"]["image/png"])))
    assert sheet.width > 4 * sheet.height and np.std(sheet.convert("RGB")) > 10
    assert hub.repos["you/gestures"].private
    assert "left" in get_card(hub, "you/gestures")
    ((label, _),) = ast.literal_eval(results["reload"]["text/plain"])
    assert label == "down"  # The class of the first validation video.
