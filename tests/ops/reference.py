"""Naive float64 reference convolutions (the paper's Eq. 2 and 3), and test cases for them."""

from dataclasses import dataclass

import numpy as np


def compute_pads_and_output_size(sizes, window, strides, padding, dilation_rate):
    sizes, strides = np.array(sizes), np.array(strides)
    extent = (np.array(window) - 1) * dilation_rate + 1
    if padding == "same":
        output = np.ceil(sizes / strides).astype(int)
        return np.maximum((output - 1) * strides + extent - sizes, 0) // 2, output
    pads = np.zeros(3, int) if padding == "valid" else np.array(padding)
    return pads, (sizes + 2 * pads - extent) // strides + 1


def compute_reference_conv(x, offsets, kernel, strides, padding, dilation_rate):
    """Weights every voxel by its distance from each tap. `offsets=None` means zero offsets."""
    window, channels = kernel.shape[:3], x.shape[4]
    pads, output = compute_pads_and_output_size(
        x.shape[1:4], window, strides, padding, dilation_rate
    )
    taps, groups = list(np.ndindex(window)), channels // kernel.shape[3]
    if offsets is None:
        offsets = np.zeros((len(x), *output, 3 * len(taps)))
    offsets = offsets.reshape(len(x), *output, -1, len(taps), 3)
    voxels = np.array(list(np.ndindex(x.shape[1:4])))
    y = np.zeros((len(x), *output, kernel.shape[4]))
    for b, *position in np.ndindex(y.shape[:4]):
        values = x[b].reshape(len(voxels), offsets.shape[4], -1)
        for n, tap in enumerate(taps):
            points = np.multiply(position, strides) - pads + np.multiply(tap, dilation_rate)
            points = points + offsets[b, *position, :, n]
            coefficients = np.maximum(0, 1 - abs(points - voxels[:, None])).prod(axis=-1)
            sample = (coefficients[..., None] * values).sum(axis=0).reshape(groups, -1)
            weights = kernel[tap].reshape(kernel.shape[3], groups, -1)
            y[b, *position] += np.einsum("gi,igo->go", sample, weights).ravel()
    return y


# (groups, channels per group, filters per group): every kernel, with full and partial tiles.
CHANNELS = [
    *((1, 1, 1), (1, 3, 7), (1, 20, 33), (1, 6, 70), (1, 70, 50), (3, 1, 1), (21, 1, 1)),
    *((72, 1, 1), (5, 1, 2), (9, 2, 2), (20, 2, 2), (5, 4, 4), (3, 8, 8), (2, 16, 16)),
    *((2, 32, 32), (3, 3, 5), (2, 4, 8), (4, 6, 1)),
]


@dataclass
class Case:
    x: np.ndarray
    offsets: np.ndarray
    kernel: np.ndarray
    options: dict


def make_random_case(seed, batch=None, max_offset=1.5):
    rng = np.random.default_rng(seed)
    groups, group_in, group_out = CHANNELS[seed % len(CHANNELS)]
    channels = groups * group_in
    window, strides, dilation = rng.integers(1, [[4], [4], [3]], (3, 3))
    strides = strides if seed % 2 else np.minimum(strides, 2)
    padding = ["valid", "same", tuple(rng.integers(0, 3, 3).tolist())][rng.integers(3)]
    sizes = rng.integers(1, 5, 3) + (padding != "same") * (window - 1) * dilation
    options = {"strides": strides.tolist(), "padding": padding, "dilation_rate": dilation.tolist()}
    _, output = compute_pads_and_output_size(sizes, window, **options)
    offset_groups = rng.choice([n for n in (1, 1, 2, 3, 5) if channels % n == 0])
    batch = rng.integers(1, 3) if batch is None else batch
    offsets = rng.uniform(
        -max_offset, max_offset, (batch, *output, 3 * window.prod() * offset_groups)
    )
    # Interpolation is not differentiable at integers, so finite differences must avoid them.
    offsets = np.floor(offsets) + (offsets % 1).clip(0.02, 0.98)
    arrays = (
        rng.normal(size=(batch, *sizes, channels)),
        offsets,
        rng.normal(size=(*window, group_in, groups * group_out)),
    )
    return Case(*(array.astype("float32") for array in arrays), options)


# (x, kernel, strides, padding): dense convolutions large enough for the Winograd algorithm.
WINOGRAD = [
    ((2, 5, 11, 15, 37), (3, 3, 3, 37, 70), 1, "same"),  # Partial tiles, vectors and steps.
    ((1, 40, 8, 12, 20), (1, 3, 3, 20, 24), 1, "same"),  # Blocks that end within a tile stack.
    ((1, 10, 24, 23, 3), (3, 7, 7, 3, 50), (1, 2, 2), "same"),  # A stem: polyphase, a missing tap.
    ((3, 6, 14, 10, 24), (2, 3, 3, 24, 16), 1, "valid"),
    ((1, 7, 8, 8, 18), (3, 4, 4, 18, 17), 1, (0, 2, 4)),  # Padding larger than the kernel.
    ((2, 17, 24, 23, 8), (3, 6, 6, 8, 60), 2, (1, 2, 3)),
    ((2, 8, 12, 12, 16), (7, 3, 3, 16, 16), 1, "same"),  # Too few channels: uses another algorithm.
    ((2, 9, 16, 16, 40), (3, 3, 3, 40, 24), 1, "same"),  # A sharded kernel gradient.
]
# Few input channels: both microkernels, split rows, large strides, and all-padding windows.
STEMS = [
    ((2, 5, 3, 27, 3), (3, 3, 3, 3, 24), (1, 2, 2), (1, 1, 1)),
    ((1, 4, 2, 117, 3), (2, 1, 3, 3, 37), 1, "same"),
    ((1, 7, 3, 9, 2), (2, 2, 5, 2, 5), (3, 1, 4), (3, 2, 7)),
    ((3, 9, 30, 250, 1), (3, 2, 2, 1, 70), (2, 1, 1), "valid"),
]
# Depthwise with five taps per row: both strides, overlapping tiles, and up to two padded columns.
FIVE_TAPS = [
    ((2, 1, 6, 13, 20), (1, 5, 5, 1, 20), 1, "same"),
    ((1, 2, 5, 5, 9), (2, 3, 5, 1, 9), 1, (0, 1, 2)),
    ((1, 1, 7, 14, 17), (1, 5, 5, 1, 17), (1, 2, 2), "same"),
    ((1, 1, 5, 11, 8), (1, 5, 5, 1, 8), (1, 2, 2), "same"),
    ((1, 1, 6, 9, 8), (1, 5, 5, 1, 8), 1, (0, 3, 3)),  # Too much padding: uses another algorithm.
]
# Kernel gradients computed by transposed GEMM: partial blocks, taps, shards, and many filters.
WIDE = [
    ((1, 2, 3, 5, 130), (1, 2, 1, 130, 133), (1, 1, 2), "same"),
    ((2, 9, 11, 13, 400), (1, 1, 1, 400, 129), 1, "valid"),
    ((1, 3, 10, 10, 128), (1, 1, 1, 128, 1100), 1, "valid"),
]


def make_case(x, kernel, strides, padding):
    strides = np.broadcast_to(strides, 3).tolist()
    options = {"strides": strides, "padding": padding, "dilation_rate": [1] * 3}
    _, output = compute_pads_and_output_size(x[1:4], kernel[:3], **options)
    rng, shapes = np.random.default_rng(0), (x, (x[0], *output, 3 * np.prod(kernel[:3])), kernel)
    return Case(*(rng.standard_normal(shape, "float32") for shape in shapes), options)


def compute_directional_derivative(function, arrays, index, direction, step=1e-5):
    def evaluate_at(distance):
        inputs = [array.astype("float64") for array in arrays]
        inputs[index] = inputs[index] + distance * direction
        return function(*inputs)

    return (evaluate_at(step) - evaluate_at(-step)) / (2 * step)
