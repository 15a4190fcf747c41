"""MobileNetV2 in 3D."""

import math
from functools import partial

from keras_gesture.applications.builder import Builder
from keras_gesture.applications.network import Network, Stages
from keras_gesture.applications.registry import register
from keras_gesture.utils.types import Tensor

# For each stage: the expansion ratio, filters, block count and stride of the first block.
_EXPANSIONS, _FILTERS = (1, 6, 6, 6, 6, 6, 6), (16, 24, 32, 64, 96, 160, 320)
_DEPTHS, _STRIDES = (1, 2, 3, 4, 3, 3, 1), (1, 2, 2, 2, 1, 2, 1)


def _build_block(
    alpha: float, name: str, stage: int, stride: int, net: Builder, x: Tensor
) -> Tensor:
    width = _EXPANSIONS[stage] * x.shape[-1]
    y = net.conv(x, f"{name}_expand", width, max_value=6) if _EXPANSIONS[stage] > 1 else x
    y = net.conv(y, f"{name}_depthwise", width, 3, stride, groups=width, max_value=6)
    y = net.conv(y, f"{name}_project", int(_FILTERS[stage] * alpha), relu=False)
    return net.sum([x, y], name) if stride == 1 and x.shape[-1] == y.shape[-1] else y


def _create_stages(alpha: float = 1.0) -> Stages:
    """MobileNetV2 in 3D.

    It has 17 inverted residual blocks with 3x3x3 depthwise convolutions and ReLU6, and a top
    convolution of 1280 filters.

    Reference:
        Köpüklü et al., "Resource Efficient 3D Convolutional Neural Networks", 2019.

    Args:
        alpha: The width multiplier, at least 1/16. Checkpoints are published for 0.2, 0.45, 0.7
            and 1. Filter counts are rounded down, as in the reference, and not to a multiple of 8
            as in `keras.applications`. The top convolution is scaled only if `alpha` exceeds 1.
    """
    if not isinstance(alpha, int | float) or not 1 / min(_FILTERS) <= alpha < math.inf:
        raise ValueError(f"`alpha` must be a finite number >= 1/16. Received: {alpha=}")
    build_block = partial(_build_block, alpha)
    blocks = [(i, 1 if j else _STRIDES[i]) for i, depth in enumerate(_DEPTHS) for j in range(depth)]
    return {
        "stem": lambda net, x: net.conv(x, "stem", int(32 * alpha), 3, (1, 2, 2), max_value=6),
        **{f"unit{n}": partial(build_block, f"unit{n}", *x) for n, x in enumerate(blocks, 1)},
        "top": lambda net, x: net.conv(x, "top", int(1280 * max(alpha, 1)), max_value=6),
    }


_PLACES = {"unit3": 2, "unit7": 4, "unit11": 4, "unit15": 8, "top": 16}
MobileNet3DV2 = register(Network("MobileNet3DV2", _create_stages, dropout=0.2, places=_PLACES))
