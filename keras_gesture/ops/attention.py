"""The primitives of the attention layers: one native op each in float32 on a CPU."""

import keras
from keras import ops

from keras_gesture.ops import cpu, dispatch
from keras_gesture.ops.cpu.steps import Step
from keras_gesture.ops.geometry import get_kernel_window
from keras_gesture.ops.grouped_conv import grouped_conv3d
from keras_gesture.utils.types import Tensor

_EPSILON = 1e-5


def _can_fuse(x: Tensor, implementation: str) -> bool:
    dtype = keras.backend.standardize_dtype(x.dtype)
    on_cpu = dtype == "float32" and not dispatch.is_on_gpu(x)
    return on_cpu and dispatch.should_use_native(implementation, dtype, x)


@dispatch.disable_autograph
def convolve_with_bias(
    x: Tensor, kernel: Tensor, bias: Tensor, implementation: str, shortcut: Tensor = None
) -> Tensor:
    """Returns `conv(x, kernel) + bias + shortcut`, with stride 1 and "same" padding."""
    kernel, bias = ops.cast(kernel, x.dtype), ops.cast(bias, x.dtype)
    if _can_fuse(x, implementation):
        step = Step(get_kernel_window(kernel.shape, 1, "same", 1), kernel, bias)
        return cpu.get_fused_ops().run_step(step, x, shortcut)
    y = grouped_conv3d(x, kernel, padding="same", implementation=implementation) + bias
    return y if shortcut is None else shortcut + y


@dispatch.disable_autograph
def standardize(x: Tensor, implementation: str) -> Tensor:
    """Scales each clip to zero mean and unit variance, computed in float32."""
    if _can_fuse(x, implementation):
        return cpu.get_fused_ops().standardize(x, _EPSILON)
    flat = ops.reshape(ops.cast(x, "float32"), (ops.shape(x)[0], -1))
    centered = flat - ops.mean(flat, axis=1, keepdims=True)
    variance = ops.mean(ops.square(centered), axis=1, keepdims=True)
    return ops.cast(ops.reshape(centered * ops.rsqrt(variance + _EPSILON), ops.shape(x)), x.dtype)
