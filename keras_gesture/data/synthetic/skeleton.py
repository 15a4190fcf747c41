"""Arm and hand kinematics, in meters in camera coordinates: x right, y down, z forward.

An arm has 23 joints: shoulder, elbow and wrist, then four per finger, ordered from the thumb to the
little finger and from base to tip. The hand's local axes point toward the thumb, along the fingers
and out of the palm.
"""

import numpy as np

from keras_gesture.data.synthetic.gestures import CURLS, PITCH, ROLL, SPREAD, YAW

SHOULDER, ELBOW, WRIST = 0, 1, 2
FINGERS = np.arange(3, 23).reshape(5, 4)

KNUCKLES = np.array([[0.028, 0.090, 0], [0.008, 0.094, 0], [-0.011, 0.089, 0], [-0.029, 0.08, 0]])
BONE_LENGTHS = np.array([[43, 25, 21], [47, 29, 22], [44, 27, 22], [34, 20, 19]]) / 1000
MAX_ABDUCTION = np.array([0.25, 0.03, -0.2, -0.48])
_MAX_FLEXION = np.cumsum([1.35, 1.7, 0.9])
THUMB_ABDUCTED = np.array([[22, 20, 6], [52, 44, 12], [76, 62, 14], [96, 76, 12]]) / 1000
_THUMB_ADDUCTED = np.array([[22, 20, 6], [44, 50, 10], [52, 78, 10], [54, 103, 8]]) / 1000
_THUMB_FLEXED = np.array([[22, 20, 6], [40, 48, 20], [30, 72, 34], [6, 80, 38]]) / 1000
_ARM_BONE_LENGTH = 0.28


def normalize(vectors: np.ndarray) -> np.ndarray:
    """Scales `vectors` to unit length along the last axis."""
    return vectors / (np.sqrt((vectors * vectors).sum(axis=-1, keepdims=True)) + 1e-9)


def _orthonormalize(vectors: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """Returns the normalized component of `vectors` that is orthogonal to the unit `axis`."""
    return normalize(vectors - axis * (vectors * axis).sum(axis=-1, keepdims=True))


def solve_elbow(shoulder: np.ndarray, wrist: np.ndarray, pole_vector: np.ndarray) -> np.ndarray:
    """Two-bone inverse kinematics. The bones stretch if `wrist` is out of reach."""
    reach = wrist - shoulder
    squared_offset = _ARM_BONE_LENGTH**2 - (reach * reach).sum(axis=-1, keepdims=True) / 4
    direction = _orthonormalize(pole_vector, normalize(reach))
    return shoulder + reach / 2 + np.sqrt(squared_offset.clip(1e-4)) * direction


def compute_fingers(states: np.ndarray, forward: np.ndarray, thumb_side: float) -> np.ndarray:
    """Returns the finger joints `(time, 20, 3)` relative to the wrist.

    Args:
        states: Hand states, with the columns of a keyframe.
        forward: `(time, 3)` unit vectors along which the hand points.
        thumb_side: 1 or -1; the sign mirrors the hand.
    """
    curls, spread = states[:, CURLS], states[:, SPREAD, None]
    flexion = curls[:, 1:, None] * _MAX_FLEXION + 0.08
    abduction, cos = (MAX_ABDUCTION * spread * (1 - curls[:, 1:]))[..., None], np.cos(flexion)
    bones = np.stack([cos * np.sin(abduction), cos * np.cos(abduction), np.sin(flexion)], -1)
    joints = np.zeros((len(states), 5, 4, 3))
    joints[:, 1:, 1:] = np.cumsum(bones * BONE_LENGTHS[..., None], axis=2)
    joints[:, 1:] += KNUCKLES[:, None]
    thumb_abduction = np.maximum(spread, curls[:, 2:3])[..., None]
    extended = _THUMB_ADDUCTED + thumb_abduction * (THUMB_ABDUCTED - _THUMB_ADDUCTED)
    joints[:, 0] = extended + curls[:, :1, None] * (_THUMB_FLEXED - extended)
    return joints.reshape(-1, 20, 3) @ _compute_hand_axes(states, forward, thumb_side)


def _compute_hand_axes(states: np.ndarray, forward: np.ndarray, thumb_side: float) -> np.ndarray:
    """Returns the hand's local axes `(time, 3, 3)`. At zero angles, the palm faces the camera."""

    def rotate(a: np.ndarray, b: np.ndarray, angle: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        cos, sin = np.cos(angle)[:, None], np.sin(angle)[:, None]
        return cos * a + sin * b, cos * b - sin * a

    palm = _orthonormalize(np.array([0, 0.1, -1.0]), forward)
    side = forward[:, [1, 2, 0]] * palm[:, [2, 0, 1]] - forward[:, [2, 0, 1]] * palm[:, [1, 2, 0]]
    forward, side = rotate(forward, side, states[:, ROLL])
    side, palm = rotate(side * thumb_side, palm, states[:, YAW])
    forward, palm = rotate(forward, palm, states[:, PITCH])
    return np.stack([side, forward, palm], axis=1)
