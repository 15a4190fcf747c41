"""Converts hand landmarks to features that do not depend on the clip's position and scale."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gesture.layers.base import Float32Layer
from keras_gesture.modalities import HAND_FRAME_SHAPE
from keras_gesture.utils.types import Shape, Tensor
from keras_gesture.utils.validation import check_integer

TIPS, KNUCKLES, PALM = (4, 8, 12, 16, 20), (2, 5, 9, 13, 17), (0, 5, 9, 13, 17)
_BONES = [(0 if joint % 4 == 1 else joint - 1, joint) for joint in range(1, 21)]
_GAPS = [
    *((0, tip) for tip in TIPS),
    *zip(KNUCKLES, TIPS, strict=True),
    *itertools.combinations(TIPS, 2),
    *((4, joint) for joint in (5, 6, 9, 10, 13, 14, 17)),
]
_CAMERA_DISTANCE = 5  # A typical one, in hand sizes. It converts a change of size to depth.
_SQUARED_EPSILON = 1e-14
_POSE_WIDTH = 3 * len(_BONES) + 3 * len(TIPS) + len(_GAPS) + 15 + 1
_MOTION_WIDTH = 2 * 28


def subtract_joints(points: Tensor, pairs: Sequence[tuple[int, int]]) -> Tensor:
    """Maps `(..., 21)` coordinates to the difference of each pair."""
    starts, ends = np.eye(21, dtype="float32")[:, np.transpose(pairs)].swapaxes(0, 1)
    return ops.matmul(points, ops.array(ends - starts))


def _compute_norm(x: Tensor, epsilon: float) -> Tensor:
    """Returns the norm over axis 3, which holds the coordinates. Its gradient is finite at 0."""
    return ops.sqrt(ops.sum(x * x, axis=3, keepdims=True) + epsilon)


def _compute_size(bones: Tensor, presence: Tensor) -> Tensor:
    """Returns about the length of the palm, whatever the pose; or 1 for an absent hand."""
    mean_square = ops.mean(ops.sum(bones * bones, axis=3, keepdims=True), axis=4, keepdims=True)
    return ops.sqrt(4 * mean_square + _SQUARED_EPSILON + (1 - presence))


def _average(x: Tensor, presence: Tensor, axis: int | tuple[int, ...]) -> Tensor:
    total = ops.sum(presence, axis, keepdims=True)
    return ops.sum(x * presence, axis, keepdims=True) / ops.maximum(total, 1.0)


def _get_previous(x: Tensor) -> Tensor:
    return ops.concatenate([x[:, :1], x[:, :-1]], axis=1)


def _flatten(features: Sequence[Tensor]) -> Tensor:
    """Concatenates tensors of shape `(batch, steps, 2, a, b)` into `(batch, steps, 2, 1, n)`."""
    shapes = [(-1, *x.shape[1:3], 1, x.shape[3] * x.shape[4]) for x in features]
    return ops.concatenate(list(map(ops.reshape, features, shapes)), axis=-1)


@keras.saving.register_keras_serializable(package="keras_gesture")
class HandGeometry(Float32Layer):
    """Describes the pose and the motion of each hand in `(batch, frames, 2, 21, 4)` landmarks.

    It returns two tensors of shape `(batch, steps / 2, 2, 1, features)`, with one entry for each
    two frames, which is zero where a hand is absent. The first has the bone directions, joint
    angles and distances of their mean. The second has the positions and velocities of both.
    Lengths are relative to the size of the hand, and positions to their mean over the clip.

    Args:
        steps: The number of frames that a clip is interpolated to. It must be even.
        **kwargs: Base layer arguments, such as `name`.
    """

    def __init__(self, steps: int = 32, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.steps = check_integer("steps", steps)
        if steps % 2:
            raise ValueError(f"`steps` must be even. Received: {steps=}")

    def call(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        self.compute_output_shape(inputs.shape)
        x = inputs if inputs.shape[1] == self.steps else self._resample(inputs)
        x = ops.transpose(x, (0, 1, 2, 4, 3))
        presence = ops.cast(x[:, :, :, 3:, :1] > 0, "float32")
        points = x[:, :, :, :3] * presence
        motion = _flatten(self._compute_motion_features(points, presence)) * presence
        motion = ops.concatenate([motion[:, ::2], motion[:, 1::2]], axis=-1)
        counts = presence[:, ::2] + presence[:, 1::2]
        points = (points[:, ::2] + points[:, 1::2]) / ops.maximum(counts, 1.0)
        presence = ops.minimum(counts, 1.0)
        return _flatten(self._compute_pose_features(points, presence)) * presence, motion

    def _resample(self, x: Tensor) -> Tensor:
        """Interpolates linearly where a hand is in both frames, and else takes the nearer one."""
        length = ops.cast(ops.shape(x)[1], "float32")
        centers = ops.array((np.arange(self.steps, dtype="float32") + 0.5) / self.steps)
        positions = ops.minimum(ops.maximum(centers * length - 0.5, 0.0), length - 1)
        earlier, later = (
            ops.take(x, ops.cast(round_index(positions), "int32"), axis=1)
            for round_index in (ops.floor, ops.ceil)
        )
        weights = ops.reshape(positions - ops.floor(positions), (1, self.steps, 1, 1, 1))
        is_tracked = earlier[..., 3:] * later[..., 3:] > 0
        weights = ops.where(is_tracked, weights, ops.cast(weights > 0.5, "float32"))
        return earlier * (1 - weights) + later * weights

    def _compute_pose_features(self, points: Tensor, presence: Tensor) -> list[Tensor]:
        bones = subtract_joints(points, _BONES)
        size = _compute_size(bones, presence)
        directions = bones / size / _compute_norm(bones / size, 1e-3)
        products = ops.sum(directions[..., 1:] * directions[..., :-1], axis=3, keepdims=True)
        cosines = ops.take(products, ops.array([n for n in range(19) if n % 4 < 3], "int32"), 4)
        fingers = subtract_joints(points, list(zip(KNUCKLES, TIPS, strict=True))) / size
        gaps = _compute_norm(subtract_joints(points, _GAPS) / size, 1e-4)
        return [directions, fingers, 2 * gaps - 1.5, 2 * cosines - 1, presence]

    def _compute_motion_features(self, points: Tensor, presence: Tensor) -> list[Tensor]:
        size = _compute_size(subtract_joints(points, _BONES), presence)
        weights = np.zeros((21, 2), "float32")
        weights[PALM, 0], weights[8, 1] = 1 / len(PALM), 1  # The palm and the index fingertip.
        anchors = ops.matmul(points[:, :, :, :2], ops.array(weights))
        is_unused = 1 - ops.max(presence, axis=1, keepdims=True)
        mean_size = _average(size, presence, 1) + is_unused
        offsets = (anchors - _average(anchors, presence, 1)) * presence / mean_size
        radius = ops.sqrt(_average(ops.sum(offsets**2, 3, keepdims=True), presence, 1) + 0.04)
        is_continued = presence * _get_previous(presence)
        # In hand sizes per eighth of the clip.
        velocities = (offsets - _get_previous(offsets)) * is_continued * (self.steps / 8)
        headings = velocities / _compute_norm(velocities, 0.04)
        path = offsets / radius
        turns = (
            path[:, :, :, :1] * headings[:, :, :, 1:] - path[:, :, :, 1:] * headings[:, :, :, :1]
        )
        other_palm, other_presence = (
            ops.concatenate([x[:, :, 1:], x[:, :, :1]], axis=2)
            for x in (anchors[..., :1], presence)
        )
        separation = ops.tanh((other_palm - anchors[..., :1]) / size / 3) * other_presence
        log_size = ops.log(size / mean_size)
        depths = (
            ops.matmul(points[:, :, :, 2:] - points[:, :, :, 2:, :1], ops.array(weights)) / size
        )
        depths = depths - _average(depths, presence, 1) - _CAMERA_DISTANCE * log_size
        # The signed area that is swept in the horizontal plane, as `turns` is in the image plane.
        level_turns = offsets[:, :, :, :1] * _get_previous(depths)
        level_turns = (level_turns - _get_previous(offsets)[:, :, :, :1] * depths) * is_continued
        times = np.linspace(-1, 1, self.steps, dtype="float32").reshape(1, -1, 1, 1, 1)
        return [
            *(ops.tanh(offsets / 2) * 2, path, ops.tanh(velocities / 2) * 2, headings, turns),
            *(separation, 3 * log_size, presence * ops.array(times)),
            *(
                is_continued,
                other_presence,
                ops.tanh(depths),
                ops.tanh(level_turns * self.steps / 4),
            ),
        ]

    def compute_output_shape(self, input_shape: Shape) -> tuple[Shape, Shape]:
        if tuple(input_shape[2:]) != HAND_FRAME_SHAPE:
            raise ValueError(
                f"{self.name!r} expects hand landmarks of shape (batch, frames, 2, 21, 4). "
                f"Received: {input_shape=}"
            )
        shape = input_shape[0], self.steps // 2, 2, 1
        return (*shape, _POSE_WIDTH), (*shape, _MOTION_WIDTH)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "steps": self.steps}
