"""Smooths the tracked hands for continuous control, in `keras.ops`."""

import math

from keras import ops

from keras_gesture.detector.state import blend, compute_gain, compute_length, to_mask
from keras_gesture.hands.detection import ID, LANDMARKS
from keras_gesture.layers.hand_descriptors import HandMeasurements
from keras_gesture.utils.types import Tensor

SMOOTHED_SIZE = 1 + 63  # The hand's id plus 1, and its landmarks in pixels.
# As in the 1€ filter (Casiez et al., 2012), the cutoff frequency rises with the speed: a still
# pointer does not jitter, and a moving one does not lag. Here the speed is the filter's own error.
_MIN_CUTOFF_HERTZ, _HERTZ_PER_PALM = 0.8, 25.0
_THUMB_TIP, _INDEX_TIP = 4, 8


def measure_palms(rows: Tensor) -> Tensor:
    """Returns the `(2, 1)` palm sizes in pixels, for rows of the tracker."""
    points = ops.reshape(rows[:, LANDMARKS], (2, 1, 1, 21, 3))
    hands = ops.concatenate([points, ops.ones_like(points[..., :1])], -1)
    return HandMeasurements(hands).size[:, 0] + 1e-3


def describe_hands(
    rows: Tensor, size: Tensor, step: Tensor, state: Tensor
) -> tuple[Tensor, Tensor]:
    """Returns the `hands` output of a step, and the next state.

    Args:
        rows: The tracker's output.
        size: The frame's width and height.
        step: The seconds since the previous frame.
        state: Shape `(2, SMOOTHED_SIZE)`.

    Returns:
        The output has the shape `(2, 69)`: the id or -1, the score, the probability of a right
        hand, the pointer's x and y, the pinch distance, and 21 landmarks of x, y and z.
    """
    ids, palms = rows[:, ID : ID + 1] + 1, measure_palms(rows)
    observed, previous = (ops.reshape(x, (2, 21, 3)) for x in (rows[:, LANDMARKS], state[:, 1:]))
    errors = compute_length((observed - previous)[..., :2]) / palms[:, None]
    gain = compute_gain(math.tau * step * (_MIN_CUTOFF_HERTZ + _HERTZ_PER_PALM * errors))
    is_new = to_mask(ops.not_equal(ids, state[:, :1]))[:, None]
    points = blend(previous, observed, ops.maximum(gain, is_new))
    pinch = compute_length(points[:, _THUMB_TIP] - points[:, _INDEX_TIP]) / palms
    fractions = points / ops.concatenate([size, size[:1]])
    values = [fractions[:, _INDEX_TIP, :2], pinch, ops.reshape(fractions, (2, 63))]
    hands = ops.concatenate([rows[:, :3], ops.concatenate(values, 1) * to_mask(ids > 0)], 1)
    return hands, ops.concatenate([ids, ops.reshape(points, (2, 63))], 1)[None]
