"""3D convolution as a sum of 2D convolutions, one per temporal tap. Used for export.

ONNX Runtime and LiteRT have fast grouped and 8-bit kernels in 2D, but not in 3D.
"""

from keras_gesture.ops.geometry import Window
from keras_gesture.utils.types import Tensor


def _dilate_kernel(kernel: Tensor, dilations: tuple[int, ...]) -> Tensor:
    """Inserts zeros between the taps: without oneDNN, the depthwise op supports no dilation."""
    import tensorflow as tf

    for axis, dilation in enumerate(dilations):
        if dilation > 1:
            size = kernel.shape[axis]
            offsets = range((size - 1) * dilation + 1)
            indices = [size if offset % dilation else offset // dilation for offset in offsets]
            padded = tf.concat([kernel, tf.zeros_like(kernel)], axis)
            kernel = tf.gather(padded, indices, axis=axis)
    return kernel


def planar_conv(window: Window, x: Tensor, kernel: Tensor) -> Tensor:
    """Convolves `x`, whose clip shape must be static. TensorFlow only."""
    import tensorflow as tf

    sizes, channels = x.shape[1:4], x.shape[4]
    outputs = [window.compute_output_size(axis, n) for axis, n in enumerate(sizes)]
    time_pads, *spatial_pads = [window.get_padding(axis, n) for axis, n in enumerate(sizes)]
    rows = tf.reshape(x, (-1, sizes[0], sizes[1] * sizes[2] * channels))
    rows = tf.pad(rows, [(0, 0), time_pads, (0, 0)]) if any(time_pads) else rows
    strides, dilations = window.strides[1:], window.dilations[1:]
    padding = "SAME" if window.same else "VALID"

    def convolve(frames: Tensor, plane: Tensor) -> Tensor:
        if not window.same and any(map(any, spatial_pads)):
            frames = tf.pad(frames, [(0, 0), *spatial_pads, (0, 0)])
        if plane.shape[2] == 1 < channels and strides[0] == strides[1]:
            plane = _dilate_kernel(tf.reshape(plane, (*plane.shape[:2], channels, -1)), dilations)
            return tf.raw_ops.DepthwiseConv2dNative(
                input=frames, filter=plane, strides=(1, *strides, 1), padding=padding
            )
        return tf.nn.conv2d(frames, plane, strides, padding, dilations=dilations)

    parts = []
    for tap in range(window.size[0]):
        start, step = tap * window.dilations[0], window.strides[0]
        frame_slice = slice(start, start + (outputs[0] - 1) * step + 1, step)
        frames = rows if rows.shape[1] == outputs[0] else rows[:, frame_slice]
        parts.append(convolve(tf.reshape(frames, (-1, *sizes[1:], channels)), kernel[tap]))
    return tf.reshape(sum(parts[1:], parts[0]), (-1, *outputs, kernel.shape[4]))
