"""C3D, and its variant with batch normalization and a linear head."""

from functools import partial

import keras

from keras_gesture.applications.builder import Builder
from keras_gesture.applications.network import Network, Stages
from keras_gesture.applications.registry import register
from keras_gesture.utils.types import Tensor

# For each stage: the filters of its convolutions, and the size of the preceding max pooling.
_STAGES = ((64,), None), ((128,), (1, 2, 2)), ((256, 256), 2), ((512, 512), 2), ((512, 512), 2)


def _build_stage(index: int, norm: bool, net: Builder, x: Tensor) -> Tensor:
    widths, pool_size = _STAGES[index]
    if pool_size:
        x = net.pool(x, f"pool{index}", pool_size, pool_size)
    for letter, filters in zip("ab", widths, strict=False):
        name = f"conv{index + 1}_{letter}" if index else "stem"
        x = net.conv(x, name, filters, 3, bias=True, norm=norm)
    return x


def _build_head(net: Builder, x: Tensor, class_count: int, dropout: float) -> Tensor:
    if None in x.shape[1:]:
        raise ValueError("`input_shape` must not contain None for C3D's head. Use ModifiedC3D.")
    x = net.add(keras.layers.Flatten, net.pool(x, "pool5", 2, 2), "flatten", "channels_last")
    for name in ("fc6", "fc7"):
        x = net.dropout(net.dense(x, name, 4096, "relu"), dropout, f"{name}_dropout")
    return net.dense(x, "logits", class_count)


def _create_stages() -> Stages:
    """C3D: eight 3x3x3 convolutions and two dense layers of 4096 units.

    The convolutions form five stages of 64 to 512 filters, each followed by max pooling, and have
    no batch normalization. The head flattens the feature map, so with `include_top=True`,
    `input_shape` must not contain `None`.

    Reference:
        Tran et al., "Learning Spatiotemporal Features with 3D Convolutional Networks", 2015.
    """
    return {f"conv{index + 1}": partial(_build_stage, index, False) for index in range(5)}


def _create_modified_stages() -> Stages:
    """C3D with batch normalization, and global average pooling in place of its dense layers.

    It has eight 3x3x3 convolutions in five stages of 64 to 512 filters, with max pooling between
    the stages. Unlike `C3D`, it accepts clips of any size.

    Reference:
        Zhang et al., "Gesture Recognition Based on Deep Deformable 3D Convolutional Neural
        Networks", 2020.
    """
    return {f"conv{index + 1}": partial(_build_stage, index, True) for index in range(5)}


C3D = register(Network("C3D", _create_stages, _build_head, dropout=0.5, same_padding=True))
ModifiedC3D = register(Network("ModifiedC3D", _create_modified_stages, same_padding=True))
