"""Trains GestureNet's first two stages, the tracker, which locates the hand in each frame.

Rendering a clip takes longer than a GPU training step on it. Several models are therefore trained
on the same clips at once, and each batch is kept in a replay buffer on the device and reused with
different augmentation.
"""

import collections
import itertools
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import keras
import numpy as np
from keras import ops

import keras_gesture as kg
from applications.gesturenet import data, loop
from applications.gesturenet.data import GRID_SIZE
from applications.gesturenet.parallel import generate_in_processes
from keras_gesture.applications.registry import get_endpoint
from keras_gesture.layers.tracking import (
    CURL_COLUMNS,
    TRACK_WIDTH,
    VISIBILITY_COLUMNS,
    X_COLUMNS,
    Y_COLUMNS,
    get_cell_centers,
    split_maps,
)
from keras_gesture.utils.types import Tensor

Tensors = dict[str, Tensor]
_FRAMES = 8  # At equal cost, more scenes improve accuracy more than more frames per scene.
_STEPS_PER_NEW_BATCH, _REPLAY_BUFFER_SIZE = 8, 48
_MASK_CHANNELS, _KEYPOINT_CHANNELS = 16, 2 * len(data.KEYPOINTS)  # Of the auxiliary head.
_POINT_WEIGHTS = np.array([1, 1, 0.5], "float32")  # Fingertip, palm and the other palm.
_RESIDUAL_CONVS = "conv3", "conv5", "conv7", "conv8", "conv9", "conv10"


def _compute_heatmaps(track: Tensor) -> Tensor:
    """Returns `(batch, time, cells, points)` Gaussians that sum to 1, or to 0 if not visible."""
    centers, track = ops.array(get_cell_centers(GRID_SIZE)), track[:, :, None]
    dx, dy = track[..., X_COLUMNS] - centers[:, :1], track[..., Y_COLUMNS] - centers[:, 1:]
    logits = -(ops.square(dx) + ops.square(dy)) * GRID_SIZE**2 / 0.5
    return ops.softmax(logits, axis=2) * track[..., VISIBILITY_COLUMNS]


def _compute_track_loss(track: Tensor, maps: Tensor) -> Tensor:
    """Sums cross-entropy over cells, L1 loss on positions, and L2 loss on curls and hand size."""
    (logits, x, y, attributes), heatmaps = split_maps(maps), _compute_heatmaps(track)
    # The padded zero is the logit of "not visible".
    log_normalizer = ops.logsumexp(ops.pad(logits, [(0, 0), (0, 0), (1, 0), (0, 0)]), axis=2)
    cell_loss, target = log_normalizer - ops.sum(heatmaps * logits, axis=2), track[:, :, None]
    distances = ops.abs(x - target[..., X_COLUMNS]) + ops.abs(y - target[..., Y_COLUMNS])
    point_losses = cell_loss + GRID_SIZE * ops.sum(heatmaps * distances, axis=2)
    point_loss = ops.sum(point_losses * ops.array(_POINT_WEIGHTS), -1)
    errors, palm_heatmap = attributes - target[..., CURL_COLUMNS.start :], heatmaps[..., 1:2]
    # Push and pull are recognized by the change in size, so that has a loss term of its own.
    size_error, visible = ops.sum(palm_heatmap * errors[..., 5:], axis=2)[..., 0], track[..., 1]
    size_bias = ops.sum(size_error, 1, keepdims=True) / (ops.sum(visible, 1, keepdims=True) + 1e-3)
    size_change_loss = visible * ops.abs(size_error - size_bias)
    attribute_loss = ops.sum(palm_heatmap * ops.square(errors), axis=(2, 3))
    return ops.mean(point_loss + attribute_loss * 4 + 8 * size_change_loss)


def _compute_auxiliary_loss(batch: Tensors, outputs: Tensor) -> Tensor:
    """Returns the loss on the hand mask and keypoints, which only serve to improve the features."""
    shape = -1, _FRAMES, GRID_SIZE**2
    outputs = ops.reshape(ops.cast(outputs, "float32"), (*shape, outputs.shape[-1]))
    mask = ops.reshape(batch["mask"], (-1, GRID_SIZE, 4, GRID_SIZE, 4))
    mask = ops.reshape(ops.swapaxes(mask, 2, 3), (*shape, _MASK_CHANNELS)) / 255
    mask_loss = ops.binary_crossentropy(mask, outputs[..., :_MASK_CHANNELS], from_logits=True)
    keypoints = ops.reshape(batch["keypoints"], (-1, _FRAMES, 1, _KEYPOINT_CHANNELS))
    errors = ops.abs(outputs[..., _MASK_CHANNELS:] - keypoints)
    keypoint_loss = ops.sum(errors * _compute_heatmaps(batch["track"])[..., 1:2], axis=(2, 3))
    return 12 * ops.mean(mask_loss) + 0.5 * ops.mean(keypoint_loss)


def _compute_dead_relu_penalty(preactivations: Tensor) -> Tensor:
    """Penalizes channels that are nearly always negative. Without it, most ReLUs die."""
    x = ops.reshape(ops.cast(preactivations[:, 0], "float32"), (-1, preactivations.shape[-1]))
    stds_below_zero = -ops.mean(x, axis=0) / ops.sqrt(ops.var(x, axis=0) + 1e-6)
    return 0.003 * ops.sum(ops.relu(stds_below_zero - 1.2))


def _augment_batch(batch: Tensors) -> Tensors:
    """Applies a horizontal flip, time reversal and gamma, as set by `batch["random_values"]`."""
    batch = {name: ops.cast(tensor, "float32") for name, tensor in batch.items()}
    random = batch.pop("random_values")
    # A flip would change which of two moving hands is the target.
    flip = (random[:, 0] < 0.5) & (batch.pop("two_handed") == 0)

    def select_rows(condition: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return ops.where(ops.reshape(condition, (-1, *[1] * (len(y.shape) - 1))), x, y)

    is_x = np.isin(range(TRACK_WIDTH), range(TRACK_WIDTH)[X_COLUMNS]).astype("float32")
    flipped = {name: ops.flip(batch[name], 3) for name in ("rgb", "depth", "mask")}
    flipped["track"] = ops.array(is_x) + batch["track"] * ops.array(1 - 2 * is_x)
    flipped["keypoints"] = batch["keypoints"] * ops.array([-1.0, 1.0])
    batch = {name: select_rows(flip, flipped[name], x) for name, x in batch.items()}
    batch = {name: select_rows(random[:, 1] < 0.5, ops.flip(x, 1), x) for name, x in batch.items()}
    gamma = ops.exp(random[:, 2:3] - 0.5 + 0.25 * (random[:, 3:] - 0.5))[:, None, None, None]
    return batch | {"rgb": 255 * ops.power(batch["rgb"] / 255, gamma)}


def _build_training_model(model: keras.Model) -> keras.Model:
    """Returns a model of the keypoint maps, the auxiliary head and the tracker's ReLU inputs."""
    features, maps = (get_endpoint(model, name).output for name in ("gradcam", "keypoint_maps"))
    channels = _MASK_CHANNELS + _KEYPOINT_CHANNELS
    head = kg.layers.GroupedConv3D(channels, 1, kernel_initializer="zeros", name="outline")
    layers = keras.Model(model.input, features).layers
    preactivations = [layer.input for layer in layers if isinstance(layer, keras.layers.ReLU)]
    return keras.Model(model.input, [maps, head(features), *preactivations])


class _MultiModelTrainer(keras.Model):
    """Maps a batch from `data.generate_tracker_batch` to one loss per model."""

    def __init__(self, models: Mapping[str, keras.Model]) -> None:
        super().__init__(name="trackers", dtype="float32")
        self.models = [_build_training_model(model) for model in models.values()]
        # One loss metric per model. Checkpoints store this attribute's name.
        self.marks = [keras.metrics.Mean(name) for name in models]
        self._modalities = [kg.clip_of(model).modalities for model in models.values()]
        self.built = True

    def call(self, batch: Tensors, training: bool | None = None) -> list[Tensor]:
        batch, losses = _augment_batch(batch), []
        for model, modalities in zip(self.models, self._modalities, strict=True):
            inputs = data.select_inputs(batch, modalities)
            maps, auxiliary, *preactivations = model(inputs, training=training)
            loss = _compute_track_loss(batch["track"], maps)
            loss = loss + _compute_auxiliary_loss(batch, auxiliary)
            losses.append(loss + sum(map(_compute_dead_relu_penalty, preactivations)))
        return losses

    def compute_loss(self, x: Any, y: Any, y_pred: list[Tensor], *_: Any, **__: Any) -> Tensor:
        for metric, loss in zip(self.marks, y_pred, strict=True):
            metric.update_state(loss)
        return sum(y_pred)


def initialize_output_prior(model: keras.Model) -> None:
    """Makes a new model predict "no hand". Large initial outputs would kill most of its ReLUs."""
    maps = get_endpoint(model, "keypoint_maps")
    maps.kernel.assign(0.01 * maps.kernel)
    maps.bias.assign(np.where(np.arange(TRACK_WIDTH) < 3, -5.0, 0.0))
    for layer in model.layers:
        if layer.name.endswith(_RESIDUAL_CONVS):
            layer.kernel.assign(0.4 * layer.kernel)


def _copy_to_device(array: np.ndarray) -> Tensor:
    return ops.convert_to_tensor(array.view("int16") if array.dtype == "uint16" else array)


def _iterate_batches(
    batch_size: int, buffer_size: int, seed: int, initial_step: int
) -> Iterator[tuple[Tensors]]:
    """Yields batches that depend only on their step, so that resuming does not change them."""
    seeds = ([seed, 3, index] for index in itertools.count(initial_step // _STEPS_PER_NEW_BATCH))
    arrays = generate_in_processes(partial(data.generate_tracker_batch, batch_size, _FRAMES), seeds)
    batches = ({name: _copy_to_device(x) for name, x in batch.items()} for batch in arrays)
    buffer = collections.deque(itertools.islice(batches, buffer_size), buffer_size)
    for step in itertools.count(initial_step):
        if step > initial_step and step % _STEPS_PER_NEW_BATCH == 0:
            buffer.append(next(batches))
        rng = np.random.default_rng([seed, 4, step])
        batch = buffer[rng.integers(buffer_size)]
        yield (batch | {"random_values": rng.random((batch_size, 6), "float32")},)


def train_trackers(
    models: Mapping[str, keras.Model], *, batch_size: int, seed: int, **options: Any
) -> None:
    """Trains `models`, which must accept any number of frames. `options` go to `loop.train`."""
    buffer_size = min(_REPLAY_BUFFER_SIZE, options["steps"] // _STEPS_PER_NEW_BATCH + 1)
    iterate_batches = partial(_iterate_batches, batch_size, buffer_size, seed)
    loop.train(_MultiModelTrainer(models), None, iterate_batches, **options)
