"""Hand poses, and the forward kinematics of MediaPipe's 21 landmarks.

The axes are those of `skeleton`: toward the thumb, along the fingers, and out of the palm. The
columns of a pose are:

- `KNUCKLE_FLEXION`, `FINGER_FLEXION`: the angles of each finger's first and second joint.
- `SPREAD`: the abduction of the fingers, from 0 to 1.
- `THUMB`: weights of the thumb templates, which sum to 1.
- `CONTACT`: for each finger, the fraction of the gap to its tip that the thumb closes.
"""

import itertools

import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic import skeleton

KNUCKLE_FLEXION, FINGER_FLEXION, SPREAD = slice(0, 4), slice(4, 8), 8
THUMB, CONTACT, COLUMN_COUNT = slice(9, 15), slice(15, 19), 19
HAND_LENGTH = 0.18  # In meters. Joints are returned in this unit.

_THUMB_MILLIMETERS = {
    "out": skeleton.THUMB_ABDUCTED * 1000,
    "beside": [[28, 21, 10], [48, 53, 14], [53, 81, 15], [54, 104, 15]],
    "over_fingers": [[27, 23, 14], [44, 58, 28], [32, 84, 44], [6, 90, 50]],
    "across_palm": [[26, 21, 14], [36, 50, 28], [14, 66, 36], [-12, 68, 36]],
    "on_index": [[28, 22, 10], [50, 56, 18], [53, 86, 26], [40, 106, 34]],
    "opposed": [[26, 18, 14], [44, 42, 36], [52, 64, 54], [54, 86, 66]],
}
_THUMBS = np.array(list(_THUMB_MILLIMETERS.values()), "float32") / 1000
_CONTACT_WEIGHTS = np.array([0, 0.25, 0.6, 1], "float32")[:, None]
# (first joint, second joint) in radians, by a finger's letter in a pose's name.
_FLEXIONS = {
    "1": (0.05, 0.08),  # Extended.
    "0": (1.1, 1.7),  # Curled into the palm.
    "r": (0.3, 0.5),  # Relaxed.
    "o": (0.7, 0.95),  # Arched to meet the thumb.
    "h": (0.1, 1.35),  # Hooked.
    "f": (1.2, 0.15),  # Folded at the knuckle.
}


def _create_pose(fingers: str, thumb: str, spread: float = 0.7, contact: int = -1) -> np.ndarray:
    pose = np.zeros(COLUMN_COUNT, "float32")
    pose[KNUCKLE_FLEXION], pose[FINGER_FLEXION] = np.transpose([_FLEXIONS[x] for x in fingers])
    pose[SPREAD] = spread
    pose[THUMB] = [name == thumb for name in _THUMB_MILLIMETERS]
    pose[CONTACT] = np.arange(4) == contact
    return pose


# A name of five digits tells which fingers are extended, starting with the thumb.
_POSES = {
    thumb + fingers: _create_pose(fingers, "out" if thumb == "1" else "over_fingers")
    for thumb in "01"
    for fingers in map("".join, itertools.product("01", repeat=4))
} | {
    "01111": _create_pose("1111", "across_palm"),
    "flat": _create_pose("1111", "beside", spread=0),
    "two_together": _create_pose("1100", "over_fingers", spread=-0.2),
    "fist_thumb_beside": _create_pose("0000", "on_index"),
    "ok": _create_pose("o111", "opposed", contact=0),
    "middle_contact": _create_pose("1o11", "opposed", contact=1),
    "ring_contact": _create_pose("11o1", "opposed", contact=2),
    "little_contact": _create_pose("111o", "across_palm", contact=3),
    "pinch": _create_pose("o000", "opposed", contact=0),
    "open_pinch": _create_pose("r000", "opposed"),
    "ring": _create_pose("oooo", "opposed", spread=0, contact=1),
    "beak": _create_pose("ffff", "opposed", spread=0, contact=1),
    "folded": _create_pose("ffff", "beside", spread=0),
    "claw": _create_pose("hhhh", "out"),
    "hook": _create_pose("h000", "over_fingers"),
    "relaxed": _create_pose("rrrr", "beside", spread=0.3),
    "cupped": _create_pose("oooo", "beside", spread=0.2),
}
POSES = tuple(_POSES)
_TEMPLATES = np.stack(list(_POSES.values()))
_IS_EXTENDED = (_TEMPLATES[:, KNUCKLE_FLEXION] + _TEMPLATES[:, FINGER_FLEXION]) < 0.5
_HAS_THUMB_OUT = _TEMPLATES[:, THUMB][:, 0] == 1
EXTENDED_COUNTS = _IS_EXTENDED.sum(axis=1) + (_HAS_THUMB_OUT | (np.array(POSES) == "flat"))


def sample_poses(indices: np.ndarray, rng: Generator) -> np.ndarray:
    """Returns `(count, COLUMN_COUNT)`: one person's version of each of `POSES[indices]`."""
    poses, count = _TEMPLATES[indices], len(indices)
    is_curled = poses[:, FINGER_FLEXION] > 1.5
    has_extended = _IS_EXTENDED[indices].any(axis=1, keepdims=True)
    # A finger cannot curl fully beside an extended one.
    looseness = rng.uniform(-0.4, 0.45, (count, 1)) + 0.15 * has_extended
    poses[:, KNUCKLE_FLEXION] -= is_curled * looseness
    poses[:, FINGER_FLEXION] -= is_curled * rng.uniform(-0.25, 0.35, (count, 1))
    for columns in KNUCKLE_FLEXION, FINGER_FLEXION:
        noise = rng.normal(0, 0.09, (count, 1)) + rng.normal(0, 0.08, (count, 4))
        poses[:, columns] += noise * (1 + 0.7 * (poses[:, columns] > 0.25))
    poses[:, SPREAD] += rng.normal(0, 0.1 + 0.35 * poses[:, SPREAD].clip(0))
    thumbs = poses[:, THUMB]
    thumbs[:, 1] += thumbs[:, 0] * rng.uniform(-0.25, 0.55, count)
    thumbs[:, 0] += (thumbs[:, 1] == 1) * rng.uniform(-0.1, 0.5, count)
    thumbs[:, 3] += thumbs[:, 2] * has_extended[:, 0] * rng.exponential(0.7, count)
    thumbs[:, 2] += (thumbs[:, 3] == 1) * rng.exponential(0.4, count)
    thumbs[:, 5] += thumbs[:, 3].clip(max=1) * rng.exponential(0.2, count)
    thumbs += rng.exponential(0.035, thumbs.shape)
    thumbs /= thumbs.sum(axis=1, keepdims=True)
    poses[:, CONTACT] *= rng.uniform(0.75, 1, (count, 1))
    return poses


def compute_joints(poses: np.ndarray, rng: Generator) -> np.ndarray:
    """Maps `(hands, frames, COLUMN_COUNT)` to `(hands, frames, 21, 3)`, relative to the wrist.

    Each hand gets random proportions, which are constant over its frames.
    """
    count, frame_count, _ = poses.shape

    def sample_factors(low: float, high: float, *shape: int) -> np.ndarray:
        return rng.uniform(low, high, (count, 1, *shape)).astype("float32")

    first, second = poses[..., KNUCKLE_FLEXION], poses[..., FINGER_FLEXION]
    flexions = first, first + second, first + second * sample_factors(1.3, 1.7, 1)
    abduction = skeleton.MAX_ABDUCTION.astype("float32") * poses[..., SPREAD, None]
    abduction = abduction * (1 - first / 1.2) + sample_factors(-0.06, 0.06, 4)
    lengths = skeleton.BONE_LENGTHS.astype("float32") * sample_factors(0.78, 1.08, 1, 1)
    lengths = lengths * sample_factors(0.93, 1.07, 4, 3)
    joints = np.zeros((count, frame_count, 21, 3), "float32")
    fingers = joints[:, :, 5:].reshape(count, frame_count, 4, 4, 3)
    fingers[..., 0, :] = skeleton.KNUCKLES.astype("float32")
    fingers[..., 0, 0] *= sample_factors(0.9, 1.3, 1)
    sideways, forward = np.sin(abduction), np.cos(abduction)
    for bone, flexion in enumerate(flexions):
        reach, depth = lengths[..., bone] * np.cos(flexion), lengths[..., bone] * np.sin(flexion)
        for axis, step in enumerate((reach * sideways, reach * forward, depth)):
            fingers[..., bone + 1, axis] = fingers[..., bone, axis] + step
    thumb = (poses[..., THUMB] @ _THUMBS.reshape(-1, 12)).reshape(count, frame_count, 4, 3)
    thumb *= sample_factors(0.88, 1.12, 1, 3)
    thumb += np.cumsum(sample_factors(-0.005, 0.005, 4, 3), axis=2)
    gap = np.einsum("htf,htfc->htc", poses[..., CONTACT], fingers[..., 3, :] - thumb[:, :, 3:])
    joints[:, :, 1:5] = thumb + _CONTACT_WEIGHTS * gap[:, :, None]
    return joints / np.float32(HAND_LENGTH)
