"""Motion templates: the offsets of a hand's position and angles while it shows a gesture."""

import functools
import itertools

import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic import gestures

POINT_COUNT = 64
# `POSITION` moves the whole hand, and `TIP` moves each joint by its distance from the wrist.
POSITION, TIP, ANGLES, COLUMN_COUNT = slice(0, 3), slice(3, 6), slice(6, 9), 9
PITCH, ROLL, AZIMUTH = 6, 7, 8
_VARIANT_COUNT, _PATH_COUNT = 256, 96

SWIPES = "swipe_left", "swipe_right", "swipe_up", "swipe_down"
CIRCLES = "circle_cw", "circle_ccw"
FINGER_CIRCLES = "finger_circle_cw", "finger_circle_ccw"
LEVEL_CIRCLES = "level_circle_cw", "level_circle_ccw"  # Horizontal, as seen from above.
# Name: (column, total angle)
_TURNS = {
    "flip": (AZIMUTH, np.pi),
    "turn_cw": (ROLL, 1.4),
    "turn_ccw": (ROLL, -1.4),
    "tilt_forward": (PITCH, 1.3),
    "tilt_back": (PITCH, -1.3),
}
_OSCILLATED_COLUMNS = {"shake_y": 1, "shake_z": 2, "nod": PITCH, "twist": AZIMUTH}
OSCILLATIONS = tuple(_OSCILLATED_COLUMNS)
_PATH_IDS = (
    gesture_id
    for gesture_id in itertools.count()
    if np.isnan(gestures.sample_gesture(gesture_id, np.random.default_rng(0)).keyframes).any()
)
PATHS = tuple(f"path_{x}" for x in itertools.islice(_PATH_IDS, _PATH_COUNT))
MOTIONS = (
    *("hold", "wander", "wave", "push", "pull"),
    *(*SWIPES, *CIRCLES, *FINGER_CIRCLES, *LEVEL_CIRCLES, *_TURNS, *OSCILLATIONS, *PATHS),
)


def _interpolate_keyframes(keyframes: np.ndarray) -> np.ndarray:
    """Converts the keyframes of a `Gesture` to a template, at a nearly constant speed."""
    columns = [0, 1, 2, gestures.PITCH, gestures.ROLL, gestures.YAW]
    steps = np.linalg.norm(np.diff(keyframes[:, columns], axis=0), axis=1) ** 0.7 + 1e-3
    times = np.cumsum([0, *steps]) / steps.sum()
    template = np.zeros((POINT_COUNT, COLUMN_COUNT))
    for source, target in zip(columns, [0, 1, 2, PITCH, ROLL, AZIMUTH], strict=True):
        template[:, target] = np.interp(np.linspace(0, 1, POINT_COUNT), times, keyframes[:, source])
    return template


def _sample_template(name: str, rng: Generator) -> np.ndarray:
    template, progress = np.zeros((POINT_COUNT, COLUMN_COUNT)), np.linspace(0, 1, POINT_COUNT)
    phase = 2 * np.pi * (rng.random() + progress * rng.uniform(1.6, 4))
    if name in (*FINGER_CIRCLES, *LEVEL_CIRCLES):
        tilt = rng.uniform(-1, 1) if name in FINGER_CIRCLES else rng.normal(-np.pi / 2, 0.3)
        radius = rng.uniform(0.05, 0.3)
        sine = np.sin(phase) * (1 if name.endswith("_cw") else -1)
        circle = np.stack([np.cos(phase), sine * np.cos(tilt), sine * np.sin(tilt)], axis=1)
        template[:, TIP], template[:, POSITION] = radius * circle, rng.uniform(0.05, 0.35) * circle
    elif name in _TURNS:
        column, angle = _TURNS[name]
        template[:, column] = (progress - rng.uniform(0, 0.6)) * angle * rng.uniform(0.6, 1.1)
    elif name in OSCILLATIONS:
        template[:, _OSCILLATED_COLUMNS[name]] = np.sin(phase) * rng.uniform(0.35, 0.8)
    elif name == "wave":
        template[:, 0] = np.sin(phase) * rng.uniform(0.05, 0.6)
        template[:, ROLL] = np.sin(phase + rng.normal(0, 0.3)) * rng.uniform(0.15, 0.55)
    elif name == "wander":
        keyframes = rng.normal(0, rng.uniform(0.05, 0.4), (rng.integers(3, 8), 13))
        template = _interpolate_keyframes(keyframes)
    elif name != "hold":
        key = int(name.removeprefix("path_")) if name in PATHS else name
        template = _interpolate_keyframes(gestures.sample_gesture(key, rng).keyframes)
    if name in SWIPES:  # The wrist and the forearm turn, by an amount that varies widely.
        turn = AZIMUTH if name in SWIPES[:2] else PITCH
        template[:, turn] += (progress - 0.5) * rng.normal(0, 0.6)
    if name in SWIPES[:2] and rng.random() < 0.3:  # An arc around the elbow.
        angles = (template[:, 0] + rng.uniform(-0.7, 0.7)) * rng.uniform(0.3, 0.8)
        template[:, 1] += 1 - np.cos(angles)
        template[:, ROLL] = angles
    return template


@functools.cache
def _get_template(motion: int, variant: int) -> np.ndarray:
    rng = np.random.default_rng([motion, variant])
    return _sample_template(MOTIONS[motion], rng).astype("float32")


def sample_motions(indices: np.ndarray, rng: Generator) -> np.ndarray:
    """Returns `(count, POINT_COUNT, COLUMN_COUNT)`: a distorted variant of each of `MOTIONS`.

    Positions are in hand lengths, and directions are the image's.
    """
    count, is_path = len(indices), indices >= MOTIONS.index(PATHS[0])
    variants = np.where(is_path, 0, rng.integers(_VARIANT_COUNT, size=count))
    motions = np.stack(list(map(_get_template, indices.tolist(), variants.tolist())))
    transform = np.eye(3) * rng.uniform(0.7, 1, (count, 3, 1)) + rng.normal(0, 0.1, (count, 3, 3))
    amplitude = np.exp(rng.uniform(np.log(0.45), np.log(2.2), (count, 1, 1)))
    transform[..., :2] *= amplitude
    motions[..., POSITION] = motions[..., POSITION] @ transform.astype("float32")
    return motions
