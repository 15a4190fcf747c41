"""Sets the detector's thresholds on held-out streams, and measures its accuracy on them."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from keras_gesture.inference.edit_distance import compute_edit_distance
from keras_gesture.training.detector_network import detect_events
from keras_gesture.training.detector_streams import Stream

DEFAULT_THRESHOLD = 0.7
_CANDIDATES = np.array([0.45, 0.6, DEFAULT_THRESHOLD, 0.8, 0.9], "float32")
_PRIOR_STRENGTH = 0.6  # Errors per gesture that a threshold must save, per unit of distance.


@dataclasses.dataclass(frozen=True)
class StreamScores:
    """The detector's results on spliced streams of videos that it was not trained on."""

    levenshtein_accuracy: float
    false_events_per_hour: float


def _count_labels(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Maps `(frames, streams)` label indices or -1 to `(streams, classes)` counts."""
    return (labels[..., None] == np.arange(class_count)).sum(axis=0)


def _detect_labels(
    weights: Sequence[np.ndarray], thresholds: np.ndarray, is_pose: np.ndarray, streams: Stream
) -> np.ndarray:
    events = detect_events(weights, thresholds, is_pose, streams.observations, streams.elapsed)
    return events[..., 0].astype(int)


def select_thresholds(
    weights: Sequence[np.ndarray], is_pose: np.ndarray, streams: Stream
) -> np.ndarray:
    """Returns for each class the threshold with the fewest missed and false events."""
    class_count, stream_count = len(is_pose), streams.gesture.shape[1]
    repeated = Stream(*(np.concatenate([x] * len(_CANDIDATES), axis=1) for x in streams))
    thresholds = np.tile(_CANDIDATES.repeat(stream_count)[:, None], class_count)
    actual = _count_labels(_detect_labels(weights, thresholds, is_pose, repeated), class_count)
    expected = _count_labels(streams.gesture, class_count)
    errors = np.abs(actual.reshape(-1, *expected.shape) - expected).sum(axis=1)
    errors *= expected.any(axis=0)  # A class without gestures here keeps the default.
    penalties = _PRIOR_STRENGTH * np.abs(_CANDIDATES - DEFAULT_THRESHOLD)[:, None]
    return _CANDIDATES[(errors / (expected.sum(axis=0) + 2) + penalties).argmin(axis=0)]


def score_streams(
    weights: Sequence[np.ndarray], thresholds: np.ndarray, is_pose: np.ndarray, streams: Stream
) -> StreamScores:
    events = _detect_labels(
        weights, np.tile(thresholds, (len(streams.gesture.T), 1)), is_pose, streams
    )
    pairs = zip(events.T, streams.gesture.T, strict=True)
    edit_count = sum(
        compute_edit_distance(x[x >= 0].tolist(), y[y >= 0].tolist()) for x, y in pairs
    )
    surplus = _count_labels(events, len(is_pose)) - _count_labels(streams.gesture, len(is_pose))
    accuracy = 1 - edit_count / max(int((streams.gesture >= 0).sum()), 1)
    return StreamScores(
        float(accuracy), float(3600 * surplus.clip(0).sum() / streams.elapsed.sum())
    )
