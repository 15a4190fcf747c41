"""Hands that follow keyframes, and a tracker that reads them from the first pixels of a frame."""

import numpy as np
from keras import ops

from keras_gesture.streaming import step

WIDTH, HEIGHT = 400, 300
# An upright hand in palm lengths, with the wrist at the origin and y pointing down.
OPEN = [
    (0, 0, 0),
    *[(0.3, -0.2, -0.05), (0.55, -0.45, -0.1), (0.75, -0.68, -0.12), (0.93, -0.85, -0.15)],
    *[(0.3, -0.97, 0), (0.39, -1.37, -0.03), (0.44, -1.62, -0.06), (0.48, -1.85, -0.08)],
    *[(0.05, -1.02, 0), (0.06, -1.48, -0.03), (0.06, -1.77, -0.06), (0.06, -2.02, -0.08)],
    *[(-0.17, -0.96, 0), (-0.23, -1.38, -0.04), (-0.27, -1.65, -0.08), (-0.3, -1.89, -0.1)],
    *[(-0.37, -0.83, -0.02), (-0.51, -1.13, -0.05), (-0.6, -1.33, -0.08), (-0.67, -1.53, -0.1)],
]
PALM = np.array(OPEN)
BLADE = PALM[:, [2, 1, 0]] * (1, 1, 0.7)  # Seen from its edge, as in a swipe.
PINCH = PALM.copy()
PINCH[4] = PINCH[8] = 0.6, -1.1, -0.4


class ScriptedTracker:
    state_size = 1

    def __call__(self, rgb, seconds, state):
        digits = ops.cast(ops.pad(rgb[:2], [(0, 0), (0, 129), (0, 0)])[:, :129], "float32")
        return ops.matmul(digits, ops.array([[65536.0], [256.0], [1.0]]))[
            ..., 0
        ] / 1024 - 2048, state


def install(monkeypatch):
    monkeypatch.setattr(step, "TrackerStep", ScriptedTracker)


def encode_frame(hands):
    """Returns a frame for up to two `(id, landmarks in pixels)` pairs, or None if absent."""
    rows = np.zeros((2, 129))
    rows[:, 0] = -1
    for row, hand in zip(rows, hands, strict=False):
        if hand is not None:
            row[:66] = hand[0], 1, 0.9, *hand[1].ravel()
    codes = np.rint((rows + 2048) * 1024).astype(int)
    frame = np.zeros((HEIGHT, WIDTH, 3), "uint8")
    frame[:2, :129] = np.stack([codes >> 16, codes >> 8 & 255, codes & 255], axis=-1)
    return frame


def locate_hand(keyframes, time, pose=BLADE, size=40):
    """Returns landmarks between `(time, x, y)` keyframes in pixels, or None outside their times."""
    times, xs, ys = np.transpose(keyframes)
    if not times[0] <= time <= times[-1]:
        return None
    index = np.interp(time, times, np.arange(len(times)))
    eased = index // 1 + (1 - np.cos(np.pi * (index % 1))) / 2
    position = [np.interp(eased, np.arange(len(times)), x) for x in (xs, ys)]
    return pose * size + (*position, 0)


def play(*scripts, seconds, fps=15, noise=0.3):
    """Yields timed frames. A script is None, or the arguments of `locate_hand` for one slot."""
    rng = np.random.default_rng(0)
    for time in np.arange(0, seconds, 1 / fps).tolist():
        hands = [script and locate_hand(script[0], time, *script[1:]) for script in scripts]
        yield (
            time,
            encode_frame(
                [
                    None if x is None else (7 + n, x + rng.normal(0, noise, x.shape))
                    for n, x in enumerate(hands)
                ]
            ),
        )
