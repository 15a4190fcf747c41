"""SqueezeNet 1.1 in 3D."""

from functools import partial

import keras

from keras_gesture.applications.builder import Builder
from keras_gesture.applications.network import Network, Stages
from keras_gesture.applications.registry import register
from keras_gesture.layers import GroupedConv3D
from keras_gesture.utils.types import Tensor


def _build_fire(number: int, net: Builder, x: Tensor) -> Tensor:
    """Adds a Fire module: after max pooling if `number` is odd, else with a residual connection."""
    name, width, is_odd = f"fire{number}", 16 * ((number + 1) // 2), number % 2
    x = net.pool(x, f"{name}_pool", 3, 2) if is_odd else x
    y = net.conv(x, f"{name}_squeeze", width, bias=True)
    expand = partial(net.conv, y, filters=4 * width, bias=True, relu=False)
    y = net.concatenate([expand(f"{name}_expand{size}", size=size) for size in (1, 3)], name)
    return net.relu(y if is_odd else net.sum([x, y], name), name)


def _create_stages() -> Stages:
    """SqueezeNet 1.1 in 3D, with batch normalization and residual connections.

    It has eight Fire modules and outputs 512 channels. The head is a 1x1x1 convolution, a ReLU and
    global average pooling, so the logits are non-negative.

    Reference:
        Köpüklü et al., "Resource Efficient 3D Convolutional Neural Networks", 2019.
    """
    return {
        "stem": lambda net, x: net.conv(x, "stem", 64, 3, (1, 2, 2), bias=True),
        **{f"fire{n}": partial(_build_fire, n) for n in range(1, 9)},
    }


def _build_head(net: Builder, x: Tensor, class_count: int, dropout: float) -> Tensor:
    # With few classes, He fan-out initialization makes the logits so large that their ReLUs die.
    initializer = keras.initializers.RandomNormal(stddev=0.01)
    conv = partial(GroupedConv3D, data_format="channels_last", kernel_initializer=initializer)
    x = net.dropout(x, dropout)
    x = net.add(conv, x, "logits", class_count, 1, implementation=net.implementation)
    return net.global_pool(net.relu(x, "logits"), "avg", "mean")


_PLACES = {"fire6": 8, "fire8": 16}
SqueezeNet3D = register(
    Network("SqueezeNet3D", _create_stages, _build_head, dropout=0.5, places=_PLACES)
)
