"""ShuffleNetV2 in 3D."""

from functools import partial

from keras_gesture.applications.builder import Builder
from keras_gesture.applications.network import Network, Stages
from keras_gesture.applications.registry import register
from keras_gesture.layers import reshaping
from keras_gesture.utils.types import Tensor
from keras_gesture.utils.validation import check_choice

_DEPTHS = 4, 8, 4
# By width multiplier: the filters of the three stages and of the top convolution.
_FILTERS = {
    0.25: (32, 64, 128, 1024),
    0.5: (48, 96, 192, 1024),
    1.0: (116, 232, 464, 1024),
    1.5: (176, 352, 704, 1024),
    2.0: (224, 488, 976, 2048),
}


def _build_block(name: str, filters: int, stride: int, net: Builder, x: Tensor) -> Tensor:
    def build_separable(x: Tensor, branch: str) -> Tensor:
        width = x.shape[-1]
        x = net.conv(x, f"{name}_{branch}_depthwise", width, 3, stride, groups=width, relu=False)
        return net.conv(x, f"{name}_{branch}_project", filters // 2)

    if stride == 1:
        left, x = net.add(reshaping.Halves, x, f"{name}_halves")
    else:
        left = build_separable(x, "left")
    right = build_separable(net.conv(x, f"{name}_right_expand", filters // 2), "right")
    return net.add(reshaping.Interleave, [left, right], name)


def _create_stages(alpha: float = 1.0) -> Stages:
    """ShuffleNetV2 in 3D.

    It has 16 blocks with channel split, 3x3x3 depthwise convolution and channel shuffle, in three
    stages. With `alpha=1`, they have 116, 232 and 464 channels, and the top convolution has 1024.

    Reference:
        Köpüklü et al., "Resource Efficient 3D Convolutional Neural Networks", 2019.

    Args:
        alpha: The width multiplier: 0.25, 0.5, 1, 1.5 or 2.
    """
    check_choice("alpha", alpha, _FILTERS)
    *widths, top_filters = _FILTERS[alpha]
    blocks = [(widths[i], 1 if j else 2) for i, depth in enumerate(_DEPTHS) for j in range(depth)]
    return {
        "stem": lambda net, x: net.pool(net.conv(x, "stem", 24, 3, (1, 2, 2)), "stem_pool", 3, 2),
        **{f"unit{n}": partial(_build_block, f"unit{n}", *x) for n, x in enumerate(blocks, 1)},
        "top": lambda net, x: net.conv(x, "top", top_filters),
    }


_PLACES = {"unit1": 1, "unit5": 2, "unit12": 4, "unit16": 8}
ShuffleNet3DV2 = register(Network("ShuffleNet3DV2", _create_stages, dropout=0.2, places=_PLACES))
