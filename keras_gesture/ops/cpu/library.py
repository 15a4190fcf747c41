"""Loads a compiled op library and registers its gradients."""

from pathlib import Path
from typing import Any

import tensorflow as tf

from keras_gesture.ops.build.toolchain import NativeOpError
from keras_gesture.ops.cpu import higher_order
from keras_gesture.ops.cpu.fused_ops import FusedOps, compute_conv_gradients
from keras_gesture.ops.cpu.steps import get_window_attributes, to_op_attributes
from keras_gesture.ops.geometry import Window
from keras_gesture.utils.types import Tensor


def load_ops(path: Path) -> Any:
    try:
        return tf.load_op_library(str(path))
    except tf.errors.OpError as error:
        raise NativeOpError(
            f"{path} failed to load ({error.message}). Set KERAS_GESTURE_CACHE to a directory "
            "that permits execution."
        ) from error


class Library:
    """The CPU ops. A process can load only one such library, because op names are global."""

    def __init__(self, path: Path) -> None:
        self.path, self.raw_ops = path, load_ops(path)
        self.fused_ops = FusedOps(self.raw_ops)
        tf.RegisterGradient("KerasGestureConv")(self._differentiate_conv)
        tf.RegisterGradient("KerasGestureDeformConv")(self._differentiate_deform_conv)
        higher_order.register_gradients(self.raw_ops)

    def call(self, name: str, window: Window, *tensors: Tensor) -> Tensor:
        """Runs `"conv"` on (x, kernel) or `"deform_conv"` on (x, kernel, offsets), in float32."""
        inputs = (tf.cast(tensor, tf.float32) for tensor in tensors)
        return getattr(self.raw_ops, f"keras_gesture_{name}")(*inputs, **to_op_attributes(window))

    def _differentiate_conv(self, op: Any, dy: Tensor) -> tuple[Tensor, ...]:
        return compute_conv_gradients(self.raw_ops, op, get_window_attributes(op), op.inputs[1], dy)

    def _differentiate_deform_conv(self, op: Any, dy: Tensor) -> tuple[Tensor, ...]:
        inputs, window = (*op.inputs, dy), get_window_attributes(op)
        dx, doffsets = self.raw_ops.keras_gesture_deform_conv_input_grad(*inputs, **window)
        return dx, self.raw_ops.keras_gesture_deform_conv_kernel_grad(*inputs, **window), doffsets
