"""The timing of gestures: rests before and after, transitions, repetitions and frame rates."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic.landmarks.attributes import CHANGES, Attributes, is_among
from keras_gesture.data.synthetic.landmarks.motions import MOTIONS

_MIN_TRACKED_FRAMES = 8


class Timing(NamedTuple):
    """Curves of shape `(clips, frames)`, from 0 to 1.

    Args:
        activity: 0 while the hand rests, and 1 while it shows the gesture.
        progress: The position along the motion template.
        change: The weight of the final pose.
        times: The position in the clip.
        tracked_counts: `(clips,)`. Only this many leading frames are tracked, and they span the
            whole clip. It is 1 for a still image.
    """

    activity: np.ndarray
    progress: np.ndarray
    change: np.ndarray
    times: np.ndarray
    tracked_counts: np.ndarray


def smoothstep(x: np.ndarray) -> np.ndarray:
    x = x.clip(0, 1)
    return x * x * (3 - 2 * x)


def sample_timing(attributes: Attributes, frame_count: int, rng: Generator) -> Timing:
    count = len(attributes.label)

    def uniform(low: float = 0, high: float = 1) -> np.ndarray:
        return rng.uniform(low, high, (count, 1))

    is_held = is_among(attributes.motion, MOTIONS, "hold")[:, None]
    is_static = is_held & (attributes.change == CHANGES.index("none"))[:, None]
    is_still = is_static & (uniform() < 0.1)
    minimum = np.where(is_held, _MIN_TRACKED_FRAMES, 12)
    tracked_counts = np.where(is_still, 1, rng.integers(minimum, 44)).clip(max=frame_count)
    times = ((np.arange(frame_count) + 0.5) / tracked_counts).clip(max=1)

    repeats = is_static & ~is_still & (tracked_counts >= 20) & (uniform() < 0.3)
    cycle_counts = np.where(repeats, uniform(1.6, 3.6), 1)
    phase = (times * cycle_counts + repeats * uniform()) % (1 + 1e-6)
    has_entry = ~is_still & (repeats | (uniform() < np.where(is_held, 0.72, 0.35)))
    has_exit = ~is_still & (repeats | (uniform() < np.where(has_entry, 0.5, 0.12)))
    rests = [has * uniform() ** 2 * np.where(is_held, 0.9, 0.4) for has in (has_entry, has_exit)]
    ramps = [has * uniform(0.06, 0.4) + 1e-6 for has in (has_entry, has_exit)]
    duration = np.where(is_held, uniform(0.25, 1), uniform(0.8, 1.5))
    phase = phase * (sum(rests) + sum(ramps) + duration) - rests[0] - ramps[0]
    activity = smoothstep(1 + phase / ramps[0]) * smoothstep(1 + (duration - phase) / ramps[1])

    pauses = [uniform(0, 0.35) * (uniform() < 0.5) * uniform(0.4, 1) for _ in range(2)]
    progress = ((phase / duration - pauses[0]) / (1 - sum(pauses))).clip(0, 1)
    progress += uniform() * (smoothstep(progress) - progress)
    progress **= np.exp(uniform(-0.3, 0.3))
    once = smoothstep((progress - uniform(0.35, 0.65)) / uniform(0.1, 0.6) + 0.5)
    repeated = smoothstep(0.5 - np.cos(2 * np.pi * progress * uniform(1.5, 3.5)))
    change = np.where(is_among(attributes.change, CHANGES, "once")[:, None], once, repeated)
    curves = np.array([activity, progress, change, times], "float32")
    return Timing(curves[0], curves[1], curves[2], curves[3], tracked_counts[:, 0])
