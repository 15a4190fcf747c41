"""The page's JSON requests. Each command is a function of the workspace and the request body."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

from keras_gesture.data.trimming import get_duration
from keras_gesture.data.video import open_video
from keras_gesture.metadata import find_background_label
from keras_gesture.studio import exports, recordings
from keras_gesture.studio.errors import describe_error
from keras_gesture.studio.fields import get_field, get_strings
from keras_gesture.studio.workspace import Workspace


def get_status(workspace: Workspace) -> dict[str, Any]:
    """Returns what the page polls: enough to know whether its state is out of date."""
    job = workspace.jobs.job
    return {"job": job and dataclasses.asdict(job), "revision": workspace.revision}


def get_state(workspace: Workspace) -> dict[str, Any]:
    state = get_status(workspace) | {"directory": str(workspace.root), "error": ""}
    try:
        state |= workspace.describe_clips()
    except (ValueError, OSError) as error:
        state |= {"labels": [], "clips": [], "isStale": False, "error": describe_error(error)}
    history, trash = workspace.store.history[-1:], workspace.get_path("trash")
    return state | {
        "background": find_background_label(state["labels"]),
        "recordings": recordings.list_recordings(workspace),
        "results": workspace.results,
        "lastEdit": next(({"id": x.id, "description": x.description} for x in history), None),
        "hasTrash": any(path.is_file() for path in trash.rglob("*")),
    }


def add_class(workspace: Workspace, body: Any) -> dict[str, Any]:
    """Adds a class. The first one brings a background class, as in `keras-gesture record`."""
    is_first = not workspace.store.read_catalog().class_names
    label = workspace.store.add_class(get_field(body, "label", str))
    if is_first:
        workspace.store.add_class("background")
    return {"label": label}


def rename_class(workspace: Workspace, body: Any) -> None:
    with workspace.pause_training():
        workspace.store.rename_class(
            get_field(body, "label", str), get_field(body, "newLabel", str)
        )


def delete_class(workspace: Workspace, body: Any) -> None:
    with workspace.pause_training():
        workspace.store.delete_class(get_field(body, "label", str))


def move_clips(workspace: Workspace, body: Any) -> None:
    clip_ids, label = get_strings(body, "clips"), get_field(body, "label", str)
    options = {name: get_field(body, name, str) for name in ("person", "stem") if name in body}
    with workspace.pause_training():
        workspace.store.move_clips(clip_ids, label, **options)


def delete_clips(workspace: Workspace, body: Any) -> None:
    with workspace.pause_training():
        workspace.store.delete_clips(get_strings(body, "clips"))


def undo_edit(workspace: Workspace, body: Any) -> None:
    with workspace.pause_training():
        workspace.store.undo(get_field(body, "edit", str))


def empty_trash(workspace: Workspace, _: Any) -> None:
    workspace.empty_trash()


def open_recording(workspace: Workspace, body: Any) -> dict[str, Any]:
    path = recordings.find_recording(workspace, get_field(body, "recording", str))
    return {"duration": get_duration(open_video(path))}


def delete_recording(workspace: Workspace, body: Any) -> None:
    path = recordings.find_recording(workspace, get_field(body, "recording", str))
    workspace.store.delete_file(path, "Deleted a recording")


def detect_segments(workspace: Workspace, body: Any) -> dict[str, Any]:
    path = recordings.find_recording(workspace, get_field(body, "recording", str))
    return {"job": workspace.jobs.start("detect", partial(recordings.detect_segments, path)).id}


def cut_segments(workspace: Workspace, body: Any) -> dict[str, Any]:
    path = recordings.find_recording(workspace, get_field(body, "recording", str))
    segments = [
        (get_field(x, "start", float), get_field(x, "end", float), get_field(x, "label", str))
        for x in get_field(body, "segments", list)
    ]
    task = partial(
        recordings.cut_segments, workspace, path, segments, get_field(body, "person", str)
    )
    return {"job": workspace.jobs.start("cut", task).id}


def start_training(workspace: Workspace, _: Any) -> dict[str, Any]:
    return {"job": workspace.start_training().id}


def export_model(workspace: Workspace, body: Any) -> dict[str, Any]:
    task = partial(exports.export_model, workspace, get_field(body, "kind", str))
    return {"job": workspace.jobs.start("export", task).id}


def push_model(workspace: Workspace, body: Any) -> dict[str, Any]:
    repo_id, is_public = get_field(body, "repo", str), get_field(body, "isPublic", bool)
    task = partial(exports.push_model, workspace, repo_id, is_public)
    return {"job": workspace.jobs.start("push", task).id}


def cancel_job(workspace: Workspace, _: Any) -> None:
    workspace.jobs.cancel()


COMMANDS: dict[str, Callable[[Workspace, Any], dict[str, Any] | None]] = {
    command.__name__: command
    for command in (
        *(add_class, rename_class, delete_class, move_clips, delete_clips, undo_edit, empty_trash),
        *(open_recording, delete_recording, detect_segments, cut_segments),
        *(start_training, export_model, push_model, cancel_job),
    )
}
