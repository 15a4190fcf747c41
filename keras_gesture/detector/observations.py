"""Describes each hand in each frame, independently of the other frames."""

import numpy as np
from keras import ops

from keras_gesture.detector.state import to_mask
from keras_gesture.layers.hand_descriptors import GAPS, HandMeasurements
from keras_gesture.layers.hand_geometry import KNUCKLES, PALM, TIPS
from keras_gesture.utils.types import Tensor

# The columns of an observation. `POINTS` is the index fingertip, the palm, and the log of its size.
CONFIDENCE, POINTS, POSE = 0, slice(1, 6), slice(6, 55)
TIP, CENTER, LOG_SIZE = slice(1, 3), slice(3, 5), 5
OBSERVATION_SIZE, POSE_SIZE = POSE.stop, POSE.stop - POSE.start
COARSE_POSE_SIZE = 14  # The leading columns of a pose: the fingers' extension, and the orientation.
_POINT_WEIGHTS = np.transpose([np.eye(21)[8], np.eye(21)[[*PALM]].mean(axis=0)])


def observe_hands(hands: Tensor) -> Tensor:
    """Maps `(count, 21, 4)` landmarks to `(count, OBSERVATION_SIZE)`, which is zero if absent.

    The last channel of the landmarks is a confidence from 0 to 1.
    """
    confidence = hands[:, :1, 3]
    presence = to_mask(confidence > 0)
    hands = ops.concatenate([hands[..., :3], ops.ones_like(hands[..., 3:])], -1)
    hand = HandMeasurements(hands[:, None, None])
    extension = hand.measure_extension()
    directions = hand.measure_directions(list(zip(KNUCKLES, TIPS, strict=True)))
    points = ops.swapaxes(hand.combine_joints(_POINT_WEIGHTS)[:, :, :, :2], 3, 4)
    parts = [
        (points, 4),
        (ops.log(hand.size + 1e-6), 1),
        (2 * extension - 1, 5),
        (1.5 * hand.measure_orientation(), 9),
        (ops.minimum(hand.measure_reach(KNUCKLES), 2.5) * 1.5 - 2, 5),
        (ops.minimum(hand.measure_gaps(GAPS), 2.5) * 2 - 1.3, len(GAPS)),
        (directions * extension[:, :, :, None], 15),
    ]
    values = ops.concatenate([ops.reshape(x, (-1, width)) for x, width in parts], 1)
    return ops.concatenate([confidence, values * presence], 1)
