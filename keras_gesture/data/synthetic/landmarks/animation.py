"""Animates hands in camera coordinates: x right, y down, z forward, in hand lengths."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic.landmarks import motions, poses
from keras_gesture.data.synthetic.landmarks.attributes import (
    ORIENTATIONS,
    SECOND_HANDS,
    Attributes,
    is_among,
    sample_indices,
)
from keras_gesture.data.synthetic.landmarks.motions import MOTIONS
from keras_gesture.data.synthetic.landmarks.poses import POSES
from keras_gesture.data.synthetic.landmarks.timing import Timing

# Means and standard deviations of (pitch, roll, azimuth) in radians. At zero, the fingers point up,
# the palm faces the camera, and the thumb is on the right.
_ANGLES = {
    "palm": ((0.12, 0, 0), (0.33, 0.3, 0.4)),
    "back": ((0, 0, np.pi), (0.42, 0.38, 0.4)),
    "edge": ((0.05, 0, np.pi / 2), (0.3, 0.3, 0.3)),
    "thumb_up": ((0, -1.15, 0), (0.25, 0.3, 9)),
    "thumb_down": ((0, 1.95, 0), (0.25, 0.36, 9)),
    "level": ((1.45, 0, 0), (0.25, 0.25, 9)),
    "down": ((np.pi, 0, 0), (0.4, 0.4, 9)),
}
_ANGLE_MEANS, _ANGLE_DEVIATIONS = np.array([_ANGLES[x] for x in ORIENTATIONS]).swapaxes(0, 1)
_FIST_POSES = "00000", "fist_thumb_beside"
_LOOSE_POSES = "relaxed", "relaxed", "cupped", "flat"
_PALM_CENTER = np.array([0, 0.35, 0], "float32")


class Hands(NamedTuple):
    """The first hand of each clip, followed by the second hands of the clips that have one.

    Args:
        clip_indices: `(hands,)`.
        joints: `(hands, frames, 21, 3)`, relative to the center of the palm.
        positions: `(hands, frames, 3)`. z is the logarithm of a factor on the camera's distance.
        is_visible: `(hands, frames)`. A resting hand may be outside the frame.
        directions: `(hands, 3)`: the axis of the fingers during the gesture.
    """

    clip_indices: np.ndarray
    joints: np.ndarray
    positions: np.ndarray
    is_visible: np.ndarray
    directions: np.ndarray


def compute_axes(angles: np.ndarray) -> np.ndarray:
    """Maps `(..., 4)` of pitch, roll, azimuth and elevation to the hand's three axes, as rows."""
    axes = np.tile(np.diag([1, -1, -1]).astype("float32"), (*angles.shape[:-1], 1, 1))
    for angle, (i, j) in zip(
        np.moveaxis(angles, -1, 0), [(1, 2), (0, 1), (2, 0), (1, 2)], strict=True
    ):
        cos, sin, a, b = (
            np.cos(angle)[..., None],
            np.sin(angle)[..., None],
            axes[..., i],
            axes[..., j],
        )
        axes[..., i], axes[..., j] = cos * a - sin * b, sin * a + cos * b
    return axes


def _blend(start: np.ndarray, end: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (start + (end - start) * weights[..., None]).astype("float32")


def _sample_drift(times: np.ndarray, deviations: list[float], rng: Generator) -> np.ndarray:
    """Returns smooth noise of shape `(hands, frames, len(deviations))`."""
    shape = len(times), 1, len(deviations)
    phase = times[..., None] * rng.uniform(1, 9, shape) + rng.uniform(0, 2 * np.pi, shape)
    amplitude = rng.exponential(1, (len(times), 1, 1)).clip(max=2.5) * rng.normal(
        0, deviations, shape
    )
    return np.sin(phase.astype("float32")) * amplitude.astype("float32")


def _sample_motion(motion: np.ndarray, progress: np.ndarray, rng: Generator) -> np.ndarray:
    templates, points = motions.sample_motions(motion, rng), progress * (motions.POINT_COUNT - 1)
    rows, index = (
        np.arange(len(motion))[:, None],
        points.astype(int).clip(max=motions.POINT_COUNT - 2),
    )
    return _blend(templates[rows, index], templates[rows, index + 1], points - index)


class _Animator:
    """Samples each aspect of all hands of a batch. Arrays have one row per hand, as in `Hands`."""

    def __init__(self, attributes: Attributes, timing: Timing, rng: Generator) -> None:
        self.attributes, self.timing, self.rng = attributes, timing, rng
        self.clip_count = len(attributes.label)
        second_rows = np.flatnonzero(attributes.second_hand != SECOND_HANDS.index("absent"))
        self.rows = np.concatenate([np.arange(self.clip_count), second_rows])
        self.count = len(self.rows)
        self.is_second = np.arange(self.count) >= self.clip_count
        self.is_idle = self._has_role("idle")
        self.is_held = is_among(attributes.motion[self.rows], MOTIONS, "hold")
        self.side = rng.choice([-1, 1], self.clip_count)[self.rows] * (1 - 2 * self.is_second)
        self.activity = timing.activity[self.rows] * ~self.is_idle[:, None]
        self.times = timing.times[self.rows]
        self.pose = np.where(
            self.is_second, attributes.second_pose[self.rows], attributes.pose[self.rows]
        )
        self.rest_pose = self._sample_rest_poses()
        # A small, distant hand in any pose, or a false detection.
        self.is_bystander = self.is_idle & self._sample_mask(0.3)
        self.rest_pose[self.is_bystander] = rng.integers(len(POSES), size=self.is_bystander.sum())

    def _has_role(self, role: str) -> np.ndarray:
        return self.is_second & is_among(self.attributes.second_hand[self.rows], SECOND_HANDS, role)

    def _sample_mask(self, probability: float | np.ndarray) -> np.ndarray:
        """Returns a random mask from one draw per clip, which its two hands share."""
        return self.rng.random(self.clip_count)[self.rows] < probability

    def _sample_vectors(self, means: list[float], deviations: list[float]) -> np.ndarray:
        """Returns one normally distributed vector per clip, which its two hands share."""
        return self.rng.normal(means, deviations, (self.clip_count, 3))[self.rows]

    def _sample_rest_poses(self) -> np.ndarray:
        is_fist = self._sample_mask(np.where(self.is_idle, 0.2, 0.6))
        is_fist &= ~is_among(self.pose, POSES, *_FIST_POSES)
        is_fist &= self.is_idle | ~is_among(self.pose, POSES, "relaxed", "cupped")
        fist, loose = (
            sample_indices(POSES, x, self.count, self.rng) for x in (_FIST_POSES, _LOOSE_POSES)
        )
        rest_pose = np.where(is_fist, fist, loose)
        starts_open = is_among(self.pose, POSES, "pinch") & self._sample_mask(0.4)
        rest_pose[starts_open] = POSES.index("open_pinch")
        keeps_pose = ~self.is_held & ~self.is_idle & self._sample_mask(0.4)
        return np.where(keeps_pose, self.pose, rest_pose)

    def sample_joints(self) -> np.ndarray:
        """Returns `(hands, frames, 21, 3)` in each hand's own axes."""
        final_pose = np.where(self.is_second, self.pose, self.attributes.final_pose[self.rows])
        rest, first, final = (
            poses.sample_poses(x, self.rng)[:, None]
            for x in (self.rest_pose, self.pose, final_pose)
        )
        # A constant pose still varies a little, toward another version of itself.
        change = self.timing.change[self.rows] * np.where(self.pose == final_pose, 0.3, 1)[:, None]
        states = _blend(rest, _blend(first, final, change), self.activity)
        return poses.compute_joints(states, self.rng) - _PALM_CENTER

    def sample_motion(self) -> np.ndarray:
        """Returns `(hands, frames, motions.COLUMN_COUNT)`."""
        motion = _sample_motion(self.attributes.motion, self.timing.progress, self.rng)[self.rows]
        motion[self._has_role("holds") | self.is_idle] = 0
        motion[self._has_role("mirrors")] *= np.array([-1, 1, 1, -1, 1, 1, 1, -1, -1], "float32")
        # `sample_axes` mirrors half of the hands, which must not reverse their turns.
        motion[..., [motions.ROLL, motions.AZIMUTH]] *= self.side[:, None, None]
        return motion

    def sample_angles(self) -> np.ndarray:
        """Returns `(hands, 4)`: the arguments of `compute_axes` during the gesture."""
        rng, orientation = self.rng, self.attributes.orientation
        angles = rng.normal(_ANGLE_MEANS[orientation], _ANGLE_DEVIATIONS[orientation])
        is_edge = is_among(orientation, ORIENTATIONS, "edge")
        angles[is_edge & (rng.random(self.clip_count) < 0.5), 2] *= -1
        angles = np.column_stack([angles, rng.normal(0, 0.2, self.clip_count)])[self.rows]
        return angles + self.is_second[:, None] * rng.normal(0, 0.2, (self.count, 4))

    def sample_axes(self, angles: np.ndarray, motion: np.ndarray) -> np.ndarray:
        """Returns `(hands, frames, 3, 3)`, turning between the rest and `angles`."""
        rng, count = self.rng, self.count
        rest = angles + rng.normal(0, [0.3, 0.2, 0.3, 0], (count, 4))
        is_level = self.is_idle | self._sample_mask(np.where(self.is_held, 0.45, 0.3))
        is_level |= self.is_held & (self.rest_pose == POSES.index("flat"))  # Upright, it is `stop`.
        level = rng.normal([1.35, 0, 0, 0], [0.35, 0.35, 0.6, 0], (count, 4))
        level[:, 2:] += angles[:, 2:] * np.column_stack([self._sample_mask(0.7), np.ones(count)])
        rest[is_level] = level[is_level]
        rest[self.is_bystander] = rng.normal(0, 0.8, (self.is_bystander.sum(), 4))
        shown = angles[:, None] + np.pad(motion[..., motions.ANGLES], ((0, 0), (0, 0), (0, 1)))
        drift = _sample_drift(self.times, [0.1, 0.08, 0.14, 0], rng)
        axes = compute_axes(_blend(rest[:, None], shown, self.activity) + drift)
        axes[..., 0] *= self.side[:, None, None]
        return axes

    def sample_positions(self, motion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Returns `Hands.positions`, and whether each hand rests below where it gestures."""
        # During a held pose, the hand may approach the camera, and rise or sink a little.
        approach = self._sample_vectors([0, -0.03, -0.25], [0.13, 0.2, 0.25])
        approach *= (self.is_held & self._sample_mask(0.4))[:, None]
        approach = approach[:, None] * self.timing.progress[self.rows, :, None]
        shown = motion[..., motions.POSITION] * [1, 1, 0.3] + approach
        is_lowered = self._sample_mask(np.where(self.is_held, 0.5, 0.6)) & ~self.is_idle
        offset = self._sample_vectors([0, 0.05, 0.05], [0.12, 0.15, 0.1])
        lowered = self._sample_vectors([0, 0, 0.15], [0.4, 0, 0.2])
        lowered[:, 1] = self.rng.uniform(0.2, 1.8, self.clip_count)[self.rows]
        rest = np.where(is_lowered[:, None, None], lowered[:, None] + shown * 0.5, shown)
        positions = _blend(offset[:, None] + rest, shown, self.activity)
        positions += _sample_drift(self.times, [0.05, 0.05, 0.03], self.rng)
        return positions + self._sample_separation()[:, None], is_lowered

    def _sample_separation(self) -> np.ndarray:
        """Returns the offset of each second hand from the first, on the side of the thumbs."""
        rng, count = self.rng, self.count
        shows_back = is_among(self.attributes.orientation[self.rows], ORIENTATIONS, "back")
        offsets = rng.normal([0, 0, 0], [0, 0.2, 0.08], (count, 3))
        offsets[:, 0] = self.side * rng.uniform(0.6, 2.2, count) * np.where(shows_back, 1, -1)
        offsets += self.is_idle[:, None] * rng.normal([0, 0.8, 0.3], [0.8, 0.6, 0.4], (count, 3))
        offsets[self.is_bystander, 0] *= 2
        offsets[self.is_bystander, 2] = rng.uniform(0.7, 1.4, self.is_bystander.sum())
        return (self.is_second[:, None] * offsets).astype("float32")

    def sample_visibility(self, is_lowered: np.ndarray) -> np.ndarray:
        rng, count = self.rng, self.count
        leaves_frame = self._sample_mask(np.where(is_lowered, 0.5, 0.1)) & ~self.is_idle
        is_visible = self.activity > np.where(leaves_frame, rng.uniform(0, 0.9, count), -1)[:, None]
        is_brief = self.is_idle & self._sample_mask(0.6)
        distance = np.abs(self.times - rng.random((count, 1)))
        return is_visible & (~is_brief[:, None] | (distance < rng.exponential(0.15, (count, 1))))


def animate_hands(attributes: Attributes, timing: Timing, rng: Generator) -> Hands:
    """Returns the hands that perform `attributes`. Half of the first hands are left hands."""
    animator = _Animator(attributes, timing, rng)
    joints = animator.sample_joints()
    motion = animator.sample_motion()
    angles = animator.sample_angles()
    reach = np.linalg.norm(joints + _PALM_CENTER, axis=-1, keepdims=True) ** 2
    tip_offsets = motion[..., motions.TIP] * animator.activity[..., None]
    joints = joints @ animator.sample_axes(angles, motion) + reach * tip_offsets[:, :, None]
    positions, is_lowered = animator.sample_positions(motion)
    directions = compute_axes(angles.astype("float32"))[:, 1]
    directions[:, 0] *= animator.side
    is_visible = animator.sample_visibility(is_lowered)
    return Hands(animator.rows, joints, positions, is_visible, directions)
