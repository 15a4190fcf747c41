"""Layers without weights for feature maps whose height and width are not those of an image."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_gesture.utils.types import Shape, Tensor
from keras_gesture.utils.validation import check_integer


@keras.saving.register_keras_serializable(package="keras_gesture")
class TemporalWindow(keras.layers.Layer):
    """Concatenates the channels of each frame with those of its two neighbors, padded with zeros.

    With a `Dense` layer after it, it is a temporal convolution that runs as one matrix product.

    Args:
        stride: The number of frames between windows.
        **kwargs: Base layer arguments, such as `name`.
    """

    def __init__(self, stride: int = 1, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stride = check_integer("stride", stride)

    def call(self, inputs: Tensor) -> Tensor:
        zeros = ops.zeros_like(inputs[:, :1])
        previous = ops.concatenate([zeros, inputs[:, :-1]], axis=1)
        following = ops.concatenate([inputs[:, 1:], zeros], axis=1)
        return ops.concatenate([x[:, :: self.stride] for x in (previous, inputs, following)], -1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, frames, *rest, channels = input_shape
        return batch, frames and -(-frames // self.stride), *rest, channels and 3 * channels

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "stride": self.stride}


@keras.saving.register_keras_serializable(package="keras_gesture")
class MeanAndMax(keras.layers.Layer):
    """Reduces an axis to length 1, and concatenates its mean and its maximum as channels.

    Args:
        axis: The axis to reduce, which is neither the first nor the last.
        **kwargs: Base layer arguments, such as `name`.
    """

    def __init__(self, axis: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.axis = check_integer("axis", axis)

    def call(self, inputs: Tensor) -> Tensor:
        pooled = [reduce(inputs, self.axis, keepdims=True) for reduce in (ops.mean, ops.max)]
        return ops.concatenate(pooled, axis=-1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        *shape, channels = input_shape
        shape[self.axis] = 1
        return *shape, channels and 2 * channels

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "axis": self.axis}


@keras.saving.register_keras_serializable(package="keras_gesture")
class AlignToMap(keras.layers.Layer):
    """Gives a sequence the shape of a feature map, so that the two can be fused.

    It takes `[sequence, feature_map]`, of shapes `(batch, steps, 1, 1, channels)` and
    `(batch, frames, height, width, channels)`. Each output frame is the mean of the sequence over
    that frame's part of the clip, repeated at every position.
    """

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        sequence, feature_map = inputs
        steps, frames = sequence.shape[1], ops.cast(ops.shape(feature_map)[1], "float32")
        frame_starts = ops.cast(ops.arange(ops.shape(feature_map)[1]), "float32")[:, None]
        step_starts = ops.arange(steps, dtype="float32") * frames / steps
        overlaps = ops.minimum(frame_starts + 1, step_starts + frames / steps)
        overlaps = ops.relu(overlaps - ops.maximum(frame_starts, step_starts))
        x = ops.transpose(sequence, (0, 2, 3, 4, 1))
        x = ops.matmul(x, ops.cast(ops.transpose(overlaps), self.compute_dtype))
        return ops.transpose(x, (0, 4, 1, 2, 3)) + ops.zeros_like(feature_map)

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> Shape:
        return input_shape[1]
