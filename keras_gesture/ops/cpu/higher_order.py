"""Gradients of the native gradient ops, for gradient penalties and Hessian-vector products."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import tensorflow as tf

from keras_gesture.ops.cpu.steps import get_window_attributes
from keras_gesture.ops.geometry import Window
from keras_gesture.ops.gradients import Op
from keras_gesture.ops.portable import gather
from keras_gesture.utils.types import Tensor

_ACTIVATIONS = {"linear": tf.identity, "relu": tf.nn.relu, "relu6": tf.nn.relu6}


def backpropagate(op: Op, inputs: Sequence[Tensor], dy: Any, unconnected: str = "zero") -> Any:
    """Returns the vector-Jacobian product of `op` at `inputs` with `dy`."""
    inputs = [tf.identity(x) for x in inputs]  # A tensor passed twice needs separate gradients.
    with tf.GradientTape() as tape:
        tape.watch(inputs)
        outputs = op(*inputs)
    return tape.gradient(outputs, inputs, dy, unconnected_gradients=unconnected)


def _differentiate_gradient(
    forward: Op, tensors: Sequence[Tensor], upstream: dict[int, Tensor]
) -> list[Tensor]:
    """Differentiates a gradient op through the portable implementation of its forward op.

    Args:
        tensors: The inputs of `forward`, and then the gradient of its output.
        upstream: For each input whose gradient the op computes, the gradient of that result.
    """

    def compute_gradients(*tensors: Tensor) -> list[Tensor]:
        gradients = backpropagate(forward, tensors[:-1], tensors[-1])
        return [gradients[index] for index in upstream]

    return backpropagate(compute_gradients, tensors, list(upstream.values()))


def _differentiate_deform_conv(op: Any, upstream: dict[int, Tensor]) -> list[Tensor]:
    strides, dilations, pads, same = get_window_attributes(op).values()
    size = tuple(op.inputs[1].shape[:3])
    window = Window.create(size, strides, "same" if same else pads, dilations)
    return _differentiate_gradient(partial(gather.deform_conv, window), op.inputs, upstream)


def _differentiate_batch_norm(op: Any, *upstream: Tensor) -> list[Tensor]:
    activate = _ACTIVATIONS[tf.compat.as_str(op.get_attr("activation"))]

    def normalize(x: Tensor, gamma: Tensor, beta: Tensor) -> Tensor:
        axes = list(range(len(x.shape) - 1))
        centered = x - tf.reduce_mean(x, axes)
        variance = tf.reduce_mean(tf.square(centered), axes)
        return activate(centered * tf.math.rsqrt(variance + op.get_attr("epsilon")) * gamma + beta)

    x, gamma, beta, _, _, dy = op.inputs  # The batch statistics are recomputed from `x`.
    tensors = x, gamma, beta, dy
    *gradients, ddy = _differentiate_gradient(normalize, tensors, dict(enumerate(upstream)))
    return [*gradients, None, None, ddy]


def _differentiate_standardize(op: Any, ddx: Tensor) -> list[Tensor]:
    def compute_gradient(y: Tensor, scale: Tensor, dy: Tensor) -> Tensor:
        axes = list(range(1, len(y.shape)))
        mean, projection = (tf.reduce_mean(x, axes, keepdims=True) for x in (dy, dy * y))
        return (dy - mean - y * projection) * tf.reshape(scale, [-1, *[1] * len(axes)])

    return backpropagate(compute_gradient, op.inputs, ddx)


def _differentiate_max_pool(op: Any, ddx: Tensor) -> list[Tensor]:
    argmax = op.inputs[1]  # Each output's voxel index within its clip, or -1 for zero padding.

    def to_rows(x: Tensor) -> Tensor:
        shape = tf.shape(x)
        return tf.transpose(tf.reshape(x, (shape[0], -1, shape[4])), (0, 2, 1))

    rows = tf.gather(to_rows(ddx), tf.maximum(to_rows(argmax), 0), batch_dims=2)
    ddy = tf.reshape(tf.transpose(rows, (0, 2, 1)), tf.shape(argmax))
    return [None, None, tf.where(argmax < 0, 0.0, ddy)]


def register_gradients(raw_ops: Any) -> None:
    """Registers the second derivatives. Convolution is bilinear, so it reuses the native ops."""

    def differentiate_input_gradient(op: Any, ddx: Tensor) -> list[Tensor]:
        (_, kernel, dy), window = op.inputs, get_window_attributes(op)
        dkernel = raw_ops.keras_gesture_conv_kernel_grad(ddx, kernel, dy, **window)
        return [None, dkernel, raw_ops.keras_gesture_conv(ddx, kernel, **window)]

    def differentiate_kernel_gradient(op: Any, ddkernel: Tensor) -> list[Tensor]:
        (x, _, dy), window = op.inputs, get_window_attributes(op)
        dx = raw_ops.keras_gesture_conv_input_grad(x, ddkernel, dy, **window)
        return [dx, None, raw_ops.keras_gesture_conv(x, ddkernel, **window)]

    gradients = {
        "ConvInputGrad": differentiate_input_gradient,
        "ConvKernelGrad": differentiate_kernel_gradient,
        "DeformConvInputGrad": lambda op, ddx, ddoffsets: _differentiate_deform_conv(
            op, {0: ddx, 2: ddoffsets}
        ),
        "DeformConvKernelGrad": lambda op, ddkernel: _differentiate_deform_conv(op, {1: ddkernel}),
        "BatchNormGrad": _differentiate_batch_norm,
        "StandardizeGrad": _differentiate_standardize,
        "MaxPoolGrad": _differentiate_max_pool,
        "InterleaveGrad": lambda op, *dd: raw_ops.keras_gesture_interleave(*dd, len(op.inputs)),
    }
    for name, gradient in gradients.items():
        tf.RegisterGradient(f"KerasGesture{name}")(gradient)
