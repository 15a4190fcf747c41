"""Random inputs that all convolution implementations share."""

from collections.abc import Sequence

import numpy as np


def generate_inputs(shape: Sequence[int], groups: int, stride: int) -> tuple[np.ndarray, ...]:
    """Returns standard normal x, offsets, a 3x3x3 kernel and dy: channels-last, for padding 1."""
    rng = np.random.default_rng(0)
    batch, *input_size, channels = shape
    leading = (batch, *(-(-n // stride) for n in input_size))
    shapes = shape, (*leading, 81), (3, 3, 3, channels // groups, channels), (*leading, channels)
    return tuple(rng.standard_normal(size, "float32") for size in shapes)
