"""Deformable convolution as CUDA sampling kernels plus the framework's matrix products.

The products thus use cuBLAS with tensor cores, and the framework's stream, allocator and TF32
setting. This code is shared by every framework that has a `KernelLauncher`.
"""

import math
from functools import partial
from typing import Any

import keras
from keras import ops

from keras_gesture.ops.cuda.launcher import ConvSlice, KernelLauncher, Tensors
from keras_gesture.ops.geometry import Window
from keras_gesture.ops.gradients import attach_gradient
from keras_gesture.utils.types import Tensor

_MAX_SLICE_ELEMENTS = 2**25  # The target size of the column buffer, subject to the limit below.
_MAX_SLICE_COUNT = 32
_ASSUMED_DIMENSION = 32  # Replaces a dimension that is unknown at trace time.
_GRAD_REPLICAS = 64  # As `kGradReplicas` in custom_ops/cuda/backward.cuh.


def deform_conv(
    launcher: KernelLauncher, window: Window, x: Tensor, kernel: Tensor, offsets: Tensor
) -> Tensor:
    """`x` and `kernel` share a dtype. `offsets` and sums over slices are float32."""
    return attach_gradient(
        lambda *inputs: _Convolution(launcher, window, *inputs).forward(),
        lambda dy, *inputs: _Convolution(launcher, window, *inputs).backward(dy),
    )(x, kernel, offsets)


def _get_shape(tensor: Tensor) -> tuple[Any, ...]:
    return tuple(ops.shape(tensor) if None in tensor.shape else tensor.shape)


class _Convolution:
    def __init__(
        self, launcher: KernelLauncher, window: Window, x: Tensor, kernel: Tensor, offsets: Tensor
    ) -> None:
        self.launcher, self.arrays, self.window = launcher, launcher.arrays, window
        self.x, self.kernel, self.offsets = x, kernel, offsets
        self.dtype = keras.backend.standardize_dtype(x.dtype)
        self.channels, self.filters = x.shape[4], kernel.shape[4]
        self.groups = self.channels // kernel.shape[3]
        self.offset_groups = offsets.shape[4] // (3 * window.tap_count)
        self.depthwise = self.groups == self.channels == self.filters
        self.grid = _get_shape(offsets)[:4]
        self.positions = math.prod(self.grid)

        per_tap = 4 * self.offset_groups + (0 if self.depthwise else self.channels)
        positions = math.prod(_ASSUMED_DIMENSION if n is None else n for n in offsets.shape[:4])
        count = min(
            positions * window.tap_count * per_tap // _MAX_SLICE_ELEMENTS + 1, _MAX_SLICE_COUNT
        )
        starts = [n * (self.positions // count) for n in range(count)]
        self.spans = list(zip(starts, [*starts[1:], self.positions], strict=True))

    def forward(self) -> Tensor:
        arrays, x, parts = self.arrays, self.x, []
        weights = None if self.depthwise else self._split_groups(self.kernel)
        for start, stop in self.spans:
            conv = ConvSlice(self.window, x, self.offsets, self.kernel, start, stop)
            parts.append(self._forward_slice(conv, weights))
            x = self.launcher.add_dependency(parts[-1], x)
        y = arrays.concatenate(parts, 0) if len(parts) > 1 else parts[0]
        return arrays.reshape(y, (*self.grid, self.filters))

    def _forward_slice(self, conv: ConvSlice, weights: Tensor) -> Tensor:
        count = conv.stop - conv.start
        if self.depthwise:
            return self._launch("depthwise", conv, new=[((count, self.filters), self.dtype)])[0]
        shape = self.groups, count, weights.shape[1]
        (columns,) = self._launch("sample", conv, new=[(shape, self.dtype)])
        return self.arrays.swapaxes(self.launcher.matmul(columns, weights), 0, 1)

    def backward(self, dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        arrays, launcher, shape = self.arrays, self.launcher, _get_shape(self.x)
        zeros = partial(launcher.zeros, dtype="float32", like=dy)
        bin_count = shape[0] * math.prod(side + 1 for side in shape[1:4])
        heads = zeros((bin_count * self.offset_groups, 2))  # 64 bits per list head.
        dx, doffsets = zeros(shape), zeros(_get_shape(self.offsets))
        if self.depthwise:
            dkernel = zeros((_GRAD_REPLICAS, self.window.tap_count, self.filters))
        else:
            dkernel, dy = None, self._split_groups(dy)
            weights = arrays.swapaxes(self._split_groups(self.kernel), 1, 2)

        for start, stop in self.spans:
            conv = ConvSlice(self.window, self.x, self.offsets, self.kernel, start, stop)
            node_spec = (stop - start, self.offset_groups * self.window.tap_count, 4), "float32"
            heads = launcher.add_dependency(dx, heads)
            heads, nodes = self._launch("link", conv, updated=[heads], new=[node_spec])
            if self.depthwise:
                dx, doffsets, dkernel = self._launch(
                    "undepthwise", conv, [heads, nodes, dy], [dx, doffsets, dkernel]
                )
                continue
            rows = (dy if dkernel is None else launcher.add_dependency(dkernel, dy))[:, start:stop]
            dx, doffsets, columns = self._launch(
                "unsample", conv, [heads, nodes], [dx, doffsets, launcher.matmul(rows, weights)]
            )
            part = launcher.matmul(arrays.swapaxes(columns, 1, 2), rows)
            dkernel = part if dkernel is None else self._upcast(dkernel) + self._upcast(part)
            del columns, part

        dkernel = arrays.sum(dkernel, 0) if self.depthwise else arrays.swapaxes(dkernel, 0, 1)
        dkernel = arrays.reshape(dkernel, tuple(self.kernel.shape))
        return ops.cast(dx, self.dtype), ops.cast(dkernel, self.dtype), doffsets

    def _launch(
        self, name: str, conv: ConvSlice, read: Tensors = (), updated: Tensors = (), new: Any = ()
    ) -> Tensors:
        return self.launcher.launch(f"{name}_{self.dtype}", conv, read, updated, new)

    def _split_groups(self, tensor: Tensor) -> Tensor:
        """Reshapes `(..., filters)` to `(groups, rows, filters_per_group)`."""
        shape = math.prod(_get_shape(tensor)[:-1]), self.groups, self.filters // self.groups
        return self.arrays.swapaxes(self.arrays.reshape(tensor, shape), 0, 1)

    def _upcast(self, tensor: Tensor) -> Tensor:
        return tensor if self.dtype == "float32" else ops.cast(tensor, "float32")
