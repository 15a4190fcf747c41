"""The Keras networks against LiteRT, which runs the publisher's files."""

import importlib.util

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.hand_files import LANDMARK_FILE, PALM_FILE
from keras_gesture.weights.converters.tflite import load_tflite_weights
from tests.helpers import run_python

# Each network's file, and its output names in LiteRT's order.
NETWORKS = {
    "PalmDetector": (PALM_FILE, ["boxes", "logits"]),
    "HandLandmarker": (LANDMARK_FILE, ["landmarks", "presence", "handedness", "world_landmarks"]),
}
PREDICT = """
    import sys
    if sys.argv[2] != "tensorflow":
        sys.modules["tensorflow"] = None
    import numpy as np
    import keras_gesture as kg

    for name in ("PalmDetector", "HandLandmarker"):
        outputs = getattr(kg.hands, name)().predict_on_batch(np.load(f"{sys.argv[1]}/{name}.npy"))
        np.savez(f"{sys.argv[1]}/{name}.npz", **outputs)
"""


def run_litert(content, images):
    from ai_edge_litert.interpreter import Interpreter

    interpreter, rows = Interpreter(model_content=content), []
    interpreter.allocate_tensors()
    for image in images:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], image[None])
        interpreter.invoke()
        rows.append([interpreter.get_tensor(x["index"]) for x in interpreter.get_output_details()])
    return [np.concatenate(arrays) for arrays in zip(*rows, strict=True)]


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_outputs_match_litert(backend, hand_networks, require_dependency, tmp_path):
    require_dependency(importlib.util.find_spec(backend), f"needs {backend}")
    expected = {}
    for (name, (file, keys)), side in zip(NETWORKS.items(), (192, 224), strict=True):
        drawn = kg.data.synthetic.clip("wave", seed=1, frames=2, size=side).streams["rgb"][1] / 255
        images = np.float32([drawn, np.random.default_rng(0).random(drawn.shape)])
        np.save(tmp_path / f"{name}.npy", images)
        expected[name] = dict(zip(keys, run_litert(file.read(), images), strict=True))
    run_python(PREDICT, tmp_path, backend, KERAS_BACKEND=backend)
    for name, outputs in expected.items():
        with np.load(tmp_path / f"{name}.npz") as actual:
            for key, values in outputs.items():
                np.testing.assert_allclose(actual[key], values, rtol=0, atol=1e-3, err_msg=key)


def test_weights_are_loaded_strictly(hand_networks):
    layers = kg.hands.HandLandmarker(weights=None).layers
    with pytest.raises(kg.weights.WeightsError, match=r"expected 51 layers\. Received: 94"):
        load_tflite_weights(layers, PALM_FILE.read(), "palm")
    with pytest.raises(kg.weights.WeightsError, match="has shapes"):
        load_tflite_weights(layers[::-1], LANDMARK_FILE.read(), "landmarks")
