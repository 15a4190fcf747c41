"""A recognizer step that classifies a frame by its dominant color channel."""

import json
from importlib.util import find_spec

import numpy as np

from tests.browser import require_browser_dependency

LABELS = ["background", '<img src="x" onerror="alert(1)">', "__proto__ 手"]  # Red, green, blue.
THRESHOLDS = [0.0, 0.5, 0.75]
HAND_ID = 7
LANDMARKS = np.random.default_rng(0).uniform(0.3, 0.7, (21, 3)).astype("float32")

# The state is the previous label index and the sum of `step`. An event is a change of label.
# The hand's pointer is the frame's size / 1000, and its pinch distance is the sum of `step`.
_GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
fake_step (uint8[H, W, 3] rgb, float[1] step, float[2] state) => (
    float[2] next_state, float[4] event, float[1] event_hand, float[2] held, float[3] scores,
    float[2, 69] hands
) <
    int64[2] axes = {0, 1}, int64[2] xy_axes = {1, 0}, int64[2] hands_shape = {2, 69},
    float[1] zero = {0}, float[1] none = {-1}, float max_pixel = {255}, float thousand = {1000},
    float[2] event_ages = {0.75, 0.25}, float[1] held_seconds = {1.5}
> {
    pixels = Cast<to = 1>(rgb)
    means = ReduceMean<keepdims = 0>(pixels, axes)
    scores = Div(means, max_pixel)
    top_score = ReduceMax(scores)
    top_index = ArgMax(scores)
    label = Cast<to = 1>(top_index)
    previous_label, previous_time = Split<num_outputs = 2>(state)
    time = Add(previous_time, step)
    next_state = Concat<axis = 0>(label, time)
    is_background = Equal(label, zero)
    is_unchanged = Equal(label, previous_label)
    held_label = Where(is_background, none, label)
    event_label = Where(is_unchanged, none, held_label)
    event = Concat<axis = 0>(event_label, top_score, event_ages)
    event_hand = Identity(hand_id)
    held = Concat<axis = 0>(held_label, held_seconds)
    shape = Shape(pixels)
    integer_size = Gather(shape, xy_axes)
    size = Cast<to = 1>(integer_size)
    pointer = Div(size, thousand)
    values = Concat<axis = 0>(absent_hand, hand_id, hand_scores, pointer, time, landmarks)
    hands = Reshape(values, hands_shape)
}
"""


def write_fake_step(path, labels=LABELS, is_step=True):
    require_browser_dependency(find_spec("onnx"), "needs onnx")
    import onnx

    model = onnx.parser.parse_model(_GRAPH)
    constants = {"absent_hand": [-1] + [0] * 68, "hand_id": [HAND_ID], "hand_scores": [0.875, 0.25]}
    for name, values in (constants | {"landmarks": LANDMARKS.ravel()}).items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(values), name))
    metadata = {"labels": labels, "thresholds": THRESHOLDS, "background": labels[0]}
    metadata |= {"state_size": 2} if is_step else {}
    entries = {"author": "someone", "keras_gesture": json.dumps(metadata, ensure_ascii=False)}
    onnx.helper.set_model_props(model, entries)
    onnx.save(model, path)
    return path


def generate_color_frames(size=(48, 64), frames_per_color=10):
    """Returns red, then green, then blue frames. The dominant channel is 204, the others 51."""
    colors = np.repeat(51 + 153 * np.eye(3, dtype="uint8"), frames_per_color, axis=0)
    return np.broadcast_to(colors[:, None, None], (len(colors), *size, 3))
