"""Videos of a moving square, and a rule-based classifier whose events are predictable."""

import keras
import numpy as np
from keras import ops

import keras_gesture as kg

FRAME_SIZE = 64
BACKGROUND = np.kron(np.random.default_rng(0).integers(20, 70, (8, 8, 1)), np.ones((8, 8, 3)))
# Keyframes of (time, x, y): a move to the left from 1 to 2 s, and back from 3 to 4 s.
LEFT_RIGHT_KEYFRAMES = [(time, x, 0.5) for time, x in enumerate([0.8, 0.8, 0.2, 0.2, 0.8, 0.8])]


class RuleBasedLogits(keras.layers.Layer):
    """Logits of left and right from a white square's displacement, and of a pose from a red one.

    Without motion and without a background class, the top class is left.
    """

    def __init__(self, has_background):
        super().__init__()
        self.has_background = has_background

    def call(self, x):
        white, red = (ops.cast(x[..., channel] > 1, "float32") for channel in (2, 0))
        columns = np.linspace(0, 1, 32, dtype="float32")
        centroid = ops.sum(white * columns, (2, 3)) / (ops.sum(white, (2, 3)) + 1)
        displacement = centroid[:, -1] - centroid[:, 0]
        pose = ops.cast(ops.mean(red - white, (1, 2, 3)) > 0.005, "float32")
        logits = [-30 * displacement + 3, 30 * displacement, 30 * pose, 0 * displacement + 6]
        return ops.stack(logits[: 3 + self.has_background], axis=1)


def build_rule_based_model(has_background=True, poses=None, modalities=("rgb",), optional=False):
    spec = kg.ClipSpec(frames=8, size=32, modalities=modalities, optional=optional)
    inputs = {name: keras.Input(spec.shape(name), name=name) for name in modalities}
    streams = [kg.layers.Preprocessing(spec, name)(x) for name, x in inputs.items()]
    x = streams[0] if len(streams) == 1 else streams[0] + 0 * streams[1]
    names = ["left", "right", "stop", "background"][: 3 + has_background]
    scores = kg.layers.Labels(names, poses=poses)(RuleBasedLogits(has_background)(x))
    return keras.Model(inputs if len(inputs) > 1 else inputs["rgb"], scores)


def render_square_video(keyframes, fps=30, color=(255, 255, 255), seed=0):
    """Yields `(time, frame)` of a square that follows `(time, x, y)`, with noise and flicker."""
    rng, (times, *coordinates) = np.random.default_rng(seed), np.array(keyframes, float).T
    for time in np.arange(0, times[-1], 1 / fps):
        x, y = (round(FRAME_SIZE * np.interp(time, times, values)) for values in coordinates)
        frame = BACKGROUND.copy()
        frame[max(y - 6, 0) : y + 6, max(x - 6, 0) : x + 6] = color
        frame = frame * (0.95 + 0.05 * np.sin(7 * time)) + rng.normal(0, 2, frame.shape)
        yield time, frame.clip(0, 255).astype("uint8")
