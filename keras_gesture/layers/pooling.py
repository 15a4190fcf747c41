"""Keras's 3D pooling layers, computed separably so that they are correct on every CPU.

TensorFlow's 3D pooling has no float16 CPU kernel and no LiteRT op. Without oneDNN, its max pooling
also propagates the full gradient to each of several tied inputs, which static scenes and saturated
activations produce throughout a clip. Its 2D pooling has none of these defects.

The classes keep Keras's names, because weights files identify layers by class name.
"""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_gesture import ops as gesture_ops  # Only the package: it may still be importing Keras.
from keras_gesture.utils.types import Tensor


def _should_pool_separably(layer: Any, inputs: Tensor) -> bool:
    is_supported = keras.backend.backend() == "tensorflow" and layer.data_format == "channels_last"
    return is_supported and not gesture_ops.dispatch.is_on_gpu(inputs)


def _pool_separably(pool: Callable[..., Tensor], layer: Any, inputs: Tensor) -> Tensor:
    """Pools over height and width, and then over time."""
    _, frames, height, width, channels = ops.shape(inputs)
    size, strides, options = layer.pool_size, layer.strides, (layer.padding, "channels_last")
    x = pool(ops.reshape(inputs, (-1, height, width, channels)), size[1:], strides[1:], *options)
    _, height, width, _ = ops.shape(x)
    x = ops.reshape(x, (-1, frames, height * width, channels))
    x = pool(x, (size[0], 1), (strides[0], 1), *options)
    return ops.reshape(x, (-1, ops.shape(x)[1], height, width, channels))


@keras.saving.register_keras_serializable(package="keras_gesture")
class MaxPooling3D(keras.layers.MaxPooling3D):
    """`keras.layers.MaxPooling3D`, where only the first of tied maxima gets the gradient."""

    def call(self, inputs: Tensor) -> Tensor:
        if _should_pool_separably(self, inputs):
            return _pool_separably(ops.max_pool, self, inputs)
        return super().call(inputs)


@keras.saving.register_keras_serializable(package="keras_gesture")
class AveragePooling3D(keras.layers.AveragePooling3D):
    """`keras.layers.AveragePooling3D`, with float16 support on a CPU."""

    def call(self, inputs: Tensor) -> Tensor:
        if _should_pool_separably(self, inputs):
            return _pool_separably(ops.average_pool, self, inputs)
        return super().call(inputs)


POOLING_OVERRIDES = {cls.__name__: cls for cls in (MaxPooling3D, AveragePooling3D)}
