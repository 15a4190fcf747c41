"""I3D, the inflated Inception-V1."""

from functools import partial

from keras_gesture.applications.builder import Builder
from keras_gesture.applications.network import Network, Stages
from keras_gesture.applications.registry import register
from keras_gesture.layers.pooling import AveragePooling3D
from keras_gesture.utils.types import Tensor

# The filters of the convolutions b0, b1a, b1b, b2a, b2b and b3b of each Inception block.
_WIDTHS = {
    "mixed_3b": (64, 96, 128, 16, 32, 32),
    "mixed_3c": (128, 128, 192, 32, 96, 64),
    "mixed_4b": (192, 96, 208, 16, 48, 64),
    "mixed_4c": (160, 112, 224, 24, 64, 64),
    "mixed_4d": (128, 128, 256, 24, 64, 64),
    "mixed_4e": (112, 144, 288, 32, 64, 64),
    "mixed_4f": (256, 160, 320, 32, 128, 128),
    "mixed_5b": (256, 160, 320, 32, 128, 128),
    "mixed_5c": (384, 192, 384, 48, 128, 128),
}


def _build_stem(net: Builder, x: Tensor) -> Tensor:
    x = net.pool(net.conv(x, "stem", 64, 7, 2), "pool1", (1, 3, 3), (1, 2, 2))
    return net.conv(net.conv(x, "conv2b", 64), "conv2c", 192, 3)


def _build_block(name: str, net: Builder, x: Tensor) -> Tensor:
    b0, b1a, b1b, b2a, b2b, b3b = _WIDTHS[name]
    branches = [
        net.conv(x, f"{name}_b0", b0),
        net.conv(net.conv(x, f"{name}_b1a", b1a), f"{name}_b1b", b1b, 3),
        net.conv(net.conv(x, f"{name}_b2a", b2a), f"{name}_b2b", b2b, 3),
        net.conv(net.pool(x, f"{name}_b3a", 3, 1), f"{name}_b3b", b3b),
    ]
    return net.concatenate(branches, name)


def _average_step_pairs(net: Builder, x: Tensor) -> Tensor:
    if x.shape[1] == 1:
        return x
    return net.add(AveragePooling3D, x, "pairs", (2, 1, 1), 1, "valid", "channels_last")


def _create_stages(pair_steps: bool = False) -> Stages:
    """I3D: Inception-V1 inflated to 3D, which Zhang et al. (2020) call Inception3D-V1.

    A 7x7x7 stem is followed by nine Inception blocks, `mixed_3b` to `mixed_5c`, with TensorFlow's
    SAME padding. The output has 1024 channels. A deformable block replaces its two 3x3x3
    convolutions.

    Reference:
        Carreira and Zisserman, "Quo Vadis, Action Recognition? A New Model and the Kinetics
        Dataset", 2017.

    Args:
        pair_steps: Whether to end with the mean of each two consecutive time steps, as the
            Kinetics checkpoints do. `weights` overrides the default.
    """
    blocks = [(name, partial(_build_block, name)) for name in _WIDTHS]
    return {
        "stem": _build_stem,
        "pool2": lambda net, x: net.pool(x, "pool2", (1, 3, 3), (1, 2, 2)),
        **dict(blocks[:2]),
        "pool3": lambda net, x: net.pool(x, "pool3", 3, 2),
        **dict(blocks[2:7]),
        "pool4": lambda net, x: net.pool(x, "pool4", 2, 2),
        **dict(blocks[7:]),
        **({"pairs": _average_step_pairs} if pair_steps else {}),
    }


_I3D = Network(
    "I3D",
    _create_stages,
    dropout=0.5,
    epsilon=1e-3,
    same_padding=True,
    deformable=[[f"{name}_b[12]b"] for name in _WIDTHS],
    deformable_blocks=1,
    places={"pool2": 3, "pool3": 8, "pool4": 13, "mixed_5c": 16},
    mmtm_places=list(_WIDTHS)[3:],
)
I3D = register(_I3D)
DeformableI3D = register(_I3D, deformable=True)
