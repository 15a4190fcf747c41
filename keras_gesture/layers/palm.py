"""The layers of the palm detector that Keras lacks for 5D tensors."""

import keras
from keras import ops

from keras_gesture.utils.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_gesture")
class ChannelPReLU(keras.layers.Layer):
    """A PReLU with one slope per channel, in three passes over the data instead of six."""

    def build(self, input_shape: Shape) -> None:
        self.alpha = self.add_weight(input_shape[-1:], "zeros", name="alpha")

    def call(self, x: Tensor) -> Tensor:
        return x + ops.minimum(x, 0.0) * (self.alpha - 1)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable(package="keras_gesture")
class BilinearUpsampling(keras.layers.Layer):
    """Doubles the height and width of a one-frame clip, with half-pixel centers."""

    def call(self, x: Tensor) -> Tensor:
        size = 2 * x.shape[2], 2 * x.shape[3]
        return ops.image.resize(x[:, 0], size, data_format="channels_last")[:, None]

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        batch, frames, height, width, channels = input_shape
        return batch, frames, 2 * (height or 0), 2 * (width or 0), channels
