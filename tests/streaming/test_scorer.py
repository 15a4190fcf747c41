import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.streaming.scorer import ClipScorer

SYNTHETIC_CLIP = kg.data.synthetic.clip("wave", frames=16, size=64, view="wearer", seed=2)
WAVE = {"rgb": SYNTHETIC_CLIP.streams["rgb"]}
BLANK = {"rgb": np.full_like(WAVE["rgb"], 120)}


@pytest.fixture(scope="module")
def gesturenet():
    return kg.applications.load("gesturenet")


def replace_labels(model, names, activation="softmax"):
    return keras.Model(model.input, kg.layers.Labels(names, activation)(model.layers[-1].input))


@pytest.mark.parametrize("activation", ["softmax", None])
def test_one_forward_pass_returns_scores_and_hand_visibility(activation, gesturenet, monkeypatch):
    scorer = ClipScorer(replace_labels(gesturenet, kg.class_names_of(gesturenet), activation))
    expected = gesturenet.predict_on_batch(np.stack([WAVE["rgb"], BLANK["rgb"]]))
    calls, predict = [], keras.Model.predict_on_batch

    def record_call(model, x):
        calls.append(model)
        return predict(model, x)

    monkeypatch.setattr(keras.Model, "predict_on_batch", record_call)
    scores, hand_missing = zip(*map(scorer.score_clip, (WAVE, BLANK)), strict=True)
    np.testing.assert_allclose(scores, expected, atol=1e-5)
    assert hand_missing == (False, True)
    assert len(calls) == 2


def test_custom_labels_do_not_require_a_hand(gesturenet):
    scorer = ClipScorer(
        replace_labels(gesturenet, [f"custom {name}" for name in kg.class_names_of(gesturenet)])
    )
    assert scorer.tracks_hand
    assert not scorer.score_clip(BLANK)[1]
