"""Generates labeled batches of landmark clips."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keras_gesture.data.synthetic.gestures import BACKGROUND
from keras_gesture.data.synthetic.landmarks.animation import animate_hands
from keras_gesture.data.synthetic.landmarks.attributes import (
    VOCABULARY,
    Attributes,
    sample_attributes,
)
from keras_gesture.data.synthetic.landmarks.timing import Timing, sample_timing
from keras_gesture.data.synthetic.landmarks.tracking_errors import track_hands

_EMPTY_BACKGROUND_FRACTION = 0.08


class LandmarkBatch(NamedTuple):
    """Synthetic clips with their ground truth.

    Args:
        clips: float32 of shape `(count, frames, 2, 21, 4)`.
        attributes: What each clip shows. Only `label` applies to a clip without hands.
        directions: `(count, 3)`: the unit vector along the first hand's fingers, in camera axes.
        timing: When each clip shows its gesture.
    """

    clips: np.ndarray
    attributes: Attributes
    directions: np.ndarray
    timing: Timing


def generate_batch(
    count: int, seed: int | Sequence[int], *, frame_count: int = 32, invented_fraction: float = 0.0
) -> LandmarkBatch:
    """Generates clips. The same arguments give the same clips.

    Args:
        count: The number of clips.
        seed: The random seed.
        frame_count: The number of frames in a clip.
        invented_fraction: The probability of an arbitrary gesture, which has no label.
    """
    rng = np.random.default_rng(seed)
    attributes = sample_attributes(count, invented_fraction, rng)
    timing = sample_timing(attributes, frame_count, rng)
    hands = animate_hands(attributes, timing, rng)
    clips = track_hands(hands, timing.tracked_counts, rng)
    is_background = attributes.label == VOCABULARY.index(BACKGROUND)
    clips[is_background & (rng.random(count) < _EMPTY_BACKGROUND_FRACTION)] = 0
    return LandmarkBatch(clips, attributes, hands.directions[:count], timing)
