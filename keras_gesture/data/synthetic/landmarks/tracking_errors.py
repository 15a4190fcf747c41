"""Projects hands into a camera, with the errors of a landmark tracker."""

import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic.landmarks.animation import Hands
from keras_gesture.modalities import HAND_FRAME_SHAPE

_FOCAL_LENGTH = 0.9  # In units of the frame's longer side.
_JOINT_ERRORS = np.array([1.3, *[0.8, 1, 1.2, 1.5], *[0.6, 0.9, 1.1, 1.4] * 4], "float32")[:, None]


def _sample_noise(shape: tuple[int, ...], rng: Generator) -> np.ndarray:
    """Returns uniform noise of unit variance, which is faster to draw than normal noise."""
    return (rng.random(shape, "float32") - 0.5) * 12**0.5


def _perturb_joints(joints: np.ndarray, rng: Generator) -> np.ndarray:
    count, frame_count = joints.shape[:2]
    # The tracker flattens the fingers' depth, and misjudges the tilt of the whole hand.
    transform = np.eye(3) + rng.normal(0, 0.04, (count, 1, 3, 3))
    transform = transform + rng.normal(0, 0.012, (count, frame_count, 3, 3))
    transform[..., 2, 2] *= rng.uniform(0.3, 1.25, (count, 1))
    transform[..., :2, 2] += rng.normal([0, 0.1], 0.17, (count, 1, 2))
    jitter = np.exp(rng.uniform(np.log(0.002), np.log(0.02), (count, 1))).repeat(frame_count, 1)
    is_glitch = rng.random((count, frame_count)) < rng.exponential(0.02, (count, 1))
    jitter[is_glitch] = 0.06
    transform[is_glitch] += rng.normal(0, 0.25, (is_glitch.sum(), 3, 3))
    bias = rng.normal(0, 1, (count, 1, 21, 3)) * rng.uniform(0.004, 0.02, (count, 1, 1, 1))
    noise = _sample_noise(joints.shape, rng) * jitter.astype("float32")[..., None, None]
    return joints @ transform.astype("float32") + (noise + bias.astype("float32")) * _JOINT_ERRORS


def _sample_detections(hands: Hands, tracked_counts: np.ndarray, rng: Generator) -> np.ndarray:
    """Returns `(hands, frames)`: visibility without one long dropout and some single frames."""
    count, frame_count = hands.is_visible.shape
    lengths = tracked_counts[hands.clip_indices, None]
    distance = np.abs(np.arange(frame_count) / lengths - rng.uniform(-0.1, 1.1, (count, 1)))
    is_lost = (distance < rng.uniform(0, 0.18, (count, 1))) & (rng.random((count, 1)) < 0.25)
    is_lost |= rng.random((count, frame_count)) < 0.12 * (rng.random((count, 1)) < 0.12)
    return hands.is_visible & ~(is_lost & (lengths > 1))


def _resample(sequences: np.ndarray, tracked_counts: np.ndarray) -> np.ndarray:
    """Stretches the leading frames of each hand over its clip, as `landmarks.resample` does."""
    count, frame_count = sequences.shape[:2]
    rows, lengths = np.arange(count)[:, None], tracked_counts[:, None]
    positions = ((np.arange(frame_count) + 0.5) * lengths / frame_count - 0.5).clip(0, lengths - 1)
    earlier, later = (sequences[rows, x(positions).astype(int)] for x in (np.floor, np.ceil))
    is_tracked = earlier[..., 0, 3] * later[..., 0, 3] > 0
    weights = np.where(is_tracked, positions % 1, np.rint(positions % 1)).astype("float32")
    return earlier + (later - earlier) * weights[..., None, None]


def track_hands(hands: Hands, tracked_counts: np.ndarray, rng: Generator) -> np.ndarray:
    """Returns clips of shape `(clips, frames, 2, 21, 4)` in the format of the modality."""
    rows, clip_count = hands.clip_indices, len(tracked_counts)
    count, frame_count = hands.is_visible.shape
    joints = _perturb_joints(hands.joints, rng)
    distance = np.exp(rng.uniform(np.log(2), np.log(9), (clip_count, 1)))[rows]
    center = rng.normal(0, 0.12, (clip_count, 1, 2))[rows] * distance[..., None]
    distance = (distance * np.exp(hands.positions[..., 2])).clip(1.3).astype("float32")[..., None]
    positions = (hands.positions[..., :2] + center).astype("float32")
    scale = _FOCAL_LENGTH / (distance + hands.joints[..., 2]).clip(0.5)
    stretch = np.exp(rng.normal(0, 0.1, (clip_count, 1, 1))).astype("float32")[rows]
    sequences = np.ones((count, frame_count, 21, 4), "float32")
    sequences[..., 0] = (joints[..., 0] + positions[..., :1]) * scale * stretch
    sequences[..., 1] = (joints[..., 1] + positions[..., 1:]) * scale
    sequences[..., 2] = (joints[..., 2] - joints[..., :1, 2]) * (_FOCAL_LENGTH / distance)
    sequences[(rng.random(clip_count) < 0.03)[rows], ..., 2] = 0  # A file may have only x and y.
    sequences[~_sample_detections(hands, tracked_counts, rng)] = 0
    sequences = _resample(sequences, tracked_counts[rows])

    # A hand that is lost may return in the other slot.
    may_swap = (rng.random((clip_count, 1)) < 0.08) & (tracked_counts[:, None] > 1)
    is_swapped = may_swap & (
        np.arange(frame_count) >= rng.integers(frame_count, size=(clip_count, 1))
    )
    slots = (is_swapped ^ (rng.random((clip_count, 1)) < 0.5))[rows]
    slots[clip_count:] ^= True
    clips = np.zeros((clip_count, frame_count, *HAND_FRAME_SHAPE), "float32")
    clips[rows[:, None], np.arange(frame_count), slots.astype(int)] = sequences
    return clips
