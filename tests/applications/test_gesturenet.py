"""The bundled GestureNet weights."""

import importlib.util
import json

import keras
import numpy as np
import pytest

import keras_gesture as kg
from applications.gesturenet.scores import evaluate_on_synthetic_clips
from keras_gesture.applications import feature_extractor
from keras_gesture.weights.pretrained import BUNDLED_DIRECTORY, list_tags, resolve_weights
from tests.helpers import ROOT, assert_close, run_python


def test_bundled_weights_are_under_12_mb():
    assert sum(path.stat().st_size for path in BUNDLED_DIRECTORY.iterdir()) < 12e6


@pytest.mark.parametrize("name", list_tags("GestureNet"))
def test_accuracy_matches_the_model_card(name):
    model = kg.applications.load(f"GestureNet.{name}")
    card = ROOT / "applications/gesturenet" / name
    assert kg.class_names_of(model) == list(kg.data.synthetic.VOCABULARY)
    assert kg.applications.GestureNet.network.hand_labels == kg.data.synthetic.VOCABULARY
    expected, actual = (
        json.loads(card.with_suffix(".json").read_text()),
        evaluate_on_synthetic_clips(model, 10),
    )
    assert actual["accuracy"] == pytest.approx(expected["accuracy"], abs=0.08)
    assert f"{expected['accuracy']:.1%}" in card.with_suffix(".md").read_text()


def test_predicts_on_jax_without_tensorflow_or_the_hub(require_dependency):
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["tensorflow", "huggingface_hub"]))
        import keras_gesture as kg
        clip = kg.data.synthetic.clip("circle_cw", view="wearer").streams["rgb"]
        print(kg.predict(kg.applications.load("gesturenet"), clip)[0][0])
    """
    require_dependency(importlib.util.find_spec("jax"), "needs jax")
    assert run_python(code, KERAS_BACKEND="jax")[0].strip() == "circle_cw"


def test_fit_updates_every_weight_with_another_clip_size(strokes):
    train = kg.data.from_directory(strokes, frames=12, size=80, batch_size=12)
    model = kg.applications.GestureNet(weights="rgb", clip=train.clip, classes=train.class_names)
    initial = model.get_weights()
    model.compile("adam", "sparse_categorical_crossentropy")
    losses = model.fit(train, epochs=8, verbose=0).history["loss"]
    assert losses[-1] < losses[0] / 2
    assert all((old != new).any() for old, new in zip(initial, model.get_weights(), strict=True))


def test_appearance_features_match_imagenet_mobilenet(timm_file):
    timm_file("MobileNet3DV2")
    inputs, features = feature_extractor.build_features(
        ["rgb"], resolve_weights("imagenet", "MobileNet3DV2")
    )
    output = keras.Model(inputs, features).get_layer("rgb_looks_unit14_depthwise_relu").output
    mobilenet = kg.applications.MobileNet3DV2(False, "imagenet", (1, 128, 128, 3))
    reference = keras.Model(mobilenet.input, mobilenet.get_layer("unit14_depthwise_relu").output)
    clip = kg.data.synthetic.clip("wave", frames=16, size=128).streams["rgb"]
    assert_close(
        keras.Model(inputs, output)(clip[None])[0], np.array(reference(clip[1::2, None]))[:, 0]
    )


def test_empty_batch_returns_empty_scores():
    model = kg.applications.load("gesturenet")
    empty = np.zeros((0, *model.input_shape[1:]), "uint8")
    assert model.predict_on_batch(empty).shape == (0, model.output_shape[1])
