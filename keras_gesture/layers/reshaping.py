"""Reshaping layers without weights, so that no model needs a `Lambda`."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_gesture.layers.base import Float32Layer
from keras_gesture.utils.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_gesture")
class PaddedShortcut(keras.layers.Layer):
    """ResNet's type A shortcut: subsamples by `stride` and zero-pads to `filters` channels."""

    def __init__(self, filters: int, stride: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.filters, self.stride = filters, stride

    def call(self, x: Tensor) -> Tensor:
        x = x[:, :: self.stride, :: self.stride, :: self.stride]
        return ops.pad(x, [(0, 0)] * 4 + [(0, self.filters - x.shape[-1])])

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], *(n and -(-n // self.stride) for n in shape[1:4]), self.filters)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "filters": self.filters, "stride": self.stride}


@keras.saving.register_keras_serializable(package="keras_gesture")
class PadToEvenFrames(keras.layers.Layer):
    """Repeats the last frame of a clip whose length is odd."""

    def call(self, x: Tensor) -> Tensor:
        frames = ops.shape(x)[1]
        return ops.concatenate([x, x[:, frames - frames % 2 :]], axis=1)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (shape[0], shape[1] and shape[1] + shape[1] % 2, *shape[2:])


@keras.saving.register_keras_serializable(package="keras_gesture")
class Enlarge(keras.layers.Layer):
    """2x nearest-neighbor spatial upsampling, several times faster than `UpSampling3D`."""

    def call(self, x: Tensor) -> Tensor:
        height, width, channels = x.shape[2:]
        rows = ops.reshape(ops.concatenate([x, x], axis=-1), (-1, 2 * width * channels))
        shape = -1, ops.shape(x)[1], 2 * height, 2 * width, channels
        return ops.reshape(ops.concatenate([rows, rows], axis=-1), shape)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return (*shape[:2], *(n and 2 * n for n in shape[2:4]), shape[4])


@keras.saving.register_keras_serializable(package="keras_gesture")
class Halves(keras.layers.Layer):
    """Splits the channels in two."""

    def call(self, x: Tensor) -> list[Tensor]:
        return list(ops.split(x, 2, axis=-1))


@keras.saving.register_keras_serializable(package="keras_gesture")
class Interleave(keras.layers.Layer):
    """ShuffleNet's concatenation and channel shuffle: alternates the channels of its inputs."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        shape = *ops.shape(inputs[0])[:-1], len(inputs) * inputs[0].shape[-1]
        return ops.reshape(ops.stack(inputs, axis=-1), shape)

    def compute_output_shape(self, shapes: Sequence[Any]) -> Shape:
        return (*shapes[0][:-1], len(shapes) * shapes[0][-1])


@keras.saving.register_keras_serializable(package="keras_gesture")
class Regroup(keras.layers.Layer):
    """Reshapes to `(-1, *shape)`. Unlike `Reshape`, it can move frames into the batch axis."""

    def __init__(self, shape: Sequence[int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.shape = tuple(shape)

    def call(self, x: Tensor) -> Tensor:
        return ops.reshape(x, (-1, *self.shape))

    def compute_output_shape(self, _: Shape) -> Shape:
        return (None, *self.shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "shape": list(self.shape)}


@keras.saving.register_keras_serializable(package="keras_gesture")
class MeanOfSoftmaxes(Float32Layer):
    """Returns logits whose softmax is the mean of the softmaxes of the input logits."""

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        return ops.logsumexp(ops.log_softmax(ops.stack(inputs), axis=-1), axis=0)
