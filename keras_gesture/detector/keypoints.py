"""Follows a hand that has no landmarks, with GestureNet's keypoints from one frame at a time."""

from collections.abc import Sequence

import keras
import numpy as np
from keras import ops

from keras_gesture.applications.gesturenet import CLIP
from keras_gesture.applications.registry import get_endpoint, load
from keras_gesture.detector.state import StateLayout, blend, compute_gain, to_mask
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.layers import tracking
from keras_gesture.metadata import list_preprocessing_layers
from keras_gesture.utils.types import Tensor

SIDE = CLIP.size[0]
_TIME_CONSTANT = 0.7  # Of the moving averages that replace those over a clip.
_SCENE_CHANGE = 0.5  # A mean difference above this restarts the averages, as after a scene cut.
_MIN_VISIBILITY, _MAX_CONFIDENCE = 0.7, 0.5
_HAND_SIZE = 0.3  # As a fraction of the frame. The estimate is too noisy to use as a unit.


def _create_template() -> tuple[np.ndarray, np.ndarray]:
    """Returns an upright hand around its palm in hand sizes, and each finger's offset if curled."""
    fingers = np.arange(20) // 4
    joints = np.stack([0.12 * (fingers - 2), -0.1 - 0.13 * (np.arange(20) % 4)], axis=1)
    offsets = np.zeros((5, 21, 2))
    offsets[fingers, np.arange(1, 21), 1] = 0.15 * np.array([0, 0, 1, 2.5] * 5)
    return np.vstack([[0, 0.4], joints]).astype("float32"), offsets.reshape(5, 42).astype("float32")


_TEMPLATE, _CURL_OFFSETS = _create_template()
_IS_TIP = np.eye(21, dtype="float32")[8][:, None]


def _build_frame_network(model: keras.Model) -> keras.Model:
    """Returns the layers up to the track. The temporal kernel is summed, as for a still clip."""
    contrast, track = (get_endpoint(model, name) for name in ("contrast", "track"))
    network = accelerate(keras.Model(contrast.output, track.output))
    for layer in network.layers:
        if getattr(layer, "kernel_size", (1,))[0] == 3:
            kernel = ops.convert_to_numpy(layer.kernel)
            layer.kernel.assign(np.pad(kernel.sum(0)[None], [(1, 1)] + [(0, 0)] * 4))
    return network


def _convert_to_landmarks(track: Tensor) -> Tensor:
    """Poses a template hand by `(batch, TRACK_WIDTH)` keypoints, and returns `(batch, 21, 4)`."""
    xs, ys = track[:, tracking.X_COLUMNS], track[:, tracking.Y_COLUMNS]
    tip, palm = (ops.stack([xs[:, n : n + 1], ys[:, n : n + 1]], -1) - 0.5 for n in range(2))
    curls = ops.matmul(ops.clip(track[:, tracking.CURL_COLUMNS], 0.0, 1.0), _CURL_OFFSETS)
    points = palm + _HAND_SIZE * (ops.reshape(curls, (-1, 21, 2)) + ops.array(_TEMPLATE))
    points = blend(points, tip, ops.array(_IS_TIP))
    visibility = ops.relu(track[:, None, :1] - _MIN_VISIBILITY) / (1 - _MIN_VISIBILITY)
    zeros = ops.zeros_like(points[..., :1])
    return ops.concatenate([points, zeros, zeros + _MAX_CONFIDENCE * visibility**2], -1)


def downsample_frame(frame: Tensor) -> Tensor:
    """Returns float32 `(SIDE, SIDE, channels)`, from the same number of pixels at any size."""
    centers = (ops.arange(2 * SIDE, dtype="float32") + 0.5) / (2 * SIDE)
    for axis in (0, 1):
        length = ops.cast(ops.shape(frame)[axis], "float32")
        frame = ops.take(frame, ops.cast(centers * length, "int32"), axis)
    pairs = ops.reshape(ops.cast(frame, "float32"), (SIDE, 2, SIDE, 2, frame.shape[2]))
    return (pairs[:, 0, :, 0] + pairs[:, 0, :, 1] + pairs[:, 1, :, 0] + pairs[:, 1, :, 1]) / 4


class KeypointStep:
    """The causal form of GestureNet's tracker, for a batch of streams.

    Args:
        modality: `"rgb"` or `"depth"`.
        weights: The result of `get_weights`. Defaults to the bundled GestureNet's.
    """

    def __init__(self, modality: str, weights: Sequence[np.ndarray] = ()) -> None:
        model = load(f"GestureNet.{modality}")
        (self._preprocessing,) = list_preprocessing_layers(model)
        self._network = _build_frame_network(model)
        if weights:
            self._network.set_weights(weights)
        shapes = {"mean": (SIDE * SIDE, 3), "activity": (SIDE * SIDE, 1), "has_started": (1, 1)}
        self.layout = StateLayout(shapes)

    def get_weights(self) -> tuple[np.ndarray, ...]:
        return tuple(self._network.get_weights())

    def __call__(
        self, frames: Tensor, elapsed: Tensor, packed_state: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns landmarks for `(batch, SIDE, SIDE, channels)` raw frames, and the next state."""
        state = self.layout.unpack(packed_state)
        pixels = ops.cast(self._preprocessing.call(frames[:, None]), "float32")
        pixels = ops.reshape(pixels, (-1, SIDE * SIDE, 3))
        image = pixels - ops.mean(pixels, 1, keepdims=True)
        scale = ops.rsqrt(ops.mean(image * image, (1, 2), keepdims=True) + 1e-3)
        change = ops.mean(ops.abs(pixels - state["mean"]), (1, 2), keepdims=True) * scale
        is_new_scene = ops.maximum(1 - state["has_started"], to_mask(change > _SCENE_CHANGE))
        gain = ops.maximum(compute_gain(elapsed[:, None] / _TIME_CONSTANT), is_new_scene)
        delta = 2 * scale * (pixels - (mean := blend(state["mean"], pixels, gain)))
        magnitude = ops.mean(ops.abs(delta), 2, keepdims=True)
        activity = blend(state["activity"], magnitude, gain)
        inputs = ops.concatenate([image * scale, delta, magnitude, 2 * activity], 2)
        track = self._network.call(ops.reshape(inputs, (-1, 1, SIDE, SIDE, 8)))[:, 0]
        state = {"mean": mean, "activity": activity, "has_started": ops.ones_like(gain)}
        return _convert_to_landmarks(track), self.layout.pack(state)
