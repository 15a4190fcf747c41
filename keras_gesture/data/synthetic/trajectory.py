"""Timed instances of a gesture, with random scale, speed, pauses and spatial noise."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic import gestures
from keras_gesture.data.synthetic.gestures import ANGLES, CURLS, POSITION, REST, SPREAD


class Trajectory(NamedTuple):
    """Keyframes with timestamps.

    Args:
        times: The time of each keyframe, in seconds.
        keyframes: `(count, COLUMN_COUNT)`.
        easing: For each interval between keyframes, from 0 (linear) to 1 (smoothstep).
        second_hand: As in `Gesture`.
    """

    times: np.ndarray
    keyframes: np.ndarray
    easing: np.ndarray
    second_hand: str = "rests"

    def interpolate(self, times: np.ndarray) -> np.ndarray:
        """Returns the hand state at each of `times`, with the columns of a keyframe."""
        progress = np.interp(times, self.times, np.arange(len(self.times)))
        index = np.minimum(progress.astype(int), len(self.times) - 2)
        fraction, start = progress - index, self.keyframes[index]
        fraction += self.easing[index] * (fraction * fraction * (3 - 2 * fraction) - fraction)
        return start + fraction[:, None] * (self.keyframes[index + 1] - start)


def sample_trajectory(
    gesture: gestures.Gesture, rng: Generator, from_rest: bool = False
) -> Trajectory:
    """Samples one execution of `gesture`.

    With `from_rest`, the hand starts and ends in its rest position. Otherwise it does so in about a
    third of the samples, and then also stays there for up to 0.5 s.
    """
    keyframes = _perturb_keyframes(gesture, rng)
    steps = np.diff(keyframes, axis=0)
    lengths = np.linalg.norm(steps[:, POSITION], axis=1) + np.abs(steps[:, 3:]).max(axis=1) + 0.02
    if gesture.smooth:
        log_scale = np.interp(np.linspace(0, 3, len(steps)), range(4), rng.normal(0, 0.35, 4))
        durations, easing = lengths * np.exp(log_scale), np.zeros(len(steps))
    else:
        durations = lengths**0.7 * rng.lognormal(0, 0.25, len(steps))
        easing = np.full(len(steps), rng.uniform(0.2, 1))
    durations *= (0.3 + 0.14 * lengths.sum()) * rng.uniform(0.8, 2.6) / durations.sum()

    # Each of these pairs has one value for the start of the trajectory and one for its end.
    pauses = rng.exponential(0.12, 2).clip(0, 0.45) * durations.sum() * (rng.random(2) < 0.6)
    at_rest = [True, True] if from_rest else [(u := rng.random()) < 0.34, 0.04 < u < 0.38]
    if any(at_rest):
        pauses = pauses.clip(0, 0.2)
    transitions = rng.uniform(0.25, 0.8, 2) * at_rest
    rests = rng.uniform(0, 0.5, 2) * at_rest * (not from_rest)
    keyframes = np.concatenate([keyframes[[0] * 3], keyframes, keyframes[[-1] * 3]])
    for boundary, is_resting in zip((keyframes[:2], keyframes[-2:]), at_rest, strict=True):
        boundary[:, REST] = np.maximum(boundary[:, REST], is_resting)
    before, after = np.column_stack([rests, transitions, pauses])
    times = np.cumsum(np.concatenate([[0], before, durations, after[::-1]]) + 1e-4)
    return Trajectory(times, keyframes, np.pad(easing, 3, constant_values=1), gesture.second_hand)


def _perturb_keyframes(gesture: gestures.Gesture, rng: Generator) -> np.ndarray:
    """Returns the keyframes after a random linear transform and noise, with NaN curls filled in."""
    keyframes, count = gesture.keyframes.copy(), len(gesture.keyframes)
    rotation = rng.normal(0, 0.13)
    transform = np.diag(rng.uniform(0.7, 1, 3)) + rng.normal(0, 0.05, (3, 3))
    transform[[0, 1], [1, 0]] += rotation, -rotation
    noise = rng.normal(0, rng.uniform(0.01, 0.11), (count, 3))
    if gesture.smooth:
        noise = np.cumsum(noise, axis=0) / np.sqrt(count)
    keyframes[:, POSITION] = keyframes[:, POSITION] @ transform + noise
    curls = np.where(np.isnan(keyframes[:, CURLS]), gestures.sample_curls(rng), keyframes[:, CURLS])
    keyframes[:, CURLS] = (curls + rng.normal(0, 0.1, 5)).clip(0, 1)
    keyframes[:, SPREAD] = rng.random()
    keyframes[:, ANGLES] += np.linspace(rng.normal(0, 0.08, 3), rng.normal(0, 0.08, 3), count)
    return keyframes


def create_rest_trajectory(seconds: float) -> Trajectory:
    """Returns a trajectory in which the hand stays in its rest position."""
    keyframes = np.full((2, gestures.COLUMN_COUNT), 0.3)
    keyframes[:, REST] = 1
    return Trajectory(np.array([0, seconds]), keyframes, np.ones(1))


def sample_sequence(
    names: Sequence[str | int], rng: Generator
) -> tuple[Trajectory, list[tuple[str, float, float]]]:
    """Concatenates gestures, with 0.8 to 2 s of rest between them.

    Returns:
        The trajectory, and `(label, start, end)` in seconds for each gesture but `BACKGROUND`.
    """
    parts, segments, start = [create_rest_trajectory(0.1)], [], 1.0
    for name in names:
        part = sample_trajectory(gestures.sample_gesture(name, rng), rng, from_rest=True)
        parts.append(part._replace(times=part.times + start))
        if name != gestures.BACKGROUND:
            segments.append((str(name), start, float(parts[-1].times[-1])))
        start += float(part.times[-1]) + rng.uniform(0.8, 2)
    fields = [(part.times, part.keyframes, np.append(part.easing, 1)) for part in parts]
    times, keyframes, easing = map(np.concatenate, zip(*fields, strict=True))
    return Trajectory(times, keyframes, easing), segments
