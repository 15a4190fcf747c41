"""GestureNet's layers without weights: input contrast, heatmap decoding, trajectory features."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gesture.layers.base import Float32Layer
from keras_gesture.utils.types import Shape, Tensor

# The columns of a track. Visibility, x and y each have one column per keypoint: the index
# fingertip, the palm and the other hand's palm.
VISIBILITY_COLUMNS, X_COLUMNS, Y_COLUMNS = slice(0, 3), slice(3, 6), slice(6, 9)
CURL_COLUMNS, SIZE_COLUMNS = (
    slice(9, 14),
    slice(14, 15),
)  # Five finger curls, and the log of the hand's size.
TRACK_WIDTH = SIZE_COLUMNS.stop


def _build_resize_matrix(old_size: int, new_size: int) -> np.ndarray:
    """Returns the `(old_size, new_size)` matrix of an antialiased linear resize."""
    centers = (np.arange(new_size) + 0.5) * old_size / new_size - 0.5
    distances = np.abs(np.arange(old_size)[:, None] - centers)
    weights = (1 - distances / max(old_size / new_size, 1)).clip(0)
    return (weights / weights.sum(axis=0)).astype("float32")


def _resize_frames(x: Tensor, side: int) -> Tensor:
    """Resizes each frame to `side` x `side`."""
    if x.shape[2:4] == (side, side):
        return x
    frames = ops.reshape(x, (-1, *ops.shape(x)[2:4], x.shape[4]))
    if None not in x.shape[2:4] and min(steps := [n // side for n in x.shape[2:4]]) > 1:
        frames = ops.average_pool(frames, tuple(steps), tuple(steps), data_format="channels_last")
    if frames.shape[1:3] != (side, side):
        frames = ops.image.resize(frames, (side, side), data_format="channels_last")
    return ops.reshape(frames, (-1, ops.shape(x)[1], side, side, x.shape[4]))


@keras.saving.register_keras_serializable(package="keras_gesture")
class Contrast(keras.layers.Layer):
    """Resizes frames to `side` x `side`, standardizes each clip, and appends motion channels.

    The output channels are the image, its difference from the temporal mean, the magnitude of that
    difference, and the temporal mean of the magnitude.
    """

    def __init__(self, side: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.side = side

    def call(self, x: Tensor) -> Tensor:
        x = _resize_frames(ops.cast(x, "float32"), self.side)
        batch, frames, channels = ops.shape(x)[0], ops.shape(x)[1], x.shape[4]
        # Frames are flattened: broadcasting over a last axis of 3 is several times slower.
        rows = ops.reshape(x, (batch, frames, self.side**2 * channels))
        temporal_mean = ops.mean(rows, axis=1, keepdims=True)
        pixels = ops.reshape(temporal_mean, (batch, self.side**2, channels))
        mean = ops.tile(ops.mean(pixels, axis=1, keepdims=True), (1, 1, self.side**2))
        delta, rows = rows - temporal_mean, rows - mean
        gain = ops.rsqrt(ops.mean(ops.square(rows), axis=(1, 2), keepdims=True) + 1e-3)
        shape = batch, frames, self.side, self.side, channels
        image, delta = (ops.reshape(part * gain, shape) for part in (rows, 2 * delta))
        magnitude = ops.mean(ops.abs(delta), axis=-1, keepdims=True)
        average = ops.tile(2 * ops.mean(magnitude, axis=1, keepdims=True), (1, frames, 1, 1, 1))
        result = ops.concatenate([image, delta, magnitude, average], axis=-1)
        return ops.cast(ops.reshape(result, (*shape[:4], 2 * channels + 2)), self.compute_dtype)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:2], self.side, self.side, 2 * (shape[4] or 0) + 2)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "side": self.side}


def get_cell_centers(side: int) -> np.ndarray:
    """Returns the `(x, y)` center in `[0, 1]` of each cell of a square map: shape `(cells, 2)`."""
    centers = (np.arange(side, dtype="float32") + 0.5) / side
    return np.stack(np.meshgrid(centers, centers), axis=-1).reshape(-1, 2)


def split_maps(maps: Tensor) -> list[Tensor]:
    """Splits heatmaps into keypoint logits, x, y and attributes: `(batch, time, cells, ...)`."""
    side = maps.shape[2]
    flat = ops.reshape(ops.cast(maps, "float32"), (-1, ops.shape(maps)[1], side**2, maps.shape[4]))
    boundaries = [X_COLUMNS.start, Y_COLUMNS.start, CURL_COLUMNS.start]
    logits, xs, ys, attributes = ops.split(flat, boundaries, axis=-1)
    centers = ops.array(get_cell_centers(side))
    return [logits, xs / side + centers[:, :1], ys / side + centers[:, 1:], attributes]


@keras.saving.register_keras_serializable(package="keras_gesture")
class HandTrack(Float32Layer):
    """Decodes each frame's heatmaps by soft argmax into a track: `(batch, time, TRACK_WIDTH)`."""

    def call(self, maps: Tensor) -> Tensor:
        logits, xs, ys, attributes = split_maps(maps)
        peak = ops.max(logits, axis=2, keepdims=True)
        exps = ops.exp(logits - peak)
        visibility = ops.sigmoid(ops.log(ops.sum(exps, axis=2)) + peak[:, :, 0])
        # Squared, so that weak secondary peaks do not bias the position.
        weights = ops.square(exps) / ops.sum(ops.square(exps), axis=2, keepdims=True)
        parts = weights * xs, weights * ys, weights[..., 1:2] * attributes
        return ops.concatenate([visibility, *(ops.sum(part, axis=2) for part in parts)], axis=-1)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:2], TRACK_WIDTH)


@keras.saving.register_keras_serializable(package="keras_gesture")
class HandPath(Float32Layer):
    """Normalizes a track's position and scale, and resamples it: `(batch, steps, 1, 1, 24)`."""

    def __init__(self, steps: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.steps = steps

    def call(self, track: Tensor) -> Tensor:
        columns = VISIBILITY_COLUMNS, X_COLUMNS, Y_COLUMNS, CURL_COLUMNS, SIZE_COLUMNS
        visibility, xs, ys, curls, size = (track[..., part] for part in columns)
        tip, palm, other_palm = ops.split(visibility, 3, axis=-1)

        def average(x: Tensor, weights: Tensor) -> Tensor:
            total = ops.sum(weights, axis=1, keepdims=True) + 1e-3
            return ops.sum(x * weights, axis=1, keepdims=True) / total

        points = [ops.stack([xs[..., n], ys[..., n]], axis=-1) for n in range(3)]
        parts = [visibility, palm * (2 * curls - 1), palm * 5 * (size - average(size, palm))]
        for point, weights in ((points[0], tip), (points[1], palm)):
            centered = point - average(point, weights)
            variance = average(ops.sum(ops.square(centered), -1, keepdims=True), weights)
            radius = ops.sqrt(variance + 3e-4)
            parts += [weights * centered / radius, weights * ops.log(radius / 0.1)]
            parts.append(weights * 4 * centered)
        parts.append(tip * palm * 8 * (points[0] - points[1]))
        parts.append(other_palm * palm * 4 * (points[2] - points[1]))
        path = ops.concatenate([*parts, palm * (size + 1.5)], axis=-1)
        if track.shape[1] is None:
            path = ops.image.resize(path[:, :, None], (self.steps, 1), data_format="channels_last")
        elif track.shape[1] != self.steps:
            path = ops.matmul(_build_resize_matrix(track.shape[1], self.steps).T, path)
        return ops.reshape(path, (-1, self.steps, 1, 1, 24))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], self.steps, 1, 1, 24)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "steps": self.steps}
