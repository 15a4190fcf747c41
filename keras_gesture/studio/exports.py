"""Prepares the files that the page downloads, and pushes to the Hub."""

import shutil
from pathlib import Path
from typing import Any

import keras_gesture as kg
from keras_gesture.exporting.web import write_site
from keras_gesture.studio.jobs import Job
from keras_gesture.studio.workspace import Workspace
from keras_gesture.utils.validation import check_choice

FILE_NAMES = {"keras": "gestures.keras", "stream": "gestures.onnx", "web": "gestures-web.zip"}


def get_export_path(workspace: Workspace, kind: str) -> Path:
    if kind not in FILE_NAMES:
        raise FileNotFoundError(f"`kind` must be one of {[*FILE_NAMES]}. Received: {kind!r:.60}")
    if kind == "keras":
        return workspace.get_path("model.keras")
    return workspace.get_path("exports", FILE_NAMES[kind])


def export_model(workspace: Workspace, kind: str, job: Job) -> dict[str, Any]:
    """Writes the export of `kind`, which is "stream" or "web"."""
    check_choice("kind", kind, ("stream", "web"))
    path = get_export_path(workspace, kind)
    job.report_progress("Converting and verifying. This takes a minute or two")
    with workspace.create_scratch_directory() as scratch:
        result = scratch / FILE_NAMES["stream"]
        precision = "float16" if kind == "web" else "float32"  # As in `keras-gesture export`.
        kg.export(workspace.load_model(), result, precision=precision, stream=True)
        if kind == "web":
            write_site(result, site := scratch / "site")
            result = Path(shutil.make_archive(str(site), "zip", site))
        path.parent.mkdir(exist_ok=True)
        result.replace(path)
    job.report_progress("Done")
    return {"kind": kind}


def push_model(workspace: Workspace, repo_id: str, is_public: bool, job: Job) -> dict[str, Any]:
    model = workspace.load_model()
    job.report_progress("Uploading to the Hub")
    return {"address": kg.push_to_hub(model, repo_id, private=False if is_public else None)}
