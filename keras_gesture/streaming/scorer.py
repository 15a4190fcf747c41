"""Runs a model on a stream's clips, for class scores and, if it has one, the hand track."""

import keras
import numpy as np

from keras_gesture.applications.registry import find_network, get_endpoint
from keras_gesture.data.recording import Clip
from keras_gesture.data.streams import get_modality_dtype
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.graph.transforms import flatten_model
from keras_gesture.inference.predict import get_labels, outputs_logits, score_clips, stack_clips
from keras_gesture.layers import tracking
from keras_gesture.metadata import clip_of
from keras_gesture.utils.types import Tensor

_RECENT_FRAME_COUNT = 3
_MIN_VISIBILITY = 0.96  # A hand scores about 0.99, and a passer-by rarely above 0.9.
_MIN_VISIBLE_FRACTION = 0.25  # Of a clip's frames.


def _append_track_output(model: keras.Model, track: Tensor) -> keras.Model:
    """Returns a model of the same layers that concatenates the scores and the flattened track."""
    scores = model.outputs[0]
    if outputs_logits(model):
        scores = keras.layers.Softmax(dtype="float32")(scores)
    flat_track = keras.layers.Flatten("channels_last", dtype="float32")(track)
    outputs = keras.layers.Concatenate(dtype="float32")([scores, flat_track])
    return accelerate(keras.Model(model.input, outputs, name=model.name))


class ClipScorer:
    """Runs a model on the clips of a stream.

    The constructor warms the model up, since tracing would delay the first event by a second or
    more. The pretrained labels require a visible hand. Custom labels do not, since they may
    describe something that the model does not track.

    Attributes:
        tracks_hand: Whether a moving hand can be told from other motion: by its landmarks, or by
            the model's own track over the full frame, which `detect_hand_motion` reads.
    """

    def __init__(self, model: keras.Model) -> None:
        self._model = model = flatten_model(model)
        track, labels, spec = get_endpoint(model, "track"), get_labels(model), clip_of(model)
        is_full_frame = (spec.sampling, spec.crop, spec.zoom) == ("even", "whole", 1)
        track = track if is_full_frame and not spec.uses_hands else None
        self.tracks_hand, self._requires_hand = bool(track) or spec.uses_hands, False
        self._class_count = len(labels)
        zeros = {m: np.zeros(spec.shape(m), get_modality_dtype(m)) for m in spec.modalities}
        if track:
            self._tracker = accelerate(keras.Model(model.input, track.output))
            self._predict_track(zeros)
            if (network := find_network(model)) and tuple(labels) == network.hand_labels:
                self._model, self._requires_hand = _append_track_output(model, track.output), True
        self.score_clip(zeros)

    def score_clip(self, clip: Clip) -> tuple[np.ndarray, bool]:
        """Returns the class scores, and whether the labels require a hand that is not visible."""
        (outputs,) = score_clips(self._model, [clip])
        if not self._requires_hand:
            return outputs, False
        scores, track = np.split(outputs, [self._class_count])
        visibility = track.reshape(-1, tracking.TRACK_WIDTH)[:, tracking.VISIBILITY_COLUMNS]
        is_visible = visibility.max(axis=1) >= _MIN_VISIBILITY
        return scores, bool(is_visible.mean() < _MIN_VISIBLE_FRACTION)

    def _predict_track(self, clip: Clip) -> np.ndarray:
        return self._tracker.predict_on_batch(stack_clips(self._tracker, [clip]))[0]

    def detect_hand_motion(self, clip: Clip, motion_mask: np.ndarray) -> bool:
        """Returns whether a visible hand overlaps `motion_mask` in the clip's last frames."""
        track = self._predict_track(clip)[-_RECENT_FRAME_COUNT:]
        y, x = (np.argwhere(motion_mask).T[..., None, None] + 0.5) / len(motion_mask)
        distances = np.hypot(x - track[:, tracking.X_COLUMNS], y - track[:, tracking.Y_COLUMNS])
        overlaps = distances < 0.6 * np.exp(track[:, tracking.SIZE_COLUMNS])
        return bool((overlaps & (track[:, tracking.VISIBILITY_COLUMNS] > 0.5)).any())
