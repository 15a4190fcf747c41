"""Native float32 ops that each replace several layers, and their gradients."""

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from keras_gesture import compat
from keras_gesture.ops.cpu import steps as encoding
from keras_gesture.ops.cpu.higher_order import backpropagate
from keras_gesture.ops.cpu.steps import Step, get_window_attributes, to_op_attributes
from keras_gesture.ops.geometry import Window
from keras_gesture.utils.types import Tensor

_ACTIVATION_GRADIENTS = {"relu": tf.raw_ops.ReluGrad, "relu6": tf.raw_ops.Relu6Grad}


def _to_list(tensor: Tensor) -> list[Tensor]:
    return [] if tensor is None else [tensor]


def _backpropagate_activation(activation: str, y: Tensor, dy: Tensor) -> Tensor:
    gradient = _ACTIVATION_GRADIENTS.get(activation)
    return gradient(gradients=dy, features=y) if gradient else dy


def compute_conv_gradients(
    raw_ops: Any, op: Any, window: dict[str, Any], kernel: Tensor, dy: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the gradients of `x` and the kernel, which are the first two inputs of `op`.

    A graph prunes unused gradients, but under a tape `dx` is skipped explicitly, since it is
    expensive for a stem. `dx` is computed after `dkernel`, so that it can reuse the buffer of `x`.
    """
    x, skipped = op.inputs[0], compat.get_skipped_inputs(op)
    dkernel = raw_ops.keras_gesture_conv_kernel_grad(x, kernel, dy, **window)
    if skipped and 0 in skipped:
        return None, dkernel
    with tf.control_dependencies([] if skipped is None or 1 in skipped else [dkernel]):
        return raw_ops.keras_gesture_conv_input_grad(x, kernel, dy, **window), dkernel


class FusedOps:
    """Wrappers of the fused ops. See `Step` for the values of `activation`."""

    def __init__(self, raw_ops: Any) -> None:
        self._ops = raw_ops
        gradients = {
            "Pipeline": self._differentiate_pipeline,
            "BatchNorm": self._differentiate_batch_norm,
            "MaxPool": self._differentiate_max_pool,
            "Interleave": lambda _, *dy: tuple(self._ops.keras_gesture_interleave_grad(dy)),
            "Normalize": self._differentiate_normalize,
            "Standardize": self._differentiate_standardize,
        }
        for name, gradient in gradients.items():
            tf.RegisterGradient(f"KerasGesture{name}")(gradient)

    def run_pipeline(self, steps: Sequence[Step], x: Tensor, shortcut: Tensor = None) -> Tensor:
        """Runs `steps` a few frames at a time, and adds `shortcut` in the last step.

        Intermediate feature maps are not retained, so the backward pass recomputes them.
        """
        arguments = encoding.to_pipeline_arguments(steps)
        return self._ops.keras_gesture_pipeline(x, shortcut=_to_list(shortcut), **arguments)

    def run_step(self, step: Step, x: Tensor, shortcut: Tensor = None) -> Tensor:
        """Runs one step, using the op with the fastest gradient."""
        if step.kernel is None:
            return self.max_pool(step.window, x)
        return self.run_pipeline([step], x, shortcut)

    def batch_norm(
        self,
        x: Tensor,
        norm: Sequence[Tensor],
        epsilon: float,
        momentum: float,
        shortcut: Tensor = None,
        activation: str = "linear",
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Normalizes with batch statistics. Returns `y` and the new moving mean and variance."""
        y, _, _, mean, variance = self._ops.keras_gesture_batch_norm(
            x, *norm, _to_list(shortcut), epsilon=epsilon, momentum=momentum, activation=activation
        )
        return y, mean, variance

    def max_pool(self, window: Window, x: Tensor) -> Tensor:
        return self._ops.keras_gesture_max_pool(x, size=window.size, **to_op_attributes(window)).y

    def interleave(self, a: Tensor, b: Tensor, parts: int = 1) -> list[Tensor]:
        """Interleaves the channels of `a` and `b`, and splits the result into `parts` (1 or 2)."""
        return self._ops.keras_gesture_interleave(a, b, parts)

    def normalize(self, x: Tensor, mean: Sequence[float], scale: Sequence[float]) -> Tensor:
        """Returns `(x - mean) * scale` in 3 channels, for float32 or uint8 `x` with 1 or 3."""
        return self._ops.keras_gesture_normalize(x, mean, scale)

    def standardize(self, x: Tensor, epsilon: float) -> Tensor:
        """Scales each clip to zero mean and unit variance."""
        return self._ops.keras_gesture_standardize(x, epsilon).y

    def _differentiate_pipeline(self, op: Any, dy: Tensor) -> list[Tensor]:
        *leading, last = encoding.parse_pipeline_steps(op, op.inputs)
        shortcuts = op.get_attr("shortcuts")
        if not leading and last.kernel is not None:
            dy = _backpropagate_activation(last.activation, op.outputs[0], dy)
            return [*self._differentiate_step(op, last, dy), *[dy] * shortcuts]

        def recompute(*inputs: Tensor) -> Tensor:
            y, (*leading, last) = inputs[0], encoding.parse_pipeline_steps(op, inputs)
            for step in leading:
                y = self.run_step(step, y)
            return self.run_step(last, y, inputs[-1] if shortcuts else None)

        return backpropagate(recompute, op.inputs, dy, unconnected="none")

    def _differentiate_step(self, op: Any, step: Step, dy: Tensor) -> list[Tensor]:
        """Batch norm scales each filter, so it is applied to the kernel instead of to `dy`."""
        kernel, bias = step.kernel, step.bias
        dbias, window = tf.raw_ops.BiasAddGrad(out_backprop=dy), to_op_attributes(step.window)
        if not step.norm:
            dx, dkernel = compute_conv_gradients(self._ops, op, window, kernel, dy)
            return [dx, dkernel, *[dbias] * (bias is not None)]
        gamma, _, mean, variance = step.norm
        inverse_std = tf.math.rsqrt(variance + step.epsilon)
        scale, shift = gamma * inverse_std, -mean if bias is None else bias - mean
        dx, dkernel = compute_conv_gradients(self._ops, op, window, kernel * scale, dy)
        dscale = tf.reduce_sum(dkernel * kernel, (0, 1, 2, 3)) + shift * dbias
        dbiases = [dbias * scale] * (bias is not None)
        return [dx, dkernel * scale, *dbiases, dscale * inverse_std, dbias, None, None]

    def _differentiate_batch_norm(self, op: Any, dy: Tensor, *_: Tensor) -> list[Tensor]:
        activation, dshortcuts = tf.compat.as_str(op.get_attr("activation")), []
        if op.get_attr("shortcuts"):
            dy, activation = _backpropagate_activation(activation, op.outputs[0], dy), "linear"
            dshortcuts = [dy]
        gradients = self._ops.keras_gesture_batch_norm_grad(
            *op.inputs[:3], *op.outputs[1:3], dy, op.get_attr("epsilon"), activation
        )
        return [*gradients, None, None, *dshortcuts]

    def _differentiate_max_pool(self, op: Any, dy: Tensor, _: Tensor) -> Tensor:
        shape = tf.shape(op.inputs[0], tf.int64)
        return self._ops.keras_gesture_max_pool_grad(
            shape, op.outputs[1], dy, size=op.get_attr("size"), **get_window_attributes(op)
        )

    def _differentiate_standardize(self, op: Any, dy: Tensor, dscale: Tensor) -> Tensor:
        y, scale = op.outputs
        dx = self._ops.keras_gesture_standardize_grad(y, scale, dy)
        # Only a second derivative reads `scale`. Otherwise TensorFlow passes zeros for it.
        if tf.is_symbolic_tensor(dscale) and dscale.op.type in ("ZerosLike", "Fill", "Const"):
            return dx
        size = tf.cast(tf.reduce_prod(tf.shape(y)[1:]), y.dtype)
        return dx - y * tf.reshape(dscale * scale**2 / size, [-1, *[1] * (len(y.shape) - 1)])

    def _differentiate_normalize(self, op: Any, dy: Tensor) -> Tensor:
        if (x := op.inputs[0]).dtype != tf.float32:
            return None
        dx = dy * op.get_attr("scale")
        return dx if x.shape[-1] == 3 else tf.reduce_sum(dx, -1, keepdims=True)
