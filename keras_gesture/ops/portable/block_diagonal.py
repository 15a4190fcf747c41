"""Grouped convolution as dense convolutions with block-diagonal kernels."""

import keras
import numpy as np
from keras import ops

from keras_gesture.ops import dispatch
from keras_gesture.ops.export import is_exporting
from keras_gesture.ops.geometry import Window
from keras_gesture.utils.types import Tensor

_BLOCK_CHANNELS = 32  # Narrower dense convolutions underuse the CPU's SIMD lanes.


def block_diagonal_conv(window: Window, x: Tensor, kernel: Tensor) -> Tensor:
    """On a CPU, runs several groups at a time as one dense, block-diagonal convolution.

    Despite the multiplications by zero, this is many times faster than XLA's grouped convolution,
    and every exporter supports it. PyTorch and GPUs use their own, faster, grouped convolution.
    """
    pads, same = [(n, n) for n in window.pads], window.same
    sizes = x.shape[1:4]
    if same and None not in sizes and any(n < k for n, k in zip(sizes, window.size, strict=True)):
        # oneDNN's gradient is hundreds of times slower if it pads an axis shorter than the kernel.
        pads, same = [window.get_padding(axis, n) for axis, n in enumerate(sizes)], False
    if any(map(any, pads)):
        x = ops.pad(x, [(0, 0), *pads, (0, 0)])

    def convolve(x: Tensor, kernel: Tensor) -> Tensor:
        padding = "same" if same else "valid"
        return ops.conv(x, kernel, window.strides, padding, "channels_last", window.dilations)

    group_in = kernel.shape[3]
    groups = x.shape[4] // group_in
    is_torch = keras.backend.backend() == "torch"
    if groups == 1 or is_torch or (dispatch.is_on_gpu(x) and not is_exporting()):
        return convolve(x, kernel)
    group_out, groups_per_block = kernel.shape[4] // groups, max(_BLOCK_CHANNELS // group_in, 1)
    blocks = []
    for start in range(0, groups, groups_per_block):
        count = min(groups_per_block, groups - start)
        mask = np.kron(np.eye(count), np.ones((group_in, group_out)))
        block = kernel[..., start * group_out : (start + count) * group_out]
        block = ops.concatenate([block] * count, axis=3) * ops.cast(mask, kernel.dtype)
        blocks.append(convolve(x[..., start * group_in : (start + count) * group_in], block))
    return ops.concatenate(blocks, axis=-1)
