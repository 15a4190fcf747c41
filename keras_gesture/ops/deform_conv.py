"""Deformable 3D convolution."""

import keras

from keras_gesture.ops import cpu, cuda, dispatch
from keras_gesture.ops.geometry import IntOrTriple, Padding, get_kernel_window
from keras_gesture.ops.portable import gather
from keras_gesture.utils.types import Tensor


@dispatch.disable_autograph
def deform_conv3d(
    x: Tensor,
    offsets: Tensor,
    kernel: Tensor,
    *,
    strides: IntOrTriple = 1,
    padding: Padding = "valid",
    dilation_rate: IntOrTriple = 1,
    implementation: str = "auto",
) -> Tensor:
    """Computes a 3D convolution with an offset for each kernel tap and output position.

    Each tap samples the input by trilinear interpolation of the eight nearest voxels. Voxels
    outside the input are zero, and a tap whose offset is infinite or NaN contributes zero.

    Args:
        x: Input of shape `(batch, time, height, width, channels)`.
        offsets: Offsets in input voxels, of shape
            `(batch, out_time, out_height, out_width, offset_groups * taps * 3)`. Channel
            `(group * taps + tap) * 3 + axis` displaces one tap along time, height or width. Taps
            are in row-major order. An offset group is a contiguous range of input channels.
        kernel: Weights of shape `(t, h, w, channels / groups, filters)`.
        strides: An integer, or three for time, height and width.
        padding: `"valid"`, `"same"`, or the zero padding on both sides: an integer or three.
        dilation_rate: An integer or three.
        implementation: `"gather"` runs on any backend, `"native"` requires the compiled op, and
            `"auto"` selects the fastest available. `"gather"` is always used in an
            `export_scope`, and by TensorFlow under XLA.

    Returns:
        A tensor of shape `(batch, out_time, out_height, out_width, filters)`, with the dtype of
        `x`, or `keras.config.floatx()` if `x` holds integers.

    Raises:
        ValueError: If an argument is invalid or the shapes are incompatible.
        RuntimeError: If `implementation="native"` and the native op is unavailable.

    Example:

    >>> x = np.arange(4, dtype="float32").reshape(1, 1, 1, 4, 1)
    >>> half_right = np.tile(np.float32([0, 0, 0.5]), (1, 1, 1, 4, 1))
    >>> y = kg.ops.deform_conv3d(x, half_right, np.ones((1, 1, 1, 1, 1), "float32"))
    >>> keras.ops.convert_to_numpy(y).ravel().tolist()
    [0.5, 1.5, 2.5, 1.5]
    """
    x, dtype = dispatch.convert_with_float_dtype(x)
    offsets, kernel = keras.ops.convert_to_tensor(offsets), keras.ops.convert_to_tensor(kernel)
    window = get_kernel_window(kernel.shape, strides, padding, dilation_rate)
    window.compute_output_shape(x.shape, kernel.shape, offsets.shape)
    if not dispatch.should_use_native(implementation, dtype, x):
        y = gather.deform_conv(window, x, kernel, offsets)
    elif dispatch.is_on_gpu(x):
        y = cuda.deform_conv(window, x, kernel, offsets, dtype)
    else:
        y = cpu.require_library().call("deform_conv", window, x, kernel, offsets)
    return keras.ops.cast(y, dtype)
