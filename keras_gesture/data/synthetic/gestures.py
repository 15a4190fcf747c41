"""Gesture templates: keyframes of hand position and pose, without scale, timing or subject.

The columns of a keyframe are:

- `POSITION`: x (right), y (down) and z (away from the camera), each from -1 to 1.
- `CURLS`: the flexion of each finger from 0 to 1, starting with the thumb.
- `SPREAD`: the abduction of the fingers, from 0 to 1.
- `ANGLES`: `ROLL`, `PITCH` and `YAW`, in radians.
- `REST`: 0 for a raised hand, 1 for a hand in its rest position.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

POSITION, CURLS, SPREAD, ANGLES, REST = slice(0, 3), slice(3, 8), 8, slice(9, 12), 12
ROLL, PITCH, YAW = 9, 10, 11
COLUMN_COUNT = 13

OPEN, FIST, POINT = (0, 0, 0, 0, 0), (1, 1, 1, 1, 1), (1, 0, 1, 1, 1)
BACKGROUND = "background"
VOCABULARY = (
    *("swipe_left", "swipe_right", "swipe_up", "swipe_down", "circle_cw", "circle_ccw"),
    *("wave", "push", "pull", "open_hand", "close_hand", BACKGROUND),
)
_SWIPE_DIRECTIONS = dict(zip(VOCABULARY, [(-1, 0), (1, 0), (0, -1), (0, 1)], strict=False))


class Gesture(NamedTuple):
    """The keyframes of one gesture.

    Args:
        keyframes: `(count, COLUMN_COUNT)`. NaN curls are sampled for each trajectory.
        smooth: If true, the hand does not decelerate at each keyframe.
        second_hand: `"rests"`, `"mirrors"`, `"follows"` or `"holds"`.
    """

    keyframes: np.ndarray
    smooth: bool = False
    second_hand: str = "rests"


def _create_keyframes(x: object, y: object = 0, z: object = 0) -> np.ndarray:
    positions = np.stack(np.broadcast_arrays(*map(np.asarray, (x, y, z))), axis=1)
    keyframes = np.zeros((len(positions), COLUMN_COUNT))
    keyframes[:, POSITION], keyframes[:, CURLS] = positions, np.nan
    return keyframes


def sample_curls(rng: Generator) -> np.ndarray:
    """Returns five finger curls: a common hand shape with probability 0.75, else a random one."""
    common = OPEN, OPEN, *[POINT] * 3, FIST, (0, 0, 1, 1, 1), (1, 0, 0, 1, 1), (0, 1, 1, 1, 1)
    if (index := rng.integers(len(common) + 3)) < len(common):
        return np.array(common[index], float)
    return np.full(5, rng.uniform(0, 0.6)) if index == len(common) else rng.integers(0, 3, 5) / 2


def sample_gesture(name: str | int, rng: Generator) -> Gesture:
    """Samples a variant of a `VOCABULARY` gesture, or returns the procedural one for an integer.

    Directions are in image coordinates.
    """
    if not isinstance(name, str):
        return _generate_procedural_gesture(name)
    if name in _SWIPE_DIRECTIONS:
        (x, y), progress = _SWIPE_DIRECTIONS[name], np.linspace(-1, 1, 7)
        arc = rng.normal(0, 0.12) * (1 - progress**2)
        keyframes = _create_keyframes(x * progress + y * arc, y * progress + x * arc)
        keyframes[:, ROLL] = x * progress * rng.uniform(0, 0.5)
        keyframes[:, YAW if x else PITCH] = progress * rng.normal(0, 0.3)
    elif name.startswith("circle"):
        revolutions = rng.uniform(0.88, 1.2) if rng.random() < 0.85 else rng.uniform(1.2, 2)
        angle = rng.uniform(0, 2 * np.pi) + np.linspace(0, 2 * np.pi * revolutions, 24)
        keyframes = _create_keyframes(np.cos(angle), np.sin(angle) * (1 if "_cw" in name else -1))
    elif name == "wave":
        signs = (-1.0) ** (np.arange(rng.integers(4, 8)) + rng.integers(2))
        keyframes = _create_keyframes(signs * rng.uniform(0.2, 0.8))
        keyframes[:, ROLL], keyframes[:, CURLS] = signs * rng.uniform(0.15, 0.55), OPEN
    elif name in ("push", "pull"):
        keyframes = _create_keyframes(0, 0, [1, -1] if name == "push" else [-1, 1])
        keyframes[:, CURLS] = OPEN if rng.random() < 0.6 else np.nan
    elif name in ("open_hand", "close_hand"):
        keyframes = _create_keyframes([0, 0])
        keyframes[:, CURLS] = [FIST, OPEN] if name == "open_hand" else [OPEN, FIST]
    else:
        keyframes = _sample_background_keyframes(rng)
    return Gesture(keyframes, smooth=name.startswith(("swipe", "circle")))


def _sample_background_keyframes(rng: Generator) -> np.ndarray:
    """Samples a non-gesture: no hand, a static hand, small or large random motion, or a transition.

    In a transition, the hand moves to or from its rest position.
    """
    amplitudes = {"absent": 0, "static": 0.05, "small": 0.15, "large": 0.9, "transition": 0}
    kind = str(rng.choice(list(amplitudes), p=[0.3, 0.15, 0.2, 0.23, 0.12]))
    count = rng.integers(5, 9) if kind in ("small", "large") else 2
    keyframes = _create_keyframes(*rng.uniform(-1, 1, (3, count)) * amplitudes[kind])
    if kind == "absent":
        keyframes[:, REST] = 1
    elif kind == "transition":
        keyframes[rng.integers(2), REST] = 1
    elif kind != "static":
        keyframes[:, ANGLES] = rng.normal(0, 0.2, (count, 3))
        if rng.random() < 0.6:
            keyframes[:, CURLS] = [sample_curls(rng) for _ in keyframes]
    return keyframes


@functools.lru_cache(4096)
def _generate_procedural_gesture(gesture_id: int) -> Gesture:
    """Returns the polyline, curve, pose sequence or oscillation that `gesture_id` seeds."""
    rng = np.random.default_rng([gesture_id, 8])
    kind = rng.choice(["polyline", "curve", "poses", "oscillation"], p=[0.45, 0.2, 0.2, 0.15])
    is_path, is_pose = kind in ("polyline", "curve"), kind == "poses"
    if kind == "polyline":
        count = int(rng.integers(3, 7))
        vertices = rng.integers(-2, 3, (count, 2)) / 2 + rng.normal(0, 0.05, (count, 2))
        if count > 3 and rng.random() < 0.35:
            vertices[-1] = vertices[0]
        keyframes = _create_keyframes(*_normalize_path(vertices).T)
    elif kind == "curve":
        phase = np.linspace(0, 2 * np.pi, 24)[:, None, None] * rng.uniform(0.3, 2, (2, 2))
        curve = np.sin(phase + rng.uniform(0, 2 * np.pi, (2, 2))) * rng.random((2, 2))
        keyframes = _create_keyframes(*_normalize_path(curve.sum(axis=2)).T)
    else:
        count = int(rng.integers(1, 3)) if is_pose else 2
        poses = _create_keyframes(*rng.uniform(-1, 1, (3, count)) * (0.3 if is_pose else 0.8))
        poses[:, ANGLES] = rng.normal(0, [0.8, 0.3, 0.5], (count, 3))
        poses[:, CURLS] = [sample_curls(rng) for _ in range(count if is_pose else 1)]
        keyframes = poses[np.arange(rng.integers(2, 4 if is_pose else 7)) % count]
    if is_path and rng.random() < 0.15:
        keyframes[:, 2] = np.linspace(rng.uniform(-1, 1), rng.uniform(-1, 1), len(keyframes))
    probabilities = [0.88, 0.06, 0.03, 0.03] if is_path else [0.55, 0.25, 0.05, 0.15]
    second_hand = rng.choice(["rests", "mirrors", "follows", "holds"], p=probabilities)
    return Gesture(keyframes, kind == "curve", str(second_hand))


def _normalize_path(points: np.ndarray) -> np.ndarray:
    """Centers `points` and scales them uniformly to fit [-1, 1]."""
    centered = points - (points.max(axis=0) + points.min(axis=0)) / 2
    return centered / np.abs(centered).max()
