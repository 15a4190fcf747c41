"""Fixed descriptors of a clip of hand landmarks, for learning from a few examples.

They do not depend on the position or scale of the hands, or on the order of the two slots. The
constant factors set each part's share of the distance between two clips.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gesture.layers.base import Float32Layer
from keras_gesture.layers.hand_geometry import KNUCKLES, PALM, TIPS, subtract_joints
from keras_gesture.utils.types import Shape, Tensor

_WRIST, _THUMB_TIP, _INDEX_TIP, _INDEX_BASE, _LITTLE_BASE = 0, 4, 8, 5, 17
_ANCHORS = (_LITTLE_BASE, *[_WRIST] * 4)  # The joint that each finger extends away from.
GAPS = (*combinations(TIPS, 2), *((_THUMB_TIP, joint) for joint in (5, 9, 13, 17, 6)))
_QUANTILES = np.array([0.15, 0.5, 0.85], "float32")
_PATH_POINT_COUNT = 8
_EPSILON = 1e-9

type _Pairs = Sequence[tuple[int, int]]


def _compute_norm(vectors: Tensor, axis: int = -1) -> Tensor:
    return ops.sqrt(ops.sum(ops.square(vectors), axis) + _EPSILON**2)


def _normalize_weights(weights: Tensor, axis: int) -> Tensor:
    return weights / (ops.sum(weights, axis, keepdims=True) + _EPSILON)


def _flatten(x: Tensor, kept_axis_count: int = 1) -> Tensor:
    width = int(np.prod(x.shape[kept_axis_count:]))
    return ops.reshape(x, (-1, *x.shape[1:kept_axis_count], width))


def _cross(a: Tensor, b: Tensor, first: int, second: int) -> Tensor:
    return a[..., first] * b[..., second] - a[..., second] * b[..., first]


class HandMeasurements:
    """Measurements of each hand in each frame, of shape `(batch, frames, 2, ...)`.

    Attributes:
        presence: 1 or 0.
        size: The palm's size, from its length and width, which foreshorten in different views.
    """

    def __init__(self, hands: Tensor) -> None:
        self._points, self.presence = ops.swapaxes(hands[..., :3], 3, 4), hands[:, :, :, 0, 3]
        length = ops.mean(self.measure_lengths([(_WRIST, base) for base in KNUCKLES[1:]]), -1)
        self.size = (length + self.measure_lengths([(_INDEX_BASE, _LITTLE_BASE)])[..., 0]) / 1.7

    def combine_joints(self, weights: np.ndarray) -> Tensor:
        """Returns `(..., 3, count)` weighted sums of the joints, for `(21, count)` weights."""
        return ops.matmul(self._points, ops.array(weights, "float32"))

    def measure_lengths(self, pairs: _Pairs) -> Tensor:
        return _compute_norm(subtract_joints(self._points, pairs), axis=3)

    def measure_directions(self, pairs: _Pairs) -> Tensor:
        vectors = subtract_joints(self._points, pairs)
        return vectors / _compute_norm(vectors, axis=3)[:, :, :, None]

    def measure_gaps(self, pairs: _Pairs) -> Tensor:
        return self.measure_lengths(pairs) / self.size[..., None]

    def measure_reach(self, joints: Sequence[int]) -> Tensor:
        """Returns each fingertip's distance from its anchor, relative to that of `joints`."""
        tips, others = (list(zip(_ANCHORS, x, strict=True)) for x in (TIPS, joints))
        return self.measure_lengths(tips) / self.measure_lengths(others)

    def measure_extension(self) -> Tensor:
        """Returns about 1 for each extended finger, and about 0 for each folded one."""
        thumb_gaps = self.measure_gaps([(_THUMB_TIP, joint) for joint in (5, 6, 9, 10, 13)])
        clearance = ops.min(thumb_gaps * ops.array([1.3, 1, 1, 1, 1], "float32"), -1, keepdims=True)
        reach = self.measure_reach([tip - 2 for tip in TIPS])[..., 1:]
        margins = ops.concatenate([clearance - 0.55, reach - 1.1], -1)
        return ops.sigmoid(12 * margins) * self.presence[..., None]

    def measure_orientation(self) -> Tensor:
        pairs = [(_WRIST, 9), (_LITTLE_BASE, _INDEX_BASE), (KNUCKLES[0], _THUMB_TIP)]
        return _flatten(self.measure_directions(pairs), 3)


def _pool_quantiles(values: Tensor, is_visible: Tensor) -> Tensor:
    """Returns quantiles of `(batch, frames, width)` values over the visible frames."""
    ordered = ops.sort(ops.swapaxes(values + 100 * (1 - is_visible[..., None]), 1, 2))
    count = ops.sum(is_visible, 1)[:, None, None]
    positions = ops.arange(values.shape[1], dtype="float32")[:, None]
    weights = ops.relu(1 - ops.abs(positions - ops.array(_QUANTILES) * (count - 1)))
    return _flatten(ops.matmul(ordered, weights * ops.minimum(count, 1.0)))


@keras.saving.register_keras_serializable(package="keras_gesture")
class PoseDescriptor(Float32Layer):
    """Describes the shape and orientation of the hands in a clip, regardless of frame order.

    People repeat a sign and rest in between, so the frames are pooled by quantiles, and by a mean
    that favors those with the most extended fingers.
    """

    def call(self, hands: Tensor) -> Tensor:
        geometry = HandMeasurements(hands)
        presence, extension = geometry.presence[..., None], geometry.measure_extension()
        gaps, orientation = 0.7 * geometry.measure_gaps(GAPS), geometry.measure_orientation()
        directions = geometry.measure_directions(list(zip(KNUCKLES, TIPS, strict=True)))
        directions = _flatten(directions * extension[:, :, :, None], 3)
        finger_count = ops.sum(extension, -1, keepdims=True)

        def average_hands(parts: list[Tensor], weights: Tensor = presence) -> Tensor:
            return ops.sum(ops.concatenate(parts, -1) * _normalize_weights(weights, 2), 2)

        fingers = [0.7 * x for x in (extension, geometry.measure_reach(KNUCKLES), directions)]
        typical = [average_hands([*fingers, gaps, orientation]), ops.sum(presence, 2)]
        less_open = average_hands([1.5 * extension], presence * ops.exp(-2 * finger_count))
        peak = [average_hands([gaps, 1.5 * orientation]), 2 * ops.sum(extension, 2), less_open]
        is_visible = ops.max(presence, 2)
        openness = _normalize_weights(is_visible * ops.exp(2 * ops.sum(finger_count, 2)), 1)
        pooled = _pool_quantiles(ops.concatenate(typical, -1), is_visible[..., 0])
        return ops.concatenate([pooled, ops.sum(ops.concatenate(peak, -1) * openness, 1)], -1)


def _resample_path(path: Tensor, progress: Tensor, min_radius: float) -> Tensor:
    """Returns points of a `(batch, frames, 2)` path at even steps of `progress`, normalized.

    `progress` has one increment per frame. A path within `min_radius` palms stays small.
    """
    progress = _normalize_weights(progress + 1e-6, 1)
    targets = ops.array(np.linspace(0, 1, _PATH_POINT_COUNT, dtype="float32")[:, None])
    distances = (ops.cumsum(progress, 1) - progress / 2)[:, None] - targets
    weights = ops.softmax(ops.log(progress)[:, None] - 100 * ops.square(distances))
    points = ops.matmul(weights, path)
    points = _flatten(points - ops.mean(points, 1, keepdims=True))
    squared_norm = ops.sum(ops.square(points), 1, keepdims=True)
    return points * ops.rsqrt(squared_norm + _PATH_POINT_COUNT * min_radius**2)


@keras.saving.register_keras_serializable(package="keras_gesture")
class MotionDescriptor(Float32Layer):
    """Describes the path, speed, turning and change of shape of the more active hand in a clip."""

    def call(self, hands: Tensor) -> Tensor:
        geometry, joints = HandMeasurements(hands), np.eye(21)
        presence = geometry.presence
        size = ops.sum(geometry.size * presence, (1, 2)) / (ops.sum(presence, (1, 2)) + _EPSILON)
        # The index fingertip, the palm's center, and the index finger as a vector.
        rows = (
            joints[_INDEX_TIP],
            joints[[*PALM]].mean(0),
            joints[_INDEX_TIP] - joints[_INDEX_BASE],
        )
        points = ops.swapaxes(geometry.combine_joints(np.transpose(rows)), 3, 4)
        is_tracked = (presence[:, 1:] * presence[:, :-1])[..., None, None]
        scale = 1 / (size[:, None, None, None, None] + _EPSILON)
        steps = (points[:, 1:] - points[:, :-1]) * is_tracked * scale
        distances = ops.sum(_compute_norm(steps[:, :, :, :2, :2]), (1, 3))
        activity = _normalize_weights((ops.square(distances) + 1e-4) * ops.max(presence, 1), 1)
        steps = ops.sum(steps * activity[:, None, :, None, None], 2)
        planar, finger = steps[:, :, :2, :2], steps[:, :, 2]

        path, speed = ops.cumsum(planar, 1), _compute_norm(planar[:, :, 0])
        paths = [1.4 * _resample_path(path[:, :, n], ops.ones_like(speed), 0.4) for n in (0, 1)]
        paths.append(2 * _resample_path(path[:, :, 0] - planar[:, :, 0] / 2, speed**1.5, 0.5))
        axis_energy = ops.sum(ops.square(planar), 1)
        energy = ops.sum(axis_energy, -1) + 0.3
        turning = ops.sum(_cross(planar[:, :-1], planar[:, 1:], 0, 1), 1) / energy
        spin = [_cross(finger[:, :-1], finger[:, 1:], n, (n + 1) % 3) for n in range(3)]
        spin_energy = ops.sum(ops.square(finger), (1, 2))[:, None] + 0.3
        rotations = [2 * turning, 2 * ops.sum(ops.stack(spin, -1), 1) / spin_energy]
        speeds = [0.6 * ops.log(energy), 0.25 * ops.log(_flatten(axis_energy) + 0.15)]
        trend = self._compute_trend(geometry, activity)
        return ops.concatenate([*paths, *rotations, *speeds, trend], -1)

    def _compute_trend(self, geometry: HandMeasurements, activity: Tensor) -> Tensor:
        """Returns the slope over time of finger extension, orientation and apparent size."""
        log_size = 2 * ops.log(geometry.size[..., None] + 1e-6)
        parts = geometry.measure_extension(), geometry.measure_orientation(), log_size
        presence, frame_count = geometry.presence, geometry.presence.shape[1]
        times = ops.array(np.linspace(-1, 1, frame_count, dtype="float32")[:, None])
        centered = times - ops.sum(times * _normalize_weights(presence, 1), 1, keepdims=True)
        weights = centered * presence
        weights *= activity[:, None] / (ops.sum(ops.abs(weights), 1, keepdims=True) + 1e-3)
        return ops.sum(ops.concatenate(parts, -1) * weights[..., None], (1, 2))


@keras.saving.register_keras_serializable(package="keras_gesture")
class RadialBasis(Float32Layer):
    """Returns `exp(-|x - center|² / bandwidth)` for each of `center_count` stored centers."""

    def __init__(self, center_count: int, bandwidth: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.center_count, self.bandwidth = center_count, bandwidth

    def build(self, input_shape: Shape) -> None:
        shape = input_shape[-1], self.center_count
        self.centers = self.add_weight(shape, "zeros", trainable=False, name="centers")

    def call(self, x: Tensor) -> Tensor:
        norms = ops.sum(ops.square(x), 1, keepdims=True) + ops.sum(ops.square(self.centers), 0)
        return ops.exp((2 * ops.matmul(x, self.centers) - norms) / self.bandwidth)

    def get_config(self) -> dict[str, Any]:
        fields = {"center_count": self.center_count, "bandwidth": self.bandwidth}
        return {**super().get_config(), **fields}


def compute_visibility_gate(hands: Tensor) -> Tensor:
    """Returns `(batch, 1)` values that rise from 0 to 1 as a hand shows in 10% to 35% of frames."""
    fraction = ops.mean(ops.max(hands[:, :, :, 0, 3], 2), 1, keepdims=True)
    return ops.clip(4 * (fraction - 0.1), 0.0, 1.0)


@keras.saving.register_keras_serializable(package="keras_gesture")
class VisibilityGate(Float32Layer):
    """Weighs and concatenates features, so that pixels decide alone where no hand is tracked.

    Takes `[hands, pixel_features, hand_features]`. The pixel features are followed by a constant
    for their bias. They are scaled by `pixel_weight` if a hand is visible, and otherwise by 1.
    """

    def __init__(self, pixel_weight: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.pixel_weight = pixel_weight

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        hands, pixel_features, hand_features = inputs
        gate = compute_visibility_gate(hands)
        scale = 1 + gate * (self.pixel_weight - 1)
        return ops.concatenate([scale * pixel_features, scale, gate * hand_features], -1)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "pixel_weight": self.pixel_weight}
