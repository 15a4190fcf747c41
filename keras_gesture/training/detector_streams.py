"""Splices clips into labeled streams that move as people do between and within gestures."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from keras_gesture.data import landmarks
from keras_gesture.detector.observations import (
    CENTER,
    CONFIDENCE,
    POINTS,
    POSE,
    TIP,
)
from keras_gesture.training.detector_clips import NO_GESTURE, ObservedClip

_XY = slice(TIP.start, CENTER.stop)
_FRAME_RATES = 6, 8, 10, 10, 12, 12, 15, 15, 15, 20, 30
_TRANSITIONS = "cut", "smooth", "drop"
_NEGATIVE_FRACTION = 0.3
_EARLY_FRACTION = 0.87  # An event after this much of a stroke is no error.
_WAIT_SECONDS, _MIN_RATE = 0.3, 0.3
_KEY_WEIGHT, _REST_WEIGHT = 0.65, 0.45
_POSE_ONSET_SECONDS, _MOTION_ONSET_SECONDS = 0.4, 0.8
_REPETITION_SECONDS = 0.8  # A sign that is shown again after this time counts twice.


class Stream(NamedTuple):
    """Consecutive frames with their training targets.

    Attributes:
        observations: Shape `(frames, 2, OBSERVATION_SIZE)`.
        elapsed: Shape `(frames, 1)`: the seconds since the previous frame.
        has_event: Shape `(frames, 1)`: 1 where an event is taken to have been emitted.
        allowed: Shape `(frames, classes + 1)`: the right outputs, of which the last is no gesture.
        times: Shape `(frames, 2)`: the seconds since the start and the end of the gesture.
        gesture: Shape `(frames,)`: the label in the frame where a gesture ends, and otherwise -1.
    """

    observations: np.ndarray
    elapsed: np.ndarray
    has_event: np.ndarray
    allowed: np.ndarray
    times: np.ndarray
    gesture: np.ndarray


class _Target(NamedTuple):
    """An interval in which `label` is a right output, and with `end` also the only one."""

    label: int | np.ndarray
    first: float
    last: float
    start: float = 0.0
    end: float | None = None


def _get_direction(clip: ObservedClip) -> np.ndarray:
    """Returns the net displacement over the path's length: a unit vector for a straight stroke."""
    shape = clip.get_shape().reshape(2, -1)
    return (shape[:, -1] - shape[:, 0]) / (np.linalg.norm(np.diff(shape), axis=0).sum() + 1e-6)


@dataclasses.dataclass
class _Stroke:
    """The properties of the previous stroke that decide what counts as its return."""

    direction: np.ndarray
    speed: float


class StreamBuilder:
    """Samples streams from gestures and from negative clips.

    Args:
        clips: The clips, of which some must have no gesture.
        is_pose: A mask by class of the static poses.
        rng: The source of randomness.
        frequencies: The relative frequency of each class. By default they are equal.
    """

    def __init__(
        self,
        clips: Sequence[ObservedClip],
        is_pose: np.ndarray,
        rng: Generator,
        frequencies: np.ndarray | None = None,
    ) -> None:
        self._clips, self._is_pose, self._rng = clips, is_pose, rng
        labels = np.array([clip.label for clip in clips])
        self._indices = {label: np.flatnonzero(labels == label) for label in set(labels.tolist())}
        self._labels = sorted(self._indices.keys() - {NO_GESTURE})
        if frequencies is not None:
            self._labels = np.repeat(self._labels, frequencies[self._labels]).tolist()
        self._directions = np.array([_get_direction(clip) for clip in clips])
        self._directions[[clip.key_weights is not None for clip in clips]] = 0
        self._pose_free_indices = np.flatnonzero([clip.is_pose_free for clip in clips])
        self._is_gesture = labels != NO_GESTURE
        self._lengths = [clip.measure_speeds().mean() * clip.seconds for clip in clips]

    def sample(self, frame_count: int) -> Stream:
        """Returns a stream at one random frame rate."""
        self._interval = 1 / self._rng.choice(_FRAME_RATES)
        self._parts: list[np.ndarray] = []
        self._targets: list[_Target] = []
        self._events: list[float] = []
        self._gestures: list[tuple[float, int]] = []
        self._previous: _Stroke | None = None
        self._frame_count = 0
        while self._frame_count < frame_count:
            self._append_clip()
        return self._finish(frame_count)

    @property
    def _now(self) -> float:
        return self._frame_count * self._interval

    def _flip_coin(self, probability: float) -> bool:
        return self._rng.random() < probability

    def _sample_pause(self, probability: float, longest: float) -> float:
        return self._rng.uniform(0, longest) if self._flip_coin(probability) else 0.0

    def _append(self, observations: np.ndarray) -> None:
        if len(observations):
            self._parts.append(observations)
            self._frame_count += len(observations)

    def _select_clip(self) -> tuple[int, bool]:
        """Returns the index of a clip, and whether it deliberately reverses the previous stroke."""
        rng = self._rng
        if self._previous and self._flip_coin(0.25):
            alignments = self._directions @ self._previous.direction
            if (opposite := np.flatnonzero((alignments < -0.7) & self._is_gesture)).size:
                return int(rng.choice(opposite)), True
        label = NO_GESTURE if self._flip_coin(_NEGATIVE_FRACTION) else rng.choice(self._labels)
        return int(rng.choice(self._indices[label])), False

    def _append_clip(self) -> None:
        rng, (index, is_reversal) = self._rng, self._select_clip()
        clip, direction, previous = self._clips[index], self._directions[index], self._previous
        is_stroke = clip.label != NO_GESTURE and clip.key_weights is None
        scale, rate = np.exp(rng.uniform(-0.45, 0.5)), np.exp(rng.uniform(-0.45, 0.7))
        start, end = clip.span if is_stroke else (0, clip.seconds)
        speed = self._lengths[index] * scale / (end - start)
        if is_stroke and previous and direction @ previous.direction < -0.5:
            # A slower stroke back would be the hand's return.
            slowest = previous.speed / max(speed, 1e-3) * rng.uniform(0.85, 1.25)
            rate = min(slowest if is_reversal else max(rate, slowest), (end - start) / 0.25)
            rate = max(rate, _MIN_RATE)
        durations, knots, hesitation = self._plan_timing(clip, rate, start, end)
        knot_times = np.cumsum(durations)
        times = np.arange(0, knot_times[-1] + self._interval, self._interval)
        clip_times = np.interp(times, knot_times, knots)
        observations = landmarks.resample(clip.observations, clip_times / clip.seconds, CONFIDENCE)
        if clip.is_pose_free and self._flip_coin(0.6):
            self._replace_pose(observations)
        observations = self._distort(observations, scale)
        kind = "smooth" if is_reversal else rng.choice(_TRANSITIONS, p=[0.4, 0.25, 0.35])
        if kind == "smooth" and previous and direction @ previous.direction > 0.5:
            kind = "drop"  # It would otherwise continue the previous stroke.
        self._append_transition(observations, kind)

        self._previous, knot_times = None, knot_times + self._now
        if is_stroke:
            self._label_stroke(clip, knot_times, knots, hesitation, np.linalg.norm(direction) > 0.8)
            has_returned = knots[-1] < knots.max()
            self._previous = None if has_returned else _Stroke(direction, speed * rate)
        elif clip.key_weights is not None:
            weights = np.interp(clip_times, clip.times, clip.key_weights)
            self._label_sustained(clip.label, times + self._now, weights)
        elif clip.allowed is not None:
            self._targets.append(_Target(clip.allowed, self._now, knot_times[-1] + 0.5))
        if clip.label != NO_GESTURE and clip.allowed is not None:
            self._targets.append(
                _Target(clip.allowed, self._now + _POSE_ONSET_SECONDS, knot_times[1])
            )
        self._append(observations)

    def _plan_timing(
        self, clip: ObservedClip, rate: float, start: float, end: float
    ) -> tuple[list[float], np.ndarray, float | None]:
        """Returns a piecewise linear map: stream durations, and the clip's time after each.

        The last value is the clip's time at a hesitation, if there is one.
        """
        rng, is_sustained = self._rng, clip.key_weights is not None
        first, last = rng.uniform(0, start), rng.uniform(end, max(end, clip.seconds))
        if clip.key_weights is not None and self._flip_coin(0.35):  # The pose is already shown.
            first = float(clip.times[np.argmax(clip.key_weights >= _KEY_WEIGHT)])
        middle = first + (last - first) * rng.uniform(0.3, 0.68)
        if not is_sustained and clip.label != NO_GESTURE:
            middle = start + (end - start) * rng.uniform(0.3, 0.68)
        pause = rng.uniform(0.15, 0.7) if not is_sustained and self._flip_coin(0.25) else 0.0
        skew = np.exp(rng.normal(0, 0.12))
        durations = [0, self._sample_pause(0.5, 1.2), (middle - first) / rate * skew, pause]
        durations.append((last - middle) / rate / skew)
        knots = [first, first, middle, middle, last, last]
        if clip.label != NO_GESTURE and self._flip_coin(0.3):  # The hand returns, more slowly.
            durations += [rng.uniform(0.05, 0.6), (last - first) / rate * rng.uniform(1.3, 3)]
            durations.append(self._sample_pause(0.8, 1))
            knots += [first, first]
        else:
            durations.append(self._sample_pause(0.55, 2.0 if is_sustained else 1.2))
        return durations, np.array(knots), middle if pause else None

    def _label_stroke(
        self,
        clip: ObservedClip,
        knot_times: np.ndarray,
        knots: np.ndarray,
        hesitation: float | None,
        is_straight: bool,
    ) -> None:
        rng, (start, end) = self._rng, clip.span
        points = start, start + _EARLY_FRACTION * (end - start), end
        start, early, end = np.interp(points, knots[1:5], knot_times[1:5])
        self._gestures.append((end, clip.label))
        if is_straight and hesitation is not None:
            # Half a straight stroke may pass for a whole one. The other half is then no gesture.
            paused, resumed = knot_times[2:4]
            emitted = rng.uniform(paused, resumed) if self._flip_coin(0.5) else None
            self._targets.append(_Target(clip.label, paused, emitted or resumed + 0.1))
            if emitted:
                self._events.append(emitted)
                return
        # The network may wait until it is sure that the stroke does not continue into another.
        due = end + _WAIT_SECONDS
        latest = np.clip(knot_times[5] + 0.3 - due, 0.3, 0.7)  # The pause after it ends then.
        emitted = due + (latest if self._flip_coin(0.6) else rng.uniform(-_WAIT_SECONDS, latest))
        self._targets.append(_Target(clip.label, early, emitted))
        self._targets.append(_Target(clip.label, due, emitted, start, end))
        self._events.append(emitted)

    def _label_sustained(self, label: int, times: np.ndarray, weights: np.ndarray) -> None:
        is_pose = self._is_pose[label]
        onset = _POSE_ONSET_SECONDS if is_pose else _MOTION_ONSET_SECONDS
        for first, last in _list_runs(times, weights >= (_REST_WEIGHT if is_pose else 0)):
            self._targets.append(_Target(label, first + onset / 2, last + 0.3))
        is_key = weights >= (_KEY_WEIGHT if is_pose else 0.3)
        runs = [(a, b) for a, b in _list_runs(times, is_key) if b - a > onset]
        for first, last in runs:
            self._targets.append(_Target(label, first + onset, last, first, np.inf))
        for (first, last), (_, previous) in zip(runs, [(0, -np.inf), *runs], strict=False):
            if first - previous > _REPETITION_SECONDS:
                self._gestures.append((first + onset, label))
                # If an event always preceded the targets, the network would wait for one.
                delay = self._rng.uniform(-0.1, 0.3) if self._flip_coin(0.35) else np.inf
                self._events.append(min(first + onset + delay, last))

    def _replace_pose(self, observations: np.ndarray) -> None:
        """Gives the hand the poses of another stroke, so that they do not identify the class."""
        donor = self._clips[int(self._rng.choice(self._pose_free_indices))]
        poses = donor.observations[donor.presence[:, 0], 0, POSE]
        if len(poses):
            first, last = self._rng.uniform(0, len(poses), 2)
            rows = np.linspace(first, last, len(observations))
            observations[:, 0, POSE] = poses[rows.astype(int)]

    def _distort(self, observations: np.ndarray, scale: float) -> np.ndarray:
        """Rotates and scales the path, and adds the errors of a live tracker."""
        rng, (count, slot_count, _) = self._rng, observations.shape
        angle, stretch = rng.normal(0, 0.12), scale * np.exp(rng.normal(0, 0.1, 2))
        matrix = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        observations[..., _XY] = observations[..., _XY] @ np.kron(np.eye(2), matrix * stretch)
        jitter = rng.uniform(0.003, 0.035) * np.where(rng.random((count, 1, 1)) < 0.015, 15, 1)
        observations[..., POINTS] += jitter * rng.normal(size=(count, slot_count, 5))
        pose_shape = count, slot_count, POSE.stop - POSE.start
        observations[..., POSE] += (rng.random(pose_shape, "float32") - 0.5) * rng.uniform(0, 0.5)
        times = np.arange(count) * self._interval
        for probability, center in ((0.2, rng.uniform(0, times[-1])), (0.3, 0)):
            if self._flip_coin(probability):  # The hand is lost briefly, or found late.
                observations[np.abs(times - center) < rng.uniform(0, 0.25), :2, CONFIDENCE] = 0
        return observations

    def _append_transition(self, following: np.ndarray, kind: str) -> None:
        """Leads from the last frame to the first of `following`, whose position it shifts."""
        rng, last, first = self._rng, self._parts[-1][-1] if self._parts else None, following[0]
        if last is None or kind == "cut":
            following[..., _XY] += np.tile(rng.normal(0, 0.5, 2), 2)
            self._append(np.zeros((self._count_frames(self._sample_pause(0.3, 0.4)), *first.shape)))
        elif kind == "smooth":
            is_tracked = (last[:, :1] > 0) & (first[:, :1] > 0)
            shifts = (
                np.tile((last[:, TIP] - first[:, TIP] + rng.normal(0, 0.25, 2)), 2) * is_tracked
            )
            shifts[1] = shifts[0]
            following[..., _XY] += shifts
            self._append(self._move(last, following[0], rng.uniform(0.1, 0.5)))
        else:
            self._append(self._move(last, self._lower(last), rng.uniform(0.15, 0.6)))
            self._append(np.zeros((self._count_frames(rng.uniform(0.3, 1.5)), *first.shape)))
            self._append(self._move(self._lower(first), first, rng.uniform(0.15, 0.6)))

    def _count_frames(self, seconds: float) -> int:
        return round(seconds / self._interval)

    def _lower(self, observation: np.ndarray) -> np.ndarray:
        """Returns the hand where the tracker loses it on its way down, partly in another pose."""
        rng, result = self._rng, observation.copy()
        result[:, _XY] += np.tile([rng.normal(0, 0.4), rng.uniform(0.3, 2)], 2)
        other = self._clips[int(rng.choice(self._indices[NO_GESTURE]))].observations[0]
        result[0, POSE] += (other[0, POSE] - result[0, POSE]) * rng.random() * other[0, CONFIDENCE]
        return result

    def _move(self, start: np.ndarray, end: np.ndarray, seconds: float) -> np.ndarray:
        weights = np.linspace(0, 1, self._count_frames(seconds) + 2)[1:-1, None, None]
        is_tracked = start[:, :1] * end[:, :1] > 0
        return start + (end - start) * np.where(is_tracked, weights, weights > 0.5)

    def _finish(self, count: int) -> Stream:
        observations = np.concatenate(self._parts, dtype="float32")[:count]
        observations *= observations[..., :1] > 0
        times, class_count = np.arange(count) * self._interval, len(self._is_pose)
        allowed = np.zeros((count, class_count + 1), bool)
        allowed[:, -1] = True
        offsets, has_event, gesture = np.zeros((count, 2)), np.zeros((count, 1)), np.full(count, -1)
        for label, first, last, start, end in self._targets:
            rows = slice(times.searchsorted(first), times.searchsorted(last + self._interval))
            allowed[rows, :-1][:, label] = True
            if end is not None:
                allowed[rows, -1] = False
                offsets[rows] = (times[rows, None] - (start, end)).clip(0)
        has_event[[row for row in times.searchsorted(self._events) if row < count]] = 1
        for time, label in self._gestures:
            gesture[(row := times.searchsorted(time)) : row + 1] = label
        elapsed = np.full((count, 1), self._interval, "float32")
        return Stream(observations, elapsed, has_event.astype("float32"), allowed, offsets, gesture)


def _list_runs(times: np.ndarray, mask: np.ndarray) -> list[tuple[float, float]]:
    """Returns the first and last time of each run of true values."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return list(zip(times[edges[::2]], times[edges[1::2] - 1], strict=True))
