"""Synthetic training examples for GestureNet: clips and their targets."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from numpy.random import Generator

from keras_gesture.applications.gesturenet import CLIP
from keras_gesture.data.resize import resize
from keras_gesture.data.synthetic.gestures import (
    ANGLES,
    BACKGROUND,
    CURLS,
    REST,
    SPREAD,
    VOCABULARY,
    sample_curls,
)
from keras_gesture.data.synthetic.scene import MODALITIES, SceneSpec
from keras_gesture.data.synthetic.skeleton import FINGERS, WRIST
from keras_gesture.layers.tracking import X_COLUMNS, Y_COLUMNS

Batch = dict[str, np.ndarray]
PROCEDURAL_GESTURE_COUNT = 1000
KEYPOINTS = [*FINGERS[:, 3], *FINGERS[:, 1], WRIST]
GRID_SIZE = CLIP.size[0] // 8  # The height and width of the tracker's keypoint maps.
_HAND_LENGTH_METERS = 0.18
_TWO_HANDED = "mirrors", "follows"


@dataclasses.dataclass(frozen=True)
class TrainingExample:
    """A clip and its targets.

    Args:
        streams: The frames of each modality.
        track: `(frames, TRACK_WIDTH)`, the ground-truth track.
        keypoints: `(frames, len(KEYPOINTS), 2)` offsets from the palm, in hand lengths.
    """

    streams: dict[str, np.ndarray]
    track: np.ndarray
    keypoints: np.ndarray


def sample_class(rng: Generator) -> tuple[int, str | int]:
    """Returns a class index and its gesture. Procedural gestures are indexed after `VOCABULARY`."""
    if rng.random() < 0.55:
        gesture_id = int(rng.integers(PROCEDURAL_GESTURE_COUNT))
        return len(VOCABULARY) + gesture_id, gesture_id
    name = BACKGROUND if rng.random() < 0.25 else VOCABULARY[rng.integers(len(VOCABULARY))]
    return VOCABULARY.index(name), name


def sample_scene(gesture: str | int, modalities: Sequence[str], rng: Generator) -> SceneSpec:
    """Samples more wide shots for depth: unlike a webcam, a depth camera is often far away."""
    if "rgb" in modalities:
        return SceneSpec.from_gesture(gesture, rng)
    view = "facing" if rng.random() < 0.5 else None
    return SceneSpec.from_gesture(gesture, rng, view, wide_shot_probability=0.85)


def compute_targets(scene: SceneSpec, times: np.ndarray) -> TrainingExample:
    """Returns an example without frames, which is many times faster than rendering one."""
    layout, second_hand = scene.layout, scene.trajectory.second_hand
    states = scene.trajectory.interpolate(times)
    joints = layout.project(layout.pose_subject(states, second_hand, times).arms, times)
    # If both hands move, the target is the one on the right of the frame.
    if second_hand in _TWO_HANDED and layout.side < 0:
        joints = joints[:, ::-1]
    palms = joints[:, :, [WRIST, *FINGERS[1:, 0]]].mean(axis=2)
    points = np.stack([joints[:, 0, FINGERS[1, 3]], palms[:, 0], palms[:, 1]], axis=1)[..., :2]
    visible = (np.abs(points - 0.5) < 0.53).all(axis=-1) & (states[:, REST, None] < 0.85)
    visible[:, 2] &= second_hand != "rests"
    hand_length = _HAND_LENGTH_METERS * layout.body_scale
    size = hand_length * layout.focal / palms[:, 0, 2:] / layout.aspect**0.5
    columns = [visible, points[..., 0], points[..., 1], states[:, CURLS], np.log(size)]
    offsets = (joints[:, 0, KEYPOINTS, :2] - points[:, 1:2]) / size[..., None]
    return TrainingExample({}, np.hstack(columns).astype("float32"), offsets.astype("float32"))


def render_example(
    scene: SceneSpec, frame_count: int, modalities: Sequence[str], rng: Generator
) -> TrainingExample:
    """Renders `scene` with its targets. 10% of the clips are letterboxed or pillarboxed."""
    times = scene.sample_times(frame_count)
    example = compute_targets(scene, times)
    streams = scene.render(rng, times, CLIP.size, modalities).streams
    if rng.random() < 0.1:
        size, axis = CLIP.size[0], int(rng.random() < 0.7)
        padding = np.eye(2, dtype=int)[axis] * rng.integers(3, size // 5)
        for name, frames in streams.items():
            resized = np.stack([resize(frame, *(size - 2 * padding)) for frame in frames])
            streams[name] = np.pad(resized, [(0, 0), *zip(padding, padding, strict=True), (0, 0)])
        scale, columns = 1 - 2 * padding[axis] / size, (Y_COLUMNS, X_COLUMNS)[axis]
        example.track[:, columns] = 0.5 + scale * (example.track[:, columns] - 0.5)
        example.keypoints[..., 1 - axis] *= scale
    return dataclasses.replace(example, streams=streams)


def _sample_tracker_scene(rng: Generator) -> SceneSpec:
    """Samples an idle scene (20%), a gesture with random hand poses (30%), or a plain gesture."""
    scene = sample_scene(sample_class(rng)[1], ["rgb" if rng.random() < 0.55 else "depth"], rng)
    kind, keyframes = rng.random(), scene.trajectory.keyframes.copy()
    if kind < 0.2:
        return SceneSpec.idle(rng)
    if kind < 0.5:
        knots = np.linspace(0, 1, rng.integers(2, 6))
        poses = [
            [*(sample_curls(rng) if rng.random() < 0.6 else rng.random(5)), rng.random()]
            for _ in knots
        ]
        angles = rng.normal(0, [0.6, 0.45, 1.2]) + rng.normal(0, 0.35, (len(knots), 3))
        progress = scene.trajectory.times / scene.trajectory.times[-1]
        values = np.column_stack([np.interp(progress, knots, x) for x in np.c_[poses, angles].T])
        keyframes[:, CURLS], keyframes[:, SPREAD] = values[:, :5], values[:, 5]
        keyframes[:, ANGLES] += values[:, 6:]
    trajectory = scene.trajectory._replace(keyframes=keyframes)
    return SceneSpec(scene.layout, trajectory, scene.has_distractor or rng.random() < 0.1)


def generate_tracker_batch(batch_size: int, frame_count: int, seed: Sequence[int]) -> Batch:
    """Returns clips and targets for the tracker. The mask has 4x4 values per grid cell."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(batch_size):
        scene = _sample_tracker_scene(rng)
        example = render_example(scene, frame_count, MODALITIES, rng)
        targets = {
            "mask": [cv2.resize(frame, (4 * GRID_SIZE,) * 2) for frame in example.streams["mask"]],
            "track": example.track,
            "keypoints": example.keypoints,
            "two_handed": scene.trajectory.second_hand in _TWO_HANDED,
        }
        rows.append(example.streams | targets)
    return _collate(rows)


def generate_gesture_batch(
    batch_size: int, modalities: Sequence[str], render: bool, seed: Sequence[int]
) -> Batch:
    """Returns the class indices and ground-truth tracks of gestures, with clips if `render`."""
    rng, rows = np.random.default_rng(seed), []
    for _ in range(batch_size):
        label, gesture = sample_class(rng)
        scene = sample_scene(gesture, modalities, rng)
        if render:
            example = render_example(scene, CLIP.frames, modalities, rng)
        else:
            example = compute_targets(scene, scene.sample_times(CLIP.frames))
        rows.append(example.streams | {"label": label, "track": example.track})
    return _collate(rows)


def _collate(rows: Sequence[dict[str, Any]]) -> Batch:
    return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


def select_inputs(batch: dict[str, Any], modalities: Sequence[str]) -> Any:
    """Returns a model's inputs: one tensor for one modality, or a dict for several."""
    return batch[modalities[0]] if len(modalities) == 1 else {m: batch[m] for m in modalities}
