"""Clips of observations, annotated with where their gesture is. Streams are spliced from them."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from keras_gesture.detector.observations import (
    CENTER,
    CONFIDENCE,
    LOG_SIZE,
    POINTS,
    POSE,
    TIP,
)
from keras_gesture.training.kernel_probe import compute_squared_distances

NO_GESTURE = -1  # The label of a negative example.
_NOISE_SPEED, _STILL_SPEED = 0.3, 1.2  # In palm sizes per second.
_MAX_STATIONARY_EXTENT = 1.05, 1.3  # Of the palm's path along x and y, in palm sizes.
_SHAPE_POINT_COUNT, _MIN_SQUARED_SHAPE_DISTANCE = 12, 0.15
_MAX_COMPARED_FRAMES = 3000


@dataclasses.dataclass(frozen=True)
class ObservedClip:
    """One performance of a gesture, or of something else.

    Attributes:
        observations: Shape `(frames, 2, OBSERVATION_SIZE)`, with lengths in palm sizes. The
            first slot has the hand that moves most.
        seconds: The duration, which the frames divide into equal parts.
        label: The class index, or `NO_GESTURE`.
        span: For a stroke, the seconds at which it starts and ends.
        key_weights: For a gesture that is sustained instead, how clearly each frame shows it.
        allowed: A mask by class of the events that are no error: during a clip without a gesture,
            or else while the hand waits before the gesture.
        is_pose_free: Whether the path alone tells the clip's class from the others.
    """

    observations: np.ndarray
    seconds: float
    label: int
    span: tuple[float, float] = (0.0, 0.0)
    key_weights: np.ndarray | None = None
    allowed: np.ndarray | None = None
    is_pose_free: bool = False

    @property
    def times(self) -> np.ndarray:
        return (np.arange(count := len(self.observations)) + 0.5) * self.seconds / count

    @property
    def presence(self) -> np.ndarray:
        return self.observations[..., CONFIDENCE] > 0

    def get_path(self, columns: slice = TIP) -> np.ndarray:
        """Returns a point of the first hand in each frame, interpolated where it is absent."""
        values = self.observations[:, 0, columns]
        if not (rows := np.flatnonzero(self.presence[:, 0])).size:
            return values
        return np.transpose([np.interp(np.arange(len(values)), rows, x[rows]) for x in values.T])

    def measure_speeds(self, columns: slice = TIP) -> np.ndarray:
        """Returns the speed in each frame, after a median filter over three frames."""
        padded = np.pad(self.get_path(columns), [(2, 2), (0, 0)], "edge")
        path = np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)
        return np.linalg.norm(path[2:] - path[:-2], axis=1) * len(self.times) / self.seconds / 2

    def get_shape(self) -> np.ndarray:
        """Returns evenly spaced points of the path, centered, as a vector of length 1 at most."""
        path = self.get_path()
        progress = np.cumsum(self.measure_speeds() + 1e-6)
        targets = np.linspace(progress[0], progress[-1], _SHAPE_POINT_COUNT)
        points = np.array([np.interp(targets, progress, x) for x in path.T])
        points = (points - points.mean(axis=1, keepdims=True)).ravel()
        return points / max(float(np.linalg.norm(points)), 0.8)


def normalize_observations(observations: np.ndarray) -> np.ndarray:
    """Returns a clip in units of the palm's median size, with the more active hand first."""
    result, presence = observations.copy(), observations[..., CONFIDENCE] > 0
    steps = np.linalg.norm(np.diff(result[..., TIP], axis=0), axis=2)
    motion = (steps * (presence[1:] & presence[:-1])).sum(axis=0)
    if (motion + (np.exp(result[..., LOG_SIZE]) * presence).sum(axis=0) / 8).argmax():
        result, presence = result[:, ::-1], presence[:, ::-1]
    if (points := result[presence[:, 0], 0, POINTS]).size:
        log_size, center = np.median(points[:, 4]), np.tile(points[:, 2:4].mean(axis=0), 2)
        result[..., POINTS] -= np.append(center, log_size)
        result[..., TIP.start : CENTER.stop] /= np.exp(log_size)
    return result * presence[..., None]


def find_stroke(clip: ObservedClip) -> tuple[float, float]:
    """Returns the seconds between which nearly all of the fingertip's motion occurs."""
    progress = np.cumsum((clip.measure_speeds() - _NOISE_SPEED).clip(1e-3))
    start, end = np.interp(np.array([0.03, 0.96]) * progress[-1], progress, clip.times)
    return float(start), float(max(end, start + 0.1))


def is_stationary(clip: ObservedClip) -> bool:
    return bool((np.ptp(clip.get_path(CENTER), axis=0) < _MAX_STATIONARY_EXTENT).all())


def is_mostly_still(clip: ObservedClip) -> bool:
    return bool(np.median(clip.measure_speeds()) < 0.8 * _STILL_SPEED)


def find_unique_paths(strokes: Sequence[ObservedClip]) -> set[int]:
    """Returns the labels whose typical path is unlike that of every other label."""
    labels = sorted({clip.label for clip in strokes})
    shapes = [np.mean([x.get_shape() for x in strokes if x.label == n], axis=0) for n in labels]
    distances = compute_squared_distances(*[np.reshape(shapes, (-1, 2 * _SHAPE_POINT_COUNT))] * 2)
    is_unique = (distances < _MIN_SQUARED_SHAPE_DISTANCE).sum(axis=1) == 1
    return {label for label, x in zip(labels, is_unique, strict=True) if x}


def get_poses(clip: ObservedClip) -> np.ndarray:
    """Returns a vector per frame that describes both hands, regardless of their order."""
    return clip.observations[..., POSE].sum(axis=1)


def weigh_key_frames(clips: Sequence[ObservedClip], is_pose: np.ndarray) -> list[np.ndarray]:
    """Returns, from 0 to 1, how clearly each frame of each sustained clip shows its gesture.

    People rest before, after and between the repetitions of a sign. A frame gets a high weight if
    it is like much of its own class, and unlike the other classes, in which those rests recur.
    """
    poses = [get_poses(clip) for clip in clips]
    labels = np.repeat([clip.label for clip in clips], [len(x) for x in poses])
    rows = np.flatnonzero([is_present for clip in clips for is_present in clip.presence[:, 0]])
    rows = rows[:: len(rows) // _MAX_COMPARED_FRAMES + 1]
    references, weights = np.concatenate(poses)[rows] if clips else np.zeros(0), []
    for clip, clip_poses in zip(clips, poses, strict=True):
        distances = np.sqrt(compute_squared_distances(clip_poses, references))
        is_own = labels[rows] == clip.label
        own = _average_nearest(distances[:, is_own], 0.25)
        specificity = (
            _average_nearest(distances[:, ~is_own], 0.05) / (own + 1) * clip.presence[:, 0]
        )
        if is_pose[clip.label]:
            specificity /= 1 + (clip.measure_speeds() / (2 * _STILL_SPEED)) ** 2
        weights.append(specificity / max(np.quantile(specificity, 0.85), 1e-6))
    return weights


def _average_nearest(distances: np.ndarray, fraction: float) -> np.ndarray:
    """Returns the mean of the smallest `fraction` of each row, or ones if there are no columns."""
    if not distances.size:
        return np.ones(len(distances))
    return np.sort(distances, axis=1)[:, : math.ceil(fraction * distances.shape[1])].mean(axis=1)
