"""ResNet and ResNeXt in 3D."""

from collections.abc import Sequence
from functools import partial

from keras_gesture.applications.builder import Builder
from keras_gesture.applications.network import Network, Stages
from keras_gesture.applications.registry import register
from keras_gesture.layers.reshaping import PaddedShortcut
from keras_gesture.ops.geometry import IntOrTriple
from keras_gesture.utils.types import Tensor
from keras_gesture.utils.validation import check_choice

# For each convolution: the kernel size, filters as a multiple of the stage width, and groups.
_BLOCKS = {
    "basic": [(3, 1, 1), (3, 1, 1)],
    "bottleneck": [(1, 1, 1), (3, 1, 1), (1, 4, 1)],
    "grouped": [(1, 2, 1), (3, 2, 32), (1, 4, 1)],
}


def _build_block(
    net: Builder, x: Tensor, name: str, block_type: str, width: int, stride: int, shortcut: str
) -> Tensor:
    y, convs = x, _BLOCKS[block_type]
    strided_index = [size for size, _, _ in convs].index(3)
    for index, (size, factor, groups) in enumerate(convs):
        conv_name, strides = f"{name}_{'abc'[index]}", stride if index == strided_index else 1
        is_last = index == len(convs) - 1
        y = net.conv(y, conv_name, factor * width, size, strides, groups=groups, relu=not is_last)
    if stride > 1 or x.shape[-1] != y.shape[-1]:
        if shortcut == "A":
            x = net.add(PaddedShortcut, x, f"{name}_shortcut", y.shape[-1], stride)
        else:
            x = net.conv(x, f"{name}_shortcut", y.shape[-1], 1, stride, relu=False)
    return net.relu(net.sum([x, y], name), name)


def _create_stages(
    block_type: str,
    depths: Sequence[int],
    /,
    stem_size: IntOrTriple = 7,
    pool_strides: IntOrTriple | None = (1, 2, 2),
    shortcut: str = "B",
) -> Stages:
    """A stem convolution and max pooling are followed by four stages, `conv2` to `conv5`.

    The temporal resolution is preserved until `conv3`. A deformable block replaces all of its
    convolutions in ResNet, and only the 32-group one in ResNeXt. `stem_size`, `pool_strides` and
    `shortcut` reproduce published checkpoints; `weights` overrides their defaults.

    Reference:
        Zhang et al., "Gesture Recognition Based on Deep Deformable 3D Convolutional Neural
        Networks", 2020, after He et al. (2016) for ResNet and Xie et al. (2017) for ResNeXt.

    Args:
        stem_size: The kernel size of the stem: an integer or `(frames, height, width)`.
        pool_strides: The strides of the stem's max pooling. `None` removes the pooling.
        shortcut: The shortcut type where the shape changes: `"A"` subsamples and pads the channels
            with zeros, and `"B"` is a 1x1x1 convolution.
    """
    check_choice("shortcut", shortcut, ("A", "B"))

    def build_stem(net: Builder, x: Tensor) -> Tensor:
        x = net.conv(x, "stem", 64, stem_size, (1, 2, 2))
        return x if pool_strides is None else net.pool(x, "stem_pool", 3, pool_strides)

    def build_stage(stage: int, net: Builder, x: Tensor) -> Tensor:
        for index in range(depths[stage]):
            name, stride = f"conv{stage + 2}_{index + 1}", 2 if stage > 0 and index == 0 else 1
            x = _build_block(net, x, name, block_type, 64 << stage, stride, shortcut)
        return x

    return {"stem": build_stem} | {f"conv{i + 2}": partial(build_stage, i) for i in range(4)}


def _create_network(name: str, block_type: str, depths: Sequence[int]) -> Network:
    # The convolutions that a deformable block replaces.
    letters = {"basic": "ab", "bottleneck": "abc", "grouped": "b"}[block_type]
    blocks = [f"conv{i + 2}_{j + 1}" for i, depth in enumerate(depths) for j in range(depth)]
    return Network(
        name,
        partial(_create_stages, block_type, depths),
        deformable=[[f"{block}_[{letters}]"] for block in blocks],
        deformable_blocks=depths[-1],
        places={"conv4": 8, "conv5": 16},
        summary=f"{name}: a 3D residual network of {block_type} blocks, with depths {depths}.",
    )


_RESNET18 = _create_network("ResNet3D18", "basic", (2, 2, 2, 2))
_RESNET34 = _create_network("ResNet3D34", "basic", (3, 4, 6, 3))
_RESNET50 = _create_network("ResNet3D50", "bottleneck", (3, 4, 6, 3))
_RESNET101 = _create_network("ResNet3D101", "bottleneck", (3, 4, 23, 3))
_RESNEXT101 = _create_network("ResNeXt3D101", "grouped", (3, 4, 23, 3))

ResNet3D18 = register(_RESNET18)
ResNet3D34 = register(_RESNET34)
ResNet3D50 = register(_RESNET50)
ResNet3D101 = register(_RESNET101)
ResNeXt3D101 = register(_RESNEXT101)
DeformableResNet3D18 = register(_RESNET18, deformable=True)
DeformableResNet3D34 = register(_RESNET34, deformable=True)
DeformableResNet3D50 = register(_RESNET50, deformable=True)
DeformableResNet3D101 = register(_RESNET101, deformable=True)
DeformableResNeXt3D101 = register(_RESNEXT101, deformable=True)
