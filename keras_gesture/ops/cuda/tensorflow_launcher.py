"""Launches the kernels as a TensorFlow op."""

import tensorflow as tf

from keras_gesture.ops.build import artifacts
from keras_gesture.ops.build.toolchain import NativeOpError
from keras_gesture.ops.cpu.library import load_ops
from keras_gesture.ops.cpu.steps import to_op_attributes
from keras_gesture.ops.cuda.cubin import build_cubin
from keras_gesture.ops.cuda.launcher import ConvSlice, KernelLauncher, Tensors, TensorSpecs
from keras_gesture.ops.gradients import Op
from keras_gesture.utils.types import Tensor


def _get_architecture() -> str:
    details = map(tf.config.experimental.get_device_details, tf.config.get_visible_devices("GPU"))
    capabilities = {device.get("compute_capability") for device in details}
    if len(capabilities) != 1 or None in capabilities:
        raise NativeOpError("the visible GPUs must all be NVIDIA GPUs of one architecture.")
    return "sm_{}{}".format(*capabilities.pop())


class TensorFlowLauncher(KernelLauncher):
    def __init__(self, architecture: str | None = None) -> None:
        self._cubin = str(build_cubin(architecture or _get_architecture()))
        self._op = load_ops(artifacts.build_gpu_library()).keras_gesture_launch

    def launch(
        self, function: str, conv: ConvSlice, read: Tensors, updated: Tensors, new: TensorSpecs
    ) -> Tensors:
        with tf.control_dependencies([conv.x, *updated]):  # Allocate for one slice at a time.
            outputs = [tf.raw_ops.Empty(shape=shape, dtype=dtype) for shape, dtype in new]
        return self._op(
            tf.cast(tf.stack([conv.start, conv.stop]), "int64"),
            [*conv.tensors, *read],
            [*updated, *outputs],
            cubin=self._cubin,
            function=function,
            **to_op_attributes(conv.window),
        )

    def add_dependency(self, dependency: Tensor, tensor: Tensor) -> Tensor:
        with tf.control_dependencies([dependency]):
            return tf.identity(tensor)

    def compile_op(self, op: Op) -> Op:
        return tf.function(op, autograph=False)
