"""A saved model of each format version, with every layer type, loads and reproduces its scores."""

import importlib.util
import json
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.metadata import FORMAT_VERSION
from tests.helpers import assert_close, run_python

DIRECTORY = Path(__file__).with_name("formats")
EXPECTED_SCORES = {
    1: [[0.3757460415363312, 0.505881130695343, 0.11837287992238998]],
    2: [[0.6094236373901367, 0.18960212171077728, 0.200974240899086]],
    3: [[0.38650277256965637, 0.4498133063316345, 0.16368387639522552]],
    4: [[0.38809531927108765, 0.4315555691719055, 0.18034914135932922]],
}
EXPECTED_HAND_SCORES = [[0.40623995661735535, 0.29188987612724304, 0.3018702566623688]]
PREDICT_HANDS = """
    import sys
    import numpy as np
    import keras_gesture as kg

    model = kg.applications.load(sys.argv[1])
    assert kg.clip_of(model) == kg.ClipSpec(1, 4, ("rgb", "hands"), crop="hand", hand_frames=8)
    rgb = np.arange(48).reshape(1, 1, 4, 4, 3) ** 2 % 251
    hands = np.arange(1344).reshape(1, 8, 2, 21, 4) ** 2 % 251 / 251
    hands[..., 3] = 1
    print(model.predict_on_batch({"rgb": rgb.astype("uint8"), "hands": np.float32(hands)}).tolist())
"""


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_saved_model_restores_metadata_and_scores(version):
    model = kg.applications.load(DIRECTORY / f"{version}.keras")
    clip = kg.clip_of(model)
    assert clip == kg.ClipSpec(
        frames=4,
        size=(8, 10),
        modalities=("rgb", "depth"),
        sampling="consecutive",
        runs=2,
        fps=15,
        crop="center",
        zoom=0.9,
        ranges={"depth": (20, 240)},
        optional=True,
    )
    assert kg.class_names_of(model) == ["wave", "push", "été"]
    shapes = {name: clip.shape(name) for name in clip.modalities}
    inputs = {name: (np.arange(np.prod(s)) % 251).reshape(1, *s) for name, s in shapes.items()}
    assert_close(model(inputs), np.array(EXPECTED_SCORES[version]))
    assert model.layers[-1].poses == (None if version == 1 else ("push",))


def test_latest_format_has_a_fixture_for_every_layer():
    paths = DIRECTORY.glob(f"{FORMAT_VERSION}*.keras")
    actual = {type(layer) for path in paths for layer in kg.applications.load(path).layers}
    registered = keras.saving.get_custom_objects().values()
    assert {x for x in registered if x.__module__.startswith("keras_gesture.layers")} <= actual


@pytest.mark.parametrize("backend", ["tensorflow", "jax", "torch"])
def test_saved_hand_layers_restore_their_scores(backend, require_dependency):
    require_dependency(importlib.util.find_spec(backend), f"needs {backend}")
    output, _ = run_python(PREDICT_HANDS, DIRECTORY / "4-hands.keras", KERAS_BACKEND=backend)
    assert_close(np.array(json.loads(output)), np.array(EXPECTED_HAND_SCORES))
