"""The portable implementation of deformable convolution, in standard ops.

Both passes process one kernel tap at a time. Automatic differentiation would retain the eight
corners of every tap, 216 copies of the input for a 3x3x3 kernel, so the backward pass is explicit
and gathers them again.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gesture.ops.geometry import Window
from keras_gesture.ops.gradients import attach_gradient
from keras_gesture.utils.types import Tensor

_CORNERS = np.array(list(np.ndindex(2, 2, 2)), "int32")
_ScanStep = Callable[[Tensor, Sequence[Tensor]], tuple[Tensor, Sequence[Tensor]]]


def deform_conv(window: Window, x: Tensor, kernel: Tensor, offsets: Tensor) -> Tensor:
    """Computes in float32, unless `x` is float64."""
    dtype = "float64" if keras.backend.standardize_dtype(x.dtype) == "float64" else "float32"
    return attach_gradient(
        lambda *inputs: _Convolution(window, *inputs).forward(),
        lambda dy, *inputs: _Convolution(window, *inputs).backward(dy),
    )(*(ops.cast(tensor, dtype) for tensor in (x, kernel, offsets)))


class _Convolution:
    """Shape notation: p positions, g offset groups, k corners, c channels per offset group."""

    def __init__(self, window: Window, x: Tensor, kernel: Tensor, offsets: Tensor) -> None:
        self.shapes = ops.shape(x), ops.shape(kernel), ops.shape(offsets)
        self.channels, self.filters = x.shape[4], kernel.shape[4]
        self.groups = self.channels // kernel.shape[3]
        self.offset_groups = offsets.shape[4] // (3 * window.tap_count)
        self.dtype = keras.backend.standardize_dtype(x.dtype)

        batch, *self.sizes = self.shapes[0][:4]
        outputs = [window.compute_output_size(axis, size) for axis, size in enumerate(self.sizes)]
        self.grid = (batch, *outputs)
        self.positions = math.prod(self.grid)
        mesh = ops.meshgrid(*(ops.arange(n, dtype="int32") for n in self.grid), indexing="ij")
        self.batch_index = ops.reshape(mesh[0], (self.positions, 1, 1))
        starts = [
            mesh[axis + 1] * window.strides[axis] - window.get_padding(axis, size)[0]
            for axis, size in enumerate(self.sizes)
        ]
        self.starts = ops.reshape(ops.stack(starts, axis=-1), (self.positions, 1, 3))

        # One row per voxel and offset group. Row 0 is zeros, for out-of-bounds reads.
        self.row_count = batch * math.prod(self.sizes) * self.offset_groups
        self.width = self.channels // self.offset_groups
        self.rows = ops.pad(ops.reshape(x, (self.row_count, self.width)), ((1, 0), (0, 0)))

        offsets = ops.reshape(offsets, (self.positions, self.offset_groups, window.tap_count, 3))
        kernel = ops.reshape(
            kernel, (window.tap_count, -1, self.groups, self.filters // self.groups)
        )
        shifts = np.array(list(np.ndindex(window.size))) * window.dilations
        offsets = ops.transpose(offsets, (2, 0, 1, 3))
        self.taps = ops.convert_to_tensor(shifts, "int32"), offsets, kernel

    def forward(self) -> Tensor:
        def accumulate(y: Tensor, tap: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
            shift, offsets, kernel = tap
            _, factors, corners = self._gather_corners(shift, offsets)
            samples = self._interpolate(factors, corners)
            return y + self._contract("pgi,igo->pgo", samples, kernel), ()

        shape = (self.positions, self.groups, self.filters // self.groups)
        y, _ = _scan(accumulate, ops.zeros(shape, self.dtype), self.taps, 0)
        return ops.reshape(y, (*self.grid, self.filters))

    def backward(self, dy: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        dy = ops.reshape(dy, (self.positions, self.groups, self.filters // self.groups))
        signs = ops.convert_to_tensor(2 * _CORNERS - 1, self.dtype)

        def accumulate(drows: Tensor, tap: Sequence[Tensor]) -> tuple[Tensor, Sequence[Tensor]]:
            shift, offsets, kernel = tap
            index, factors, corners = self._gather_corners(shift, offsets)
            dkernel = self._contract("pgi,pgo->igo", self._interpolate(factors, corners), dy)
            dsamples = self._contract("pgo,igo->pgi", dy, kernel)
            dsamples = ops.reshape(dsamples, (self.positions, self.offset_groups, 1, self.width))

            dcorners = ops.reshape(_multiply_factors(factors) * dsamples, (-1, self.width))
            drows = drows + ops.segment_sum(dcorners, ops.reshape(index, (-1,)), self.row_count + 1)
            # The derivative along an axis is the forward difference, interpolated over the others.
            derivatives = signs * ops.roll(factors, 1, axis=-1) * ops.roll(factors, 2, axis=-1)
            doffsets = ops.sum(
                derivatives * ops.sum(corners * dsamples, axis=-1, keepdims=True), axis=2
            )
            return drows, (dkernel, doffsets)

        drows, (dkernel, doffsets) = _scan(accumulate, ops.zeros_like(self.rows), self.taps, 2)
        gradients = drows[1:], dkernel, ops.transpose(doffsets, (1, 2, 0, 3))
        return tuple(map(ops.reshape, gradients, self.shapes))

    def _gather_corners(self, shift: Tensor, offsets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Returns one tap's row indices, per-axis interpolation weights and corner values.

        Their shapes are (p, g, k), (p, g, k, 3) and (p, g, k, c).
        """
        points = ops.cast(self.starts + shift, self.dtype) + offsets
        points = ops.where(ops.abs(points) < 2.0**30, points, -2.0)  # Also false for NaN.
        floor = ops.floor(points)
        fraction = ops.expand_dims(points - floor, 2)
        corners = ops.convert_to_tensor(_CORNERS)
        factors = ops.where(corners == 1, fraction, 1 - fraction)
        voxels = ops.expand_dims(ops.cast(floor, "int32"), 2) + corners

        index, in_bounds = self.batch_index, True
        for voxel, size in zip(ops.unstack(voxels, 3, axis=-1), self.sizes, strict=True):
            in_bounds = ops.logical_and(in_bounds, ops.logical_and(voxel >= 0, voxel < size))
            index = index * size + voxel
        group = ops.reshape(ops.arange(self.offset_groups, dtype="int32"), (-1, 1))
        index = ops.where(in_bounds, index * self.offset_groups + group + 1, 0)
        return index, factors, _take_rows(self.rows, index)

    def _interpolate(self, factors: Tensor, corners: Tensor) -> Tensor:
        samples = ops.sum(_multiply_factors(factors) * corners, axis=2)
        return ops.reshape(samples, (self.positions, self.groups, self.channels // self.groups))

    def _contract(self, equation: str, a: Tensor, b: Tensor) -> Tensor:
        if not self.groups == self.channels == self.filters:
            return ops.einsum(equation, a, b)
        # Depthwise: an elementwise product is far faster than batched 1x1 matrix products.
        return a * b if "->p" in equation else ops.sum(a * b, axis=0, keepdims=True)


def _multiply_factors(factors: Tensor) -> Tensor:
    return factors[..., :1] * factors[..., 1:2] * factors[..., 2:]


def _take_rows(rows: Tensor, index: Tensor) -> Tensor:
    if keras.backend.backend() != "tensorflow":
        return ops.take(rows, index, axis=0)
    import tensorflow as tf

    return tf.gather(rows, index)


def _scan(step: _ScanStep, carry: Tensor, taps: Sequence[Tensor], output_count: int) -> Any:
    """Like `ops.scan`, which on TensorFlow requires outputs to have the shape of the carry."""
    if keras.backend.backend() != "tensorflow":
        return ops.scan(step, carry, taps)
    import tensorflow as tf

    def body(n: Tensor, carry: Tensor, arrays: Any) -> tuple[Tensor, Tensor, Any]:
        result, values = step(carry, [tf.gather(tensor, n) for tensor in taps])
        arrays = [array.write(n, value) for array, value in zip(arrays, values, strict=True)]
        return n + 1, tf.ensure_shape(result, carry.shape), arrays

    count = taps[0].shape[0]
    arrays = [tf.TensorArray(carry.dtype, count) for _ in range(output_count)]
    _, carry, arrays = tf.while_loop(
        lambda n, *_: n < count, body, (0, carry, arrays), parallel_iterations=1
    )
    return carry, [array.stack() for array in arrays]
