"""Adapts the kernels of 2D networks to clips and to other channel counts."""

import numpy as np

from keras_gesture.utils.validation import check_choice


def inflate(
    kernel: np.ndarray, slices: int, inflation: str = "auto", time_stride: int = 1
) -> np.ndarray:
    """Inflates a 2D kernel to 3D, so that a static clip gives the 2D network's output.

    Args:
        kernel: An array of shape `(height, width, input_channels, filters)`.
        slices: The temporal size of the 3D kernel.
        inflation: `"auto"` divides the kernel among `time_stride` slices, starting at the center
            one, so that every frame is read and no padding is. With a stride of 2, that requires
            an even frame count. `"center"` uses only the center slice, so strided convolutions
            skip frames. `"mean"` divides the kernel among all slices, as in I3D; temporal zero
            padding then attenuates the first and last frames.
        time_stride: The temporal stride of the convolution.

    Returns:
        An array of shape `(slices, height, width, input_channels, filters)`.

    Raises:
        ValueError: If `inflation` is unknown.

    Example:

    >>> kg.weights.inflate(np.ones((1, 1, 1, 1)), 3, time_stride=2).ravel().tolist()
    [0.0, 0.5, 0.5]
    """
    check_choice("inflation", inflation, ("auto", "center", "mean"))
    if inflation == "mean":
        return np.repeat(kernel[None] / slices, slices, axis=0)
    result = np.zeros((slices, *kernel.shape), kernel.dtype)
    nonzero_slices = result[slices // 2 :][: time_stride if inflation == "auto" else 1]
    nonzero_slices[:] = kernel / len(nonzero_slices)
    return result


def adapt_stem(kernel: np.ndarray, channels: int) -> np.ndarray:
    """Adapts a stem kernel to `channels` inputs, preserving its response to grayscale input."""
    repeats, remainder = divmod(channels, kernel.shape[3])
    if remainder == 0:
        return np.concatenate([kernel] * repeats, axis=3) / repeats
    return np.repeat(kernel.sum(axis=3, keepdims=True) / channels, channels, axis=3)
