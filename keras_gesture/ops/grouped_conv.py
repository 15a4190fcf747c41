"""Grouped and depthwise 3D convolution."""

import keras
from keras import ops

from keras_gesture.ops import cpu, dispatch
from keras_gesture.ops.export import is_exporting
from keras_gesture.ops.geometry import IntOrTriple, Padding, check_implementation, get_kernel_window
from keras_gesture.ops.portable.block_diagonal import block_diagonal_conv
from keras_gesture.ops.portable.planar import planar_conv
from keras_gesture.utils.types import Tensor


@dispatch.disable_autograph
def grouped_conv3d(
    x: Tensor,
    kernel: Tensor,
    *,
    strides: IntOrTriple = 1,
    padding: Padding = "valid",
    dilation_rate: IntOrTriple = 1,
    implementation: str = "auto",
) -> Tensor:
    """Computes a 3D convolution, optimized on CPUs for groups and for short clips.

    The result equals that of `keras.ops.conv`. On a GPU, cuDNN is always used.

    Args:
        x: Input of shape `(batch, time, height, width, channels)`.
        kernel: Weights of shape `(t, h, w, channels / groups, filters)`.
        strides: An integer, or three for time, height and width.
        padding: `"valid"`, `"same"`, or the zero padding on both sides: an integer or three.
        dilation_rate: An integer or three.
        implementation: `"portable"` runs on any backend, `"native"` requires the compiled op, and
            `"auto"` selects the fastest available.

    Returns:
        A tensor of shape `(batch, out_time, out_height, out_width, filters)`, with the dtype of
        `x`, or `keras.config.floatx()` if `x` holds integers.

    Raises:
        ValueError: If an argument is invalid or the shapes are incompatible.
        RuntimeError: If `implementation="native"` and the native op is unavailable.

    Example:

    >>> x, depthwise = np.ones((1, 4, 6, 6, 8), "float32"), np.ones((3, 3, 3, 1, 8), "float32")
    >>> tuple(kg.ops.grouped_conv3d(x, depthwise, strides=2, padding=1).shape)
    (1, 2, 3, 3, 8)
    """
    x, dtype = dispatch.convert_with_float_dtype(x)
    kernel = ops.convert_to_tensor(kernel)
    window = get_kernel_window(kernel.shape, strides, padding, dilation_rate)
    shape = window.compute_output_shape(x.shape, kernel.shape)
    if keras.backend.backend() == "tensorflow" and None not in x.shape[1:] and is_exporting():
        return planar_conv(window, ops.cast(x, dtype), ops.cast(kernel, dtype))
    # oneDNN is faster for dense bfloat16 convolutions, if the CPU supports that dtype.
    prefers_onednn = x.shape[4] == kernel.shape[3] and dtype == "bfloat16"
    if dispatch.is_on_gpu(x) or (prefers_onednn and implementation == "auto"):
        check_implementation(implementation)
    elif dispatch.should_use_native(implementation, dtype, x):
        return ops.cast(cpu.require_library().call("conv", window, x, kernel), dtype)
    y = block_diagonal_conv(window, ops.cast(x, dtype), ops.cast(kernel, dtype))
    # TensorFlow returns the wrong shape for a dilated convolution of an empty batch.
    return ops.reshape(y, shape) if shape[0] == 0 and None not in shape else y
