"""Inception-ResNet-V2 in 3D."""

from collections.abc import Sequence
from functools import partial

import keras

from keras_gesture.applications.builder import Builder
from keras_gesture.applications.network import Network, Stages
from keras_gesture.applications.registry import register
from keras_gesture.layers.pooling import AveragePooling3D
from keras_gesture.ops.geometry import IntOrTriple
from keras_gesture.utils.types import Tensor

# Parallel branches, each a sequence of (kernel size, filters).
_Branches = Sequence[Sequence[tuple[IntOrTriple, int]]]
_MIXED: _Branches = [[(1, 96)], [(1, 48), (5, 64)], [(1, 64), (3, 96), (3, 96)]]
_REDUCTIONS: dict[str, _Branches] = {
    "reduce_a": [[(3, 384)], [(1, 256), (3, 256), (3, 384)]],
    "reduce_b": [[(1, 256), (3, 384)], [(1, 256), (3, 288)], [(1, 256), (3, 288), (3, 320)]],
}
# For each type of residual block: the block count, the residual scale and the branches.
_BLOCKS: dict[str, tuple[int, float, _Branches]] = {
    "a": (10, 0.17, [[(1, 32)], [(1, 32), (3, 32)], [(1, 32), (3, 48), (3, 64)]]),
    "b": (20, 0.1, [[(1, 192)], [(1, 128), ((7, 1, 7), 160), ((7, 7, 1), 192)]]),
    "c": (10, 0.2, [[(1, 192)], [(1, 192), ((3, 1, 3), 224), ((3, 3, 1), 256)]]),
}


def _build_branches(
    net: Builder, x: Tensor, name: str, branches: _Branches, stride: int = 1
) -> list[Tensor]:
    """Returns the output of each branch. `stride` applies to its last convolution."""
    outputs = [x] * len(branches)
    for index, branch in enumerate(branches):
        for depth, (size, filters) in enumerate(branch):
            conv_name = f"{name}_b{index}{'abc'[depth]}"
            strides = stride if depth == len(branch) - 1 else 1
            outputs[index] = net.conv(outputs[index], conv_name, filters, size, strides)
    return outputs


def _build_stem(net: Builder, x: Tensor) -> Tensor:
    x = net.conv(x, "stem", 32, 3, (1, 2, 2))
    x = net.conv(net.conv(x, "conv2a", 32, 3), "conv2b", 64, 3)
    x = net.pool(x, "pool3", 3, (1, 2, 2))
    return net.pool(net.conv(net.conv(x, "conv3b", 80), "conv4a", 192, 3), "pool5", 3, 2)


def _build_mixed_block(net: Builder, x: Tensor) -> Tensor:
    branches = _build_branches(net, x, "mixed", _MIXED)
    pooled = net.add(AveragePooling3D, x, "mixed_pool", 3, 1, "same", "channels_last")
    return net.concatenate([*branches, net.conv(pooled, "mixed_b3a", 64)], "mixed")


def _build_reduction(name: str, net: Builder, x: Tensor) -> Tensor:
    branches = _build_branches(net, x, name, _REDUCTIONS[name], stride=2)
    return net.concatenate([*branches, net.pool(x, f"{name}_pool", 3, 2)], name)


def _build_blocks(letter: str, net: Builder, x: Tensor) -> Tensor:
    block_count, scale, branches = _BLOCKS[letter]
    for name in (f"{letter}{index + 1}" for index in range(block_count)):
        y = net.concatenate(_build_branches(net, x, name, branches), f"{name}_mixed")
        y = net.project(y, f"{name}_up", x.shape[-1])
        if name == "c10":  # The last block has no residual scaling and no ReLU.
            return net.sum([x, y], name)
        y = net.add(keras.layers.Rescaling, y, f"{name}_scale", scale)
        x = net.relu(net.sum([x, y], name), name)
    return x


def _create_stages() -> Stages:
    """Inception-ResNet-V2 inflated to 3D.

    It has 10 A, 20 B and 10 C residual blocks, two reduction blocks, and a top convolution of 1536
    filters. Unlike in the 2D original, every layer is padded, so short clips are accepted. A
    deformable block replaces all of its convolutions; the top convolution counts as one block.

    Reference:
        Szegedy et al., "Inception-v4, Inception-ResNet and the Impact of Residual Connections on
        Learning", 2017.
    """
    return {
        "stem": _build_stem,
        "mixed": _build_mixed_block,
        "a": partial(_build_blocks, "a"),
        "reduce_a": partial(_build_reduction, "reduce_a"),
        "b": partial(_build_blocks, "b"),
        "reduce_b": partial(_build_reduction, "reduce_b"),
        "c": partial(_build_blocks, "c"),
        "top": lambda net, x: net.conv(x, "top", 1536),
    }


_DEFORMABLE = [[f"{x}{index + 1}_*"] for x in _BLOCKS for index in range(_BLOCKS[x][0])] + [["top"]]
_NETWORK = Network(
    "InceptionResNet3DV2",
    _create_stages,
    epsilon=1e-3,
    deformable=_DEFORMABLE,
    deformable_blocks=11,
)
InceptionResNet3DV2 = register(_NETWORK)
DeformableInceptionResNet3DV2 = register(_NETWORK, deformable=True)
