"""One step of the recognizer, from a raw frame to an event, as a pure function in `keras.ops`.

`Recognizer` runs this function, and the stream export writes it.
"""

import dataclasses
import math
from collections.abc import Mapping

import keras
import numpy as np
from keras import ops

from keras_gesture.detector.events import DetectorStep
from keras_gesture.detector.keypoints import KeypointStep, downsample_frame
from keras_gesture.detector.network import get_detector
from keras_gesture.detector.observations import observe_hands
from keras_gesture.detector.state import State, StateLayout, blend, compute_gain, to_mask
from keras_gesture.hands.detection import HAND_SIZE, ID, LANDMARKS, SCORE
from keras_gesture.hands.step import TrackerStep
from keras_gesture.inference.predict import get_labels
from keras_gesture.layers.detector_record import attach_detector
from keras_gesture.metadata import clip_of, find_background_label
from keras_gesture.runtime.thresholds import Thresholds
from keras_gesture.streaming import control
from keras_gesture.utils.types import Tensor

_MAX_STEP_SECONDS = 60.0  # No state lasts longer.
_MIN_RELATIVE_SIZE = 0.45  # A hand this much smaller than the one in front is someone else's.
_FOREGROUND_SECONDS, _FOREGROUND_TIME_CONSTANT = 6.0, 2.0


class RecognizerStep:
    """Tracks hands and detects gestures. The state is a float32 vector of zeros at the start.

    Args:
        model: A model with a live detector.

    Attributes:
        labels: The class names.
        thresholds: Each class's minimum score, by label. The background's is infinite.
        modality: The frames that the step takes: `"rgb"` or `"depth"`.
        state_size: The length of the state.

    Raises:
        ValueError: If the model cannot stream.
    """

    def __init__(self, model: keras.Model) -> None:
        self._record, spec = get_detector(model), clip_of(model)
        self.labels = get_labels(model)
        self.thresholds = get_thresholds(model)
        self.modality = "depth" if spec.modalities == ("depth",) else "rgb"
        self._tracker = TrackerStep() if spec.uses_hands else None
        weights = self._record.keypoint_weights
        self._keypoints = KeypointStep(self.modality, weights) if weights else None
        self._detector = DetectorStep(len(self.labels))
        shapes = {
            "detector": (self._detector.layout.size,),
            "tracker": (TrackerStep.state_size,),
            "smoothed": (2, control.SMOOTHED_SIZE),
            "foreground": (2,),  # The size of the hand in front, and the seconds that it is kept.
            "last_ids": (2,),  # Of each slot's last hand, plus 1.
            "last_slot": (1,),  # The slot that had landmarks most recently.
        }
        if self._keypoints:
            shapes["keypoints"] = (self._keypoints.layout.size,)
        self._layout = StateLayout(shapes)
        self.state_size = self._layout.size

    def __call__(self, frame: Tensor, step: Tensor, state: Tensor) -> dict[str, Tensor]:
        """Processes one frame.

        Args:
            frame: uint8 RGB of shape `(height, width, 3)`, or depth with one channel.
            step: Shape `(1,)`: the seconds since the previous frame.
            state: Shape `(state_size,)`.

        Returns:
            `next_state`; `event` (label index or -1, score, seconds since its start, seconds since
            its end); `event_hand` (id or -1); `held` (label index or -1, seconds); `scores`; and
            `hands`, as `control.describe_hands` returns them.
        """
        thresholds = np.minimum([*self.thresholds.values()], 2).astype("float32")
        return self.process(frame, step, state, ops.array(thresholds))[0]

    def process(
        self, frame: Tensor, step: Tensor, state: Tensor, thresholds: Tensor
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Returns the outputs for any `thresholds`, and the detector's observations."""
        step, parts = ops.clip(step, 0.0, _MAX_STEP_SECONDS), self._layout.unpack(state[None])
        size = ops.cast(ops.stack(list(ops.shape(frame)[1::-1])), "float32")
        rows = self._track_hands(frame, step, parts)
        hands, parts["smoothed"] = control.describe_hands(rows, size, step, parts["smoothed"][0])
        observations = observe_hands(self._encode_hands(frame, rows, size, step, parts))
        detection = self._detector(
            [ops.array(x) for x in self._record.weights],
            thresholds,
            ops.array(self._record.is_pose.astype("float32")),
            observations[None],
            step[None],
            parts["detector"],
        )
        parts["detector"] = detection.state
        parts["last_ids"] = blend(parts["last_ids"], rows[:, ID] + 1, to_mask(rows[:, ID] >= 0))
        outputs = {
            "next_state": self._layout.pack(parts)[0],
            "event": detection.event[0],
            "event_hand": ops.sum(detection.slot * parts["last_ids"], 1) - 1,
            "held": detection.held[0],
            "scores": detection.scores[0],
            "hands": hands,
        }
        return outputs, observations

    def _track_hands(self, frame: Tensor, step: Tensor, parts: State) -> Tensor:
        """Returns the tracker's rows without hands in the background, and updates `parts`."""
        absent = ops.array(-np.eye(HAND_SIZE, dtype="float32")[[ID, ID]])
        if self._tracker is None:
            return absent
        rows, tracker_state = self._tracker(frame, step, parts["tracker"][0])
        sizes = control.measure_palms(rows) * to_mask(rows[:, ID : ID + 1] >= 0)
        seconds = ops.relu(parts["foreground"][:, 1:] - step)
        previous = parts["foreground"][:, :1] * to_mask(seconds > 0)
        largest = ops.max(sizes, keepdims=True)
        is_kept = to_mask(sizes > _MIN_RELATIVE_SIZE * ops.maximum(previous, largest))
        has_hand = ops.max(is_kept, keepdims=True)
        gain = ops.maximum(compute_gain(step / _FOREGROUND_TIME_CONSTANT), to_mask(seconds <= 0))
        foreground = blend(previous, largest, gain * has_hand)
        seconds = blend(seconds, _FOREGROUND_SECONDS, has_hand)
        parts["tracker"] = tracker_state[None]
        parts["foreground"] = ops.concatenate([foreground, seconds], 1)
        return blend(absent, rows, is_kept)

    def _encode_hands(
        self, frame: Tensor, rows: Tensor, size: Tensor, step: Tensor, parts: State
    ) -> Tensor:
        """Returns one frame of the hands modality, or else keypoints, and updates `parts`."""
        presence = to_mask(rows[:, None, SCORE : SCORE + 1] > 0)
        points = ops.reshape(rows[:, LANDMARKS], (2, 21, 3)) - ops.pad(size / 2, [(0, 1)])
        points /= ops.max(size)
        hands = presence * ops.concatenate([points, ops.ones_like(points[..., :1])], -1)
        if self._keypoints is None:
            return hands
        keypoints, parts["keypoints"] = self._keypoints(
            downsample_frame(frame)[None], step[None], parts["keypoints"]
        )
        keypoints *= ops.pad(size / ops.max(size), [(0, 2)], constant_values=1.0)
        first, second = presence[0], presence[1]
        parts["last_slot"] = blend(parts["last_slot"], second, ops.abs(first - second))
        slots = ops.stack([1 - parts["last_slot"], parts["last_slot"]])
        return hands + keypoints * slots * (1 - ops.maximum(first, second))


def get_thresholds(model: keras.Model) -> dict[str, float]:
    """Returns the thresholds of the model's detector by label. The background's is infinite."""
    labels = get_labels(model)
    values = (round(x, 6) for x in get_detector(model).thresholds.tolist())
    background = find_background_label(labels)
    return {x: math.inf if x == background else y for x, y in zip(labels, values, strict=True)}


def set_thresholds(model: keras.Model, threshold: float | Mapping[str, float]) -> None:
    """Changes the thresholds of a model's live detector, which are saved and exported with it.

    Args:
        model: A model with a live detector.
        threshold: From 0 to 1: one for all classes, or a dict for some labels.

    Raises:
        ValueError: If the model has no detector, a label is unknown, or a value is out of range.

    Example:

    >>> model = kg.applications.load("gesturenet.hands")
    >>> kg.streaming.set_thresholds(model, {"stop": 0.9})
    """
    thresholds = Thresholds(get_thresholds(model))
    thresholds.override(threshold)
    values = np.minimum([*thresholds.values()], 1).astype("float32")
    attach_detector(model, dataclasses.replace(get_detector(model), thresholds=values))
