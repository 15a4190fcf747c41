"""Convolution jobs on TensorFlow: keras_gesture's ops, Keras's op, and a naive gather."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_gesture as kg
from benchmarks.conv_inputs import generate_inputs


def _deform_conv_naive(x: Any, offsets: Any, kernel: Any, stride: int) -> Any:
    """Gathers each interpolation corner for all 27 taps together, and relies on autodiff."""
    batch, *size, channels = x.shape
    grid = np.moveaxis(np.indices(offsets.shape[1:4]), 0, -1)[..., None, :] * stride - 1
    points = tf.reshape(offsets, (*offsets.shape[:4], 27, 3)) + (grid + list(np.ndindex(3, 3, 3)))
    low, rows = tf.floor(points), tf.reshape(x, (-1, channels))
    batch_offsets = np.arange(batch).reshape(-1, 1, 1, 1, 1) * np.prod(size)
    samples = 0
    for corner in np.ndindex(2, 2, 2):
        index = low + corner
        clipped = tf.clip_by_value(index, 0, np.subtract(size, 1))
        weights = tf.where(index == clipped, 1 - tf.abs(points - index), 0)
        flat_index = tf.reduce_sum(clipped * (size[1] * size[2], size[2], 1), axis=-1)
        values = tf.gather(rows, tf.cast(flat_index, tf.int32) + batch_offsets)
        samples += tf.reduce_prod(weights, axis=-1, keepdims=True) * values
    groups = channels // kernel.shape[3]
    samples = tf.reshape(samples, (-1, 27, groups, channels // groups))
    y = tf.einsum("pngi,nigo->pgo", samples, tf.reshape(kernel, (27, -1, groups, kernel.shape[3])))
    return tf.reshape(y, (*offsets.shape[:4], channels))


def _get_op(implementation: str, deformable: bool, stride: int) -> Callable[..., Any]:
    if implementation == "naive":
        return lambda x, offsets, kernel: _deform_conv_naive(x, offsets, kernel, stride)
    if implementation == "keras":
        return lambda x, kernel: keras.ops.conv(x, kernel, stride, "same")
    op: Any = kg.ops.deform_conv3d if deformable else kg.ops.grouped_conv3d
    return lambda *tensors: op(*tensors, strides=stride, padding=1, implementation=implementation)


def build_workload(
    shape: Sequence[int],
    groups: int,
    stride: int,
    backward: bool,
    deformable: bool,
    implementation: str,
    repeats: int = 1,
) -> Callable[[], Any]:
    x, offsets, kernel, dy = map(tf.constant, generate_inputs(shape, groups, stride))
    op = _get_op(implementation, deformable, stride)
    inputs = [x, offsets, kernel] if deformable else [x, kernel]

    def run_once(inputs: list[Any], dy: Any) -> list[Any]:
        y = op(*inputs)
        return [y, *map(tf.convert_to_tensor, tf.gradients(y, inputs, dy) if backward else [])]

    def run_repeatedly(inputs: list[Any], dy: Any) -> list[Any]:
        initial = [dy, *(inputs if backward else [])]
        condition, body = (lambda n, _: n < repeats), (lambda n, _: (n + 1, run_once(inputs, dy)))
        return tf.while_loop(condition, body, (0, initial), parallel_iterations=1)[1]

    run = tf.function(run_once if repeats == 1 else run_repeatedly, autograph=False)
    traced = run.get_concrete_function(inputs, dy)
    return lambda: traced(inputs, dy)


def save_results(path: str, **case: Any) -> None:
    """Saves the deformable convolution's output and gradients."""
    np.savez(path, *build_workload(backward=True, deformable=True, **case)())
