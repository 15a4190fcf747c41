"""Compares a newly built library with the portable ops; exits with an error if they differ."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import tensorflow as tf

from keras_gesture.ops.cpu.fused_ops import FusedOps
from keras_gesture.ops.cpu.library import Library
from keras_gesture.ops.cpu.steps import Step
from keras_gesture.ops.geometry import Window
from keras_gesture.ops.gradients import Op, add_test_gradients, compute_max_relative_error
from keras_gesture.ops.portable import gather
from keras_gesture.ops.portable.block_diagonal import block_diagonal_conv
from keras_gesture.utils.types import Tensor


def check_library(library: Library) -> None:
    rng = np.random.default_rng(0)
    window = Window.create((1, 2, 3), (1, 2, 1), "same", 1)
    for group_channels in (1, 4, 20):  # Depthwise, grouped and dense use different kernels.
        shapes = (2, 3, 4, 5, 20), (1, 2, 3, group_channels, 20), (2, 3, 2, 5, 36)
        tensors = [tf.constant(rng.normal(size=shape), tf.float32) for shape in shapes]
        conv, deform_conv = (partial(library.call, op, window) for op in ("conv", "deform_conv"))
        _compare("conv", conv, partial(block_diagonal_conv, window), tensors[:2])
        _compare("deform_conv", deform_conv, partial(gather.deform_conv, window), tensors)
    _check_fused_ops(library.fused_ops, rng)
    _check_update(library, rng)


def _check_fused_ops(fused: FusedOps, rng: np.random.Generator) -> None:
    """Runs one batch through a stem convolution and every fused op."""
    window, pool = Window.create(3, 1, "same", 1), Window.create(3, 2, "same", 1)
    mean, scale = [0.5, 0.0, -1.0], [1.0, 2.0, 0.5]

    def run_native(x: Tensor, kernel: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        x, stem = fused.normalize(x, mean, scale), Step(window, kernel, beta, activation="relu")
        norm = gamma, beta, beta, gamma
        z = fused.batch_norm(fused.run_step(stem, x), norm, 1e-3, 0.9, activation="relu")[0]
        (y,) = fused.interleave(fused.run_pipeline([stem, Step(pool)], x), z[:, ::2, ::2, ::2])
        return fused.standardize(y, 1e-3)

    def run_portable(x: Tensor, kernel: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        y = tf.nn.relu(block_diagonal_conv(window, (x - mean) * scale, kernel) + beta)
        z = tf.nn.batch_normalization(y, *tf.nn.moments(y, (0, 1, 2, 3)), beta, gamma, 1e-3)
        y = tf.stack([tf.nn.max_pool3d(y, 3, 2, "SAME"), tf.nn.relu(z)[:, ::2, ::2, ::2]], -1)
        y = tf.reshape(y, (*y.shape[:4], -1))
        moments = tf.nn.moments(y, (1, 2, 3, 4), keepdims=True)
        return tf.nn.batch_normalization(y, *moments, 0, 1, 1e-3)

    shapes = (2, 3, 4, 5, 3), (3, 3, 3, 3, 20), (20,), (20,)
    tensors = [tf.constant(rng.normal(size=shape), tf.float32) for shape in shapes]
    _compare("A fused op", run_native, run_portable, tensors)


def _check_update(library: Library, rng: np.random.Generator) -> None:
    gradient, *initial_values = np.abs(rng.standard_normal((4, 21), "float32"))
    variables = [tf.Variable(values) for values in initial_values]
    handles = [variable.handle for variable in variables]
    library.raw_ops.keras_gesture_update([0.1, 1.0, 1.0, 0.5], [gradient], handles, "adam")
    expected = initial_values[0] - 0.1 * gradient / (gradient + 0.5)
    _check_error("The Adam update", float(np.abs(variables[0] - expected).max()))


def _compare(name: str, native: Op, portable: Op, inputs: list[Tensor]) -> None:
    actual, expected = (add_test_gradients(op)(*inputs) for op in (native, portable))
    _check_error(name, compute_max_relative_error(actual, expected))


def _check_error(name: str, error: float) -> None:
    if not error < 1e-4:
        raise AssertionError(f"{name} differs from its portable implementation by {error:.1e}.")


if __name__ == "__main__":
    check_library(Library(Path(sys.argv[1])))
