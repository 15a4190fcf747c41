"""Grouped, depthwise and deformable 3D convolution layers."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import keras
import numpy as np

# Only the package is imported: it may still be importing Keras when this module loads.
from keras_gesture import ops
from keras_gesture.ops import geometry
from keras_gesture.ops.geometry import IntOrTriple, Padding, Window
from keras_gesture.utils.types import Shape, Tensor
from keras_gesture.utils.validation import check_integer


def _use_fast_compiling_rng() -> AbstractContextManager[Any]:
    """Avoids JAX's partitionable generator, which compiles for seconds per 5D shape on a CPU."""
    if keras.backend.backend() != "jax":
        return nullcontext()
    import jax

    return jax.threefry_partitionable(False)


@keras.saving.register_keras_serializable(package="keras_gesture")
class GroupedConv3D(keras.layers.Conv3D):
    """A `Conv3D` with the same weights and results, optimized for groups on a CPU.

    Set `groups` to the number of input channels for a depthwise convolution.

    Args:
        filters: Number of output channels.
        kernel_size: An integer, or three for time, height and width.
        strides: An integer or three. Unlike in `Conv3D`, it can be combined with `dilation_rate`.
        padding: `"valid"`, `"same"`, or the zero padding on both sides: an integer or three.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.
        dilation_rate: An integer or three.
        groups: Number of channel groups. Must divide the input channels and `filters`.
        implementation: `"portable"` runs on any backend, `"native"` requires the compiled op, and
            `"auto"` selects the fastest available. `"native"` is saved as `"auto"`, so that a saved
            model never depends on the compiled op.
        **kwargs: The other arguments of `Conv3D`.

    Example:

    >>> layer = kg.layers.GroupedConv3D(8, 3, padding="same", groups=8)
    >>> tuple(layer(np.zeros((1, 4, 6, 6, 8), "float32")).shape)
    (1, 4, 6, 6, 8)
    """

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrTriple,
        strides: IntOrTriple = 1,
        padding: Padding = "valid",
        data_format: str | None = None,
        dilation_rate: IntOrTriple = 1,
        groups: int = 1,
        *,
        implementation: str = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, kernel_size, data_format=data_format, groups=groups, **kwargs)
        self.strides = geometry.to_triple(strides, "strides")
        self.padding = geometry.normalize_padding(padding)
        self.dilation_rate = geometry.to_triple(dilation_rate, "dilation_rate")
        self.implementation = geometry.check_implementation(implementation)

    @property
    def supports_jit(self) -> bool:
        """Keras enables XLA on any host with a GPU, even an unused one. XLA has no native ops."""
        return self._supports_jit and not (
            self.implementation in ("auto", "native") and ops.dispatch.is_gpu_unused()
        )

    @supports_jit.setter
    def supports_jit(self, value: bool) -> None:
        self._supports_jit = value

    @property
    def window(self) -> Window:
        return Window.create(self.kernel_size, self.strides, self.padding, self.dilation_rate)

    def build(self, input_shape: Shape) -> None:
        with _use_fast_compiling_rng():
            super().build(input_shape)

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if self.data_format == "channels_last":
            return self._convolve(inputs, kernel)
        outputs = self._convolve(keras.ops.transpose(inputs, (0, 2, 3, 4, 1)), kernel)
        return keras.ops.transpose(outputs, (0, 4, 1, 2, 3))

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        return ops.grouped_conv3d(x, kernel, **self._get_op_arguments())

    def _get_op_arguments(self) -> dict[str, Any]:
        names = "strides", "padding", "dilation_rate", "implementation"
        return {name: getattr(self, name) for name in names}

    def _to_channels_last(self, shape: Shape) -> Shape:
        return shape if self.data_format == "channels_last" else (shape[0], *shape[2:], shape[1])

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        x = self._to_channels_last(input_shape)
        kernel = (*self.kernel_size, (x[-1] or 0) // self.groups, self.filters)
        y = self.window.compute_output_shape(x, kernel)
        return y if self.data_format == "channels_last" else (y[0], y[4], *y[1:4])

    def get_config(self) -> dict[str, Any]:
        implementation = "auto" if self.implementation == "native" else self.implementation
        return {**super().get_config(), "implementation": implementation}


def _compute_default_gain(channels: int) -> float:
    return 1.0 if channels <= 16 else 0.01 * 512 / channels


def _scale_gradient(x: Tensor, factor: float) -> Tensor:
    constant = keras.ops.stop_gradient(x)
    return constant + factor * (x - constant)


class _OffsetConv3D(GroupedConv3D):
    """Convolves with `gain * kernel`, and gives `kernel` the gradient of that product."""

    gain = saved_gain = 1.0

    def load_own_variables(self, store: Any) -> None:
        super().load_own_variables(store)
        if self.saved_gain != self.gain:
            self.kernel.assign(self.kernel * (self.saved_gain / self.gain))

    def convolution_op(self, inputs: Tensor, kernel: Tensor) -> Tensor:
        if self.gain == 1:
            return super().convolution_op(inputs, kernel)
        # The activations are scaled, and not the kernel, which is usually far larger.
        x = _scale_gradient(self.gain * inputs, self.gain)
        return _scale_gradient(super().convolution_op(x, kernel), 1 / self.gain)


@keras.saving.register_keras_serializable(package="keras_gesture")
class DeformableConv3D(GroupedConv3D):
    """A 3D convolution that learns a spatiotemporal offset for each kernel tap.

    The offsets are predicted by `offset_conv`, a 3x3x3 convolution of the input. It is initialized
    to zero, so a new layer is equivalent to `Conv3D`, and runs in float32 under mixed precision.

    Args:
        filters: Number of output channels.
        kernel_size: An integer, or three for time, height and width.
        *args: The other positional arguments of `GroupedConv3D`.
        offset_groups: Number of groups of input channels that have separate offsets.
        offset_gain: Multiplies the kernel of `offset_conv`, and acts as its learning rate
            multiplier under both Adam and SGD. Each offset is a sum over thousands of inputs, so at
            the default learning rates a few steps would move the taps outside the clip. Defaults to
            1 for up to 16 input channels, and to `5.12 / channels` for more. `kg.training.SGD`
            cancels the gain, to reproduce the paper's training exactly.
        **kwargs: The other arguments of `GroupedConv3D` and `Conv3D`. The portable
            `implementation` of this layer is named `"gather"`.

    Example:

    >>> layer = kg.layers.DeformableConv3D(8, 3, padding="same")
    >>> tuple(layer(np.zeros((1, 4, 6, 6, 3), "float32")).shape)
    (1, 4, 6, 6, 8)
    >>> layer.offset_conv.trainable = False  # The first stage of the paper's recipe.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: IntOrTriple,
        *args: Any,
        offset_groups: int = 1,
        offset_gain: float | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(filters, kernel_size, *args, **kwargs)
        self.offset_groups = check_integer("offset_groups", offset_groups)
        if offset_gain is not None and not offset_gain > 0:
            raise ValueError(f"`offset_gain` must be positive. Received: {offset_gain=}")
        self.offset_gain, self._has_default_gain = offset_gain, offset_gain is None
        # Under TensorFlow's XLA, the gather implementation would run instead.
        self.supports_jit = self.implementation != "native" or keras.backend.backend() == "jax"
        before, after = zip(*map(self._compute_offset_padding, range(3)), strict=True)
        self._offset_padding = None if before == after and min(before) >= 0 else (before, after)
        self.offset_conv = _OffsetConv3D(
            3 * self.window.tap_count * offset_groups,
            3,
            self.strides,
            "valid" if self._offset_padding else before,
            "channels_last",
            kernel_initializer="zeros",
            implementation=self.implementation,
            dtype=self.variable_dtype,
            trainable=self.trainable,
            name="offsets",
        )

    def _compute_offset_padding(self, axis: int) -> tuple[int, int]:
        """Returns the padding that aligns `offset_conv` with this layer. Negative values crop."""
        if self.window.same:
            return 1, 1
        total = 2 * self.window.pads[axis] + 3 - self.window.get_extent(axis)
        return total // 2, total - total // 2

    def build(self, input_shape: Shape) -> None:
        channels = self._to_channels_last(input_shape)[-1]
        if channels and channels % self.offset_groups:
            raise ValueError(
                f"`offset_groups` must divide the input's channels. Received: offset_groups="
                f"{self.offset_groups} for {self.name!r}, with input shape {tuple(input_shape)}"
            )
        super().build(input_shape)
        self.offset_conv.build((None, None, None, None, channels))
        gain = self.offset_gain or _compute_default_gain(channels or 1)
        # `kg.training.SGD` reads it from the variable.
        self.offset_gain = self.offset_conv.gain = self.offset_conv.kernel.gain = gain

    def save_own_variables(self, store: Any) -> None:
        super().save_own_variables(store)
        if self.built:
            store["offset_gain"] = np.float64(self.offset_gain)

    def load_own_variables(self, store: Any) -> None:
        """Loads the variables, and the gain that the offset kernel was trained with."""
        variables = {key: store[key] for key in store.keys()}  # noqa: SIM118
        # Up to format 3, weights files omit the gain, and the default was 1.
        default = 1.0 if self._has_default_gain else self.offset_gain
        self.offset_conv.saved_gain = float(np.asarray(variables.pop("offset_gain", default)))
        super().load_own_variables(variables)

    def offsets(self, x: Tensor) -> Tensor:
        """Returns the offsets for a channels-last input `x`, in the layout of `deform_conv3d`."""
        if self._offset_padding:
            pads = list(zip(*self._offset_padding, strict=True))
            x = keras.ops.pad(x, [(0, 0), *((max(a, 0), max(b, 0)) for a, b in pads), (0, 0)])
            x = x[(slice(None), *(slice(max(-a, 0), b if b < 0 else None) for a, b in pads))]
        return self.offset_conv(keras.ops.cast(x, self.offset_conv.compute_dtype))

    def _convolve(self, x: Tensor, kernel: Tensor) -> Tensor:
        return ops.deform_conv3d(x, self.offsets(x), kernel, **self._get_op_arguments())

    def get_config(self) -> dict[str, Any]:
        config = {"offset_groups": self.offset_groups, "offset_gain": self.offset_gain}
        return {**super().get_config(), **config}
