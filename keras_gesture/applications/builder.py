"""Adds named layers to a flat Functional graph, with the conventions that all families share."""

import dataclasses
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from typing import Any

import keras

from keras_gesture import layers
from keras_gesture.layers.pooling import MaxPooling3D
from keras_gesture.layers.reshaping import PadToEvenFrames
from keras_gesture.ops.geometry import IntOrTriple, to_triple
from keras_gesture.utils.types import Tensor
from keras_gesture.utils.validation import check_choice

OFFSET_GAIN = 0.01  # See `DeformableConv3D`.
_POOLINGS = {"avg": keras.layers.GlobalAveragePooling3D, "max": keras.layers.GlobalMaxPooling3D}


@dataclasses.dataclass
class Builder:
    """Creates and applies the layers of one stream. Tensors are channels-last.

    Args:
        prefix: Prepended to every layer name.
        epsilon: The batch normalization epsilon.
        same_padding: Whether strided layers use TensorFlow's SAME padding, not symmetric padding.
        deformable: Wildcard patterns for the names of the convolutions to make deformable.
        offset_groups: The number of offset groups in each deformable convolution.
        implementation: The `implementation` argument of each convolution.
        pads_frames: Whether to pad an odd frame count to an even one before a temporal stride, as
            inflated kernels require; see `kg.weights.inflate`.
        layers: The layers created so far, in order.
    """

    prefix: str = ""
    epsilon: float = 1e-5
    same_padding: bool = False
    deformable: Sequence[str] = ()
    offset_groups: int = 1
    implementation: str = "auto"
    pads_frames: bool = False
    layers: list[keras.Layer] = dataclasses.field(default_factory=list)

    def add(self, cls: Callable[..., Any], x: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        """Creates the layer `cls(*args, **kwargs)` and applies it to `x`."""
        self.layers.append(cls(*args, name=self.prefix + name, **kwargs))
        return self.layers[-1](x)

    def conv(
        self,
        x: Tensor,
        name: str,
        filters: int,
        size: IntOrTriple = 1,
        strides: IntOrTriple = 1,
        *,
        groups: int = 1,
        bias: bool = False,
        norm: bool = True,
        relu: bool = True,
        max_value: float | None = None,
    ) -> Tensor:
        """Adds a convolution, batch normalization if `norm`, and a ReLU if `relu`.

        `size` is the kernel size, and `max_value` caps the ReLU. Ungrouped convolutions
        also use `GroupedConv3D`, which pads without a copy and is faster on short clips.
        """
        is_strided = to_triple(strides, "strides")[0] == 2 and to_triple(size, "size")[0] > 1
        if self.pads_frames and is_strided and x.shape[1] != 1 and (x.shape[1] or 1) % 2:
            x = self.add(PadToEvenFrames, x, f"{name}_even")
        he_normal = keras.initializers.VarianceScaling(2, "fan_out", "untruncated_normal")
        args = filters, size, strides, self._get_padding(size, strides), "channels_last"
        kwargs = {"groups": groups, "use_bias": bias, "implementation": self.implementation}
        cls: Any = layers.GroupedConv3D
        if any(fnmatchcase(name, pattern) for pattern in self.deformable):
            cls = layers.DeformableConv3D
            kwargs |= {"offset_groups": self.offset_groups, "offset_gain": OFFSET_GAIN}
        x = self.add(cls, x, name, *args, kernel_initializer=he_normal, **kwargs)
        if norm:  # Keras's default momentum, 0.99, leaves stale statistics after short fine-tuning.
            kwargs = {"momentum": 0.9, "epsilon": self.epsilon}
            x = self.add(keras.layers.BatchNormalization, x, f"{name}_bn", **kwargs)
        return self.relu(x, name, max_value) if relu else x

    def project(self, x: Tensor, name: str, filters: int, groups: int = 1) -> Tensor:
        """Adds a 1x1x1 convolution with a bias, and no normalization or activation."""
        return self.conv(x, name, filters, groups=groups, bias=True, norm=False, relu=False)

    def dense(self, x: Tensor, name: str, units: int, activation: str | None = None) -> Tensor:
        return self.add(keras.layers.Dense, x, name, units, activation)

    def relu(self, x: Tensor, name: str, max_value: float | None = None) -> Tensor:
        return self.add(keras.layers.ReLU, x, f"{name}_relu", max_value)

    def pool(self, x: Tensor, name: str, size: IntOrTriple, strides: IntOrTriple) -> Tensor:
        """Adds max pooling. `x` must be non-negative, so that zero padding has no effect."""
        if (padding := self._get_padding(size, strides)) != "same":
            x = self.add(keras.layers.ZeroPadding3D, x, f"{name}_pad", padding, "channels_last")
            padding = "valid"
        return self.add(MaxPooling3D, x, name, size, strides, padding, "channels_last")

    def global_pool(self, x: Tensor, pooling: str | None, name: str | None = None) -> Tensor:
        """Adds global `"avg"` or `"max"` pooling. With `pooling=None`, returns `x`."""
        check_choice("pooling", pooling, (None, *_POOLINGS))
        name = name or f"{pooling}_pool"
        return self.add(_POOLINGS[pooling], x, name, "channels_last") if pooling else x

    def dropout(self, x: Tensor, rate: float, name: str = "dropout") -> Tensor:
        return self.add(keras.layers.Dropout, x, name, rate) if rate else x

    def sum(self, inputs: Sequence[Tensor], name: str) -> Tensor:
        return self.add(keras.layers.Add, list(inputs), f"{name}_add")

    def concatenate(self, inputs: Sequence[Tensor], name: str) -> Tensor:
        return self.add(keras.layers.Concatenate, list(inputs), name)

    def _get_padding(self, size: IntOrTriple, strides: IntOrTriple) -> Any:
        padding = tuple(length // 2 for length in to_triple(size, "size"))
        is_same = self.same_padding or max(to_triple(strides, "strides")) == 1 or not any(padding)
        return "same" if is_same else padding
