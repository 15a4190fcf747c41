"""Imports files, and cuts long recordings into labeled clips."""

import re
import secrets
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_gesture.data import trimming
from keras_gesture.data.readers.directories import VIDEO_SUFFIXES
from keras_gesture.data.video import VideoError, open_video
from keras_gesture.data.video.images import IMAGE_SUFFIXES
from keras_gesture.studio.jobs import Job
from keras_gesture.studio.workspace import Workspace, get_file_key, write_frames
from keras_gesture.utils.confinement import check_inside, validate_name
from keras_gesture.utils.filesystem import list_visible_names

MAX_CLIP_SECONDS = 10  # A longer video is kept as a recording, to be cut.
_MAX_SEGMENT_SECONDS, _MAX_SEGMENT_COUNT, _DETECTION_FPS = 30, 500, 15
_MAX_STEM_LENGTH = 48  # With a suffix, within the 200 bytes that `validate_name` allows.


def sanitize_file_name(name: str) -> str:
    """Returns a portable form of an upload's `name`. Raises for a path or an unsupported suffix."""
    stem, dot, extension = re.sub(r'[<>:"|?*]', "_", name).rpartition(".")
    if (suffix := dot + extension.lower()) not in (*VIDEO_SUFFIXES, *IMAGE_SUFFIXES):
        raise ValueError(f"{name} is neither a video nor a photo. Use MP4, WebM, MOV, JPEG or PNG.")
    return validate_name(stem[:_MAX_STEM_LENGTH] + suffix)


def import_file(workspace: Workspace, path: Path, label: str, person: str) -> dict[str, Any]:
    """Moves in a clip of `label`, or a recording if the video is long or `label` is empty."""
    try:
        video = open_video(path)
        next(video.iterate_frames(np.arange(1)))
    except VideoError as error:
        raise VideoError(path.name, error.args[1]) from error
    if label and trimming.get_duration(video) <= MAX_CLIP_SECONDS:
        return add_clips(workspace, [(path, label)], person)
    if len(video) < 2:
        raise ValueError(f"{path.name} is a still image, and cannot be cut into clips.")
    return add_recording(workspace, path)


def add_clips(
    workspace: Workspace, files: Sequence[tuple[Path, str]], person: str
) -> dict[str, Any]:
    edit = workspace.store.add_clips(files, person)
    workspace.revision += 1
    return {"clips": [workspace.store.get_id(path) for _, path in edit.moves], "edit": edit.id}


def add_recording(workspace: Workspace, path: Path) -> dict[str, Any]:
    workspace.get_path("recordings").mkdir(exist_ok=True)
    name = f"{secrets.token_hex(4)}-{path.name}"
    path.rename(workspace.get_path("recordings", name))
    workspace.revision += 1
    return {"recording": name}


def list_recordings(workspace: Workspace) -> list[dict[str, str]]:
    directory = workspace.get_path("recordings")
    names = list_visible_names(directory) if directory.is_dir() else []
    return [
        {"id": name, "name": name.partition("-")[2], "key": get_file_key(directory / name)}
        for name in names
    ]


def find_recording(workspace: Workspace, recording_id: str) -> Path:
    path = workspace.get_path("recordings") / recording_id
    if recording_id not in [x["id"] for x in list_recordings(workspace)] or not path.is_file():
        raise FileNotFoundError(f"The recording {recording_id} no longer exists.")
    return check_inside(workspace.root, path)


def detect_segments(path: Path, job: Job) -> list[trimming.Interval]:
    video = open_video(path)
    duration = trimming.get_duration(video)

    def read_frames() -> Iterator[tuple[float, np.ndarray]]:
        for time, frame in trimming.read_interval(video, max_fps=_DETECTION_FPS):
            job.report_progress("Finding motion", time / duration)
            yield time, frame

    return trimming.find_motion_intervals(read_frames())


def cut_segments(
    workspace: Workspace,
    path: Path,
    segments: Sequence[tuple[float, float, str]],
    person: str,
    job: Job,
) -> dict[str, Any]:
    """Saves each `(start, end, label)` as a clip; either all of them or none."""
    video, files = open_video(path), []
    if not 0 < len(segments) <= _MAX_SEGMENT_COUNT:
        raise ValueError(f"Expected 1 to {_MAX_SEGMENT_COUNT} segments. Received: {len(segments)}")
    with workspace.create_scratch_directory() as scratch:
        for index, (start, end, label) in enumerate(segments):
            job.report_progress("Saving clips", index / len(segments))
            is_inside = 0 <= start < trimming.get_duration(video)
            if not (is_inside and 0 < end - start <= _MAX_SEGMENT_SECONDS):
                raise ValueError(
                    f"A segment must be inside the recording, and at most {_MAX_SEGMENT_SECONDS} s "
                    f"long. Received: start={start:.2f}, end={end:.2f}"
                )
            frames = trimming.read_interval(video, start, end)
            files.append((write_frames(scratch / f"{index}.mp4", frames), label))
        return add_clips(workspace, files, person)
