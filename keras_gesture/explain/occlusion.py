"""Attributes a prediction to fingers and frames, by altering the landmarks and scoring again."""

import dataclasses

import keras
import numpy as np

from keras_gesture.data.recording import Clip
from keras_gesture.explain.explanation import Explanation
from keras_gesture.inference.predict import get_labels, score_clips
from keras_gesture.modalities import FINGER_LANDMARKS, is_hands

_WINDOW_COUNT = 8
_STRAIGHT_OFFSETS, _FOLDED_OFFSETS = (0, 0.45, 0.72, 0.95), (0, 0.25, 0, -0.2)  # In palm lengths.


def _move_finger(hands: np.ndarray, joints: range, offsets: tuple[float, ...]) -> np.ndarray:
    """Returns a copy with one finger on a line through its base: straight, or folded back."""
    result, base = hands.copy(), hands[:, :, joints[0], None]
    palm = hands[:, :, 9, None] - hands[:, :, :1]
    if joints[0] == 1:  # The thumb points away from the little finger.
        palm = 1.5 * (base - hands[:, :, 17, None]) * (1 if offsets[-1] > 0 else 3)
    result[:, :, joints] = base + palm * np.array(offsets, "float32")[:, None]
    return result


def _freeze_outside_window(hands: np.ndarray, window: np.ndarray) -> np.ndarray:
    """Returns a copy in which the first and last frame of `window` repeat outside it."""
    return hands[np.arange(len(hands)).clip(window[0], window[-1])]


def _normalize(values: np.ndarray) -> np.ndarray:
    return values.clip(0) / (values.max() if values.max() > 0 else 1)


def add_finger_attribution(model: keras.Model, result: Explanation) -> Explanation:
    """Adds `fingers`, and a heatmap of shape `(frames, 2, 21)` for each hands stream.

    A finger's weight is the most that the label's log-odds fall when it is straightened or folded.
    A frame's weight is the log-odds that its eighth of the clip gives alone, above the lowest such.
    """
    if not (names := list(filter(is_hands, result.clip))):
        return result
    index = get_labels(model).index(result.label)

    def score_variants(variants: list[Clip]) -> np.ndarray:
        rows = np.array([*score_clips(model, [{**result.clip, **x} for x in variants])], "float64")
        others = np.delete(rows, index, axis=1).sum(axis=1)
        return np.log(rows[:, index] + 1e-30) - np.log(others + 1e-30)

    hands = {name: result.clip[name] for name in names}
    perturbed_clips = [
        {name: _move_finger(x, joints, offsets) for name, x in hands.items()}
        for joints in FINGER_LANDMARKS.values()
        for offsets in (_STRAIGHT_OFFSETS, _FOLDED_OFFSETS)
    ]
    original, *log_odds = score_variants([hands, *perturbed_clips])
    finger_weights = _normalize(original - np.reshape(log_odds, (-1, 2)).min(axis=1))
    frame_count = len(hands[names[0]])
    windows = np.array_split(np.arange(frame_count), min(_WINDOW_COUNT, frame_count))
    odds = score_variants(
        [{m: _freeze_outside_window(x, w) for m, x in hands.items()} for w in windows]
    )
    frame_weights = _normalize(odds - odds.min()) if np.ptp(odds) > 1e-3 else np.ones(len(odds))
    joint_weights = np.append(finger_weights.mean(), finger_weights.repeat(4))
    weights = np.outer(frame_weights.repeat([*map(len, windows)]), joint_weights)[:, None]
    heat = {name: (weights * x[..., 3]).astype("float32") for name, x in hands.items()}
    fingers = dict(zip(FINGER_LANDMARKS, finger_weights.tolist(), strict=True))
    return dataclasses.replace(result, heat={**result.heat, **heat}, fingers=fingers)
