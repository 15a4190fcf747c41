"""The attributes that define a gesture, and the vocabulary as combinations of them."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic.gestures import BACKGROUND
from keras_gesture.data.synthetic.landmarks import motions
from keras_gesture.data.synthetic.landmarks.motions import MOTIONS
from keras_gesture.data.synthetic.landmarks.poses import POSES

ORIENTATIONS = "palm", "back", "edge", "thumb_up", "thumb_down", "level", "down"
SECOND_HANDS = "absent", "idle", "holds", "mirrors", "follows"
CHANGES = "none", "once", "repeated"
NO_LABEL = -1


class _Definition(NamedTuple):
    """The alternatives for each attribute. A repeated name is proportionally more frequent."""

    poses: Sequence[str]
    orientations: Sequence[str] = (*["palm"] * 5, "back", "back", "edge")
    motions: Sequence[str] = ("hold",)


_OPEN, _FISTS = ("11111", "flat"), ("00000", "00000", "fist_thumb_beside")
_POINTING = "01000", "01000", "11000", "two_together"
_SWIPING = *_OPEN, *_OPEN, "flat", "relaxed", "relaxed", *_POINTING, "00000"
_UPRIGHT = "palm", "back", "edge"
_MOVING = *_UPRIGHT, *_UPRIGHT, "edge", "thumb_up", "level"
_STATIC_DEFINITIONS = {
    "stop": _Definition(_OPEN, ("palm", "palm", "palm", "back")),
    "fist": _Definition(_FISTS, (*_UPRIGHT, "palm", "palm", "thumb_up")),
    "thumbs_up": _Definition(["10000"], ["thumb_up"]),
    "thumbs_down": _Definition(["10000"], ["thumb_down"]),
    "ok": _Definition(["ok"]),
    "pinch": _Definition(["pinch"], _MOVING),
    "one": _Definition(["01000"]),
    "two": _Definition(["01100", "01100", "01100", "two_together"]),
    "three": _Definition(["01110", "01110", "little_contact", "11100", "00111", "00111"]),
    "four": _Definition(["01111"]),
}
_DEFINITIONS = {
    **{name: _Definition(_SWIPING, _MOVING, [name]) for name in motions.SWIPES},
    **{name: _Definition(_SWIPING, _MOVING, [name]) for name in motions.CIRCLES},
    "wave": _Definition((*_OPEN, "11111", "relaxed"), motions=["wave"]),
    **_STATIC_DEFINITIONS,
}
POSE_LABELS, VOCABULARY = tuple(_STATIC_DEFINITIONS), (*_DEFINITIONS, BACKGROUND)
_USED_POSES = {pose for definition in _STATIC_DEFINITIONS.values() for pose in definition.poses}
_IDLE = "relaxed", "relaxed", "cupped"
# (label, relative frequency, definition)
_VARIANTS = [
    *((label, 1.4 if label == "three" else 1, x) for label, x in _DEFINITIONS.items()),
    *((name, 0.3, _Definition(_POINTING, _MOVING, [f"finger_{name}"])) for name in motions.CIRCLES),
    (BACKGROUND, 0.8, _Definition(_IDLE, ORIENTATIONS, ["hold", "wander"])),
    (BACKGROUND, 0.4, _Definition(_OPEN, ["level", "level", "down"], ["hold", "wander"])),
    (BACKGROUND, 0.8, _Definition([x for x in POSES if x not in _USED_POSES], _MOVING)),
    (BACKGROUND, 0.2, _Definition(_SWIPING, _MOVING, ["wander"])),
    (BACKGROUND, 0.8, _Definition(_SWIPING, _MOVING, motions.PATHS)),
]
_COMMON = *_OPEN, "00000", "10000", "01000", "01100", "01110", "01111", "11100", "11000", "00111"
_ANY = *POSES, *_COMMON, *_COMMON
_SHORT_MOTIONS = [name for name in MOTIONS if name not in motions.PATHS]
_INVENTED_VARIANTS = [
    (0.5, _Definition(_ANY, (*ORIENTATIONS, "palm", "palm", "back"))),
    (0.25, _Definition(_ANY, (*ORIENTATIONS, "palm"), _SHORT_MOTIONS)),
    (0.05, _Definition(_POINTING, _UPRIGHT, motions.LEVEL_CIRCLES)),
    (0.2, _Definition(_SWIPING, _MOVING, motions.PATHS)),
]


@dataclasses.dataclass(frozen=True)
class Attributes:
    """What a batch of clips shows. Each field is an integer array with one index per clip.

    Args:
        label: Into `VOCABULARY`, or `NO_LABEL` for an invented gesture.
        pose: Into `POSES`.
        orientation: Into `ORIENTATIONS`.
        motion: Into `MOTIONS`.
        change: Into `CHANGES`: how often the hand changes from `pose` to `final_pose`.
        final_pose: Into `POSES`. Equals `pose` if there is no change.
        second_hand: Into `SECOND_HANDS`.
        second_pose: Into `POSES`. Equals `pose` unless the second hand takes part.
    """

    label: np.ndarray
    pose: np.ndarray
    orientation: np.ndarray
    motion: np.ndarray
    change: np.ndarray
    final_pose: np.ndarray
    second_hand: np.ndarray
    second_pose: np.ndarray

    @property
    def is_two_handed(self) -> np.ndarray:
        return self.second_hand > SECOND_HANDS.index("idle")


def sample_indices(
    names: Sequence[str], choices: Sequence[str], count: int, rng: Generator
) -> np.ndarray:
    """Returns the indices in `names` of `count` uniform draws from `choices`."""
    return rng.choice([names.index(choice) for choice in choices], count)


def is_among(indices: np.ndarray, names: Sequence[str], *choices: str) -> np.ndarray:
    """Returns whether each of `names[indices]` is one of `choices`."""
    return np.array([name in choices for name in names])[indices]


def sample_attributes(count: int, invented_fraction: float, rng: Generator) -> Attributes:
    """Samples vocabulary gestures, and with probability `invented_fraction` arbitrary ones."""
    total = sum(frequency for _, frequency, _ in _VARIANTS) / max(1 - invented_fraction, 1e-12)
    variants = [(VOCABULARY.index(name), weight / total, x) for name, weight, x in _VARIANTS]
    variants += [(NO_LABEL, weight * invented_fraction, x) for weight, x in _INVENTED_VARIANTS]
    selected = rng.choice(len(variants), count, p=[weight for _, weight, _ in variants])
    label, pose, orientation, motion = np.zeros((4, count), int)
    for index, (variant_label, _, definition) in enumerate(variants):
        rows = np.flatnonzero(selected == index)
        label[rows] = variant_label
        pose[rows] = sample_indices(POSES, definition.poses, len(rows), rng)
        orientation[rows] = sample_indices(ORIENTATIONS, definition.orientations, len(rows), rng)
        motion[rows] = sample_indices(MOTIONS, definition.motions, len(rows), rng)

    is_invented, is_held = label == NO_LABEL, motion == MOTIONS.index("hold")
    second_hand = np.where(
        is_invented & (rng.random(count) < np.where(is_held, 0.45, 0.15)),
        rng.integers(SECOND_HANDS.index("holds"), len(SECOND_HANDS), count),
        rng.random(count) < 0.22,
    )
    is_two_handed = second_hand > SECOND_HANDS.index("idle")
    second_pose = np.where(is_two_handed & (rng.random(count) < 0.75), -1, pose)
    is_counting = (second_pose < 0) & is_held & (rng.random(count) < 0.6)
    pose = np.where(is_counting, POSES.index("11111"), pose)
    second_pose = np.where(second_pose < 0, sample_indices(POSES, _COMMON, count, rng), second_pose)
    final_pose = sample_indices(POSES, _ANY, count, rng)
    has_change = is_invented & is_held & ~is_two_handed & (rng.random(count) < 0.35)
    has_change &= final_pose != pose
    change = has_change * rng.integers(1, len(CHANGES), count)
    final_pose = np.where(has_change, final_pose, pose)
    return Attributes(
        label, pose, orientation, motion, change, final_pose, second_hand, second_pose
    )
