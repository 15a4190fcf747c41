import json
from functools import partialmethod

import keras
import numpy as np
import pytest

import keras_gesture as kg
from applications import publish
from applications.handnet import detector, footage, pretraining
from applications.handnet.__main__ import main
from applications.handnet.scores import evaluate_on_synthetic_clips
from keras_gesture.detector.network import get_detector
from keras_gesture.hand_files import HandFile
from keras_gesture.metadata import get_poses
from keras_gesture.weights.hub import HubFile
from tests.applications.test_handnet import draw_hand, move_hand
from tests.helpers import ROOT
from tests.weights.test_hub import hub as hub


def test_recipe_writes_a_model_like_the_bundled_one(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pretraining, "BATCH_SIZE", 8)
    for name, value in {
        "_CLIPS_PER_ROUND": 300,
        "_STREAMS_PER_ROUND": 2,
        "_STEPS_PER_ROUND": 2,
        "_CALIBRATION_STREAM_COUNT": 1,
    }.items():
        monkeypatch.setattr(detector, name, value)
    # Tracing Muon's iterations takes far longer than two eager steps.
    monkeypatch.setattr(
        keras.Model, "compile", partialmethod(keras.Model.compile, run_eagerly=True)
    )
    monkeypatch.setattr(HandFile, "read_local", lambda self: bytes(self.size))
    assert main(["--steps", "2", "--rounds", "1", "--clips", "20", "--run-dir", str(tmp_path)]) == 0
    assert "hands: accuracy" in capsys.readouterr().out
    assert json.loads((tmp_path / "gestures.json").read_text())["samples"] == 20
    assert (tmp_path / "hands.keras").stat().st_size < 1.5e6  # Without the hand networks.
    actual, expected = (
        ([(weight.path, weight.shape) for weight in model.weights], get_poses(model))
        for model in map(kg.applications.load, (tmp_path / "hands.keras", "gesturenet.hands"))
    )
    assert actual == expected
    assert get_detector(kg.applications.load(tmp_path / "hands.keras")).is_pose.sum() == 10


def test_targets_are_distributions_and_invented_gestures_have_no_label():
    clips, targets = pretraining.create_examples(200, [0, 0])
    for target in targets.values():
        assert set(target.sum(axis=1).round(4)) <= {0, 1}
    assert 0.3 < targets["label"].any(axis=1).mean() < 0.7
    np.testing.assert_array_equal(targets["pose"].any(axis=1), clips.any(axis=(1, 2, 3, 4)))


def test_accuracy_matches_the_model_card():
    card = ROOT / "applications/handnet/gestures.md"
    expected = json.loads(card.with_suffix(".json").read_text())["accuracy"]
    actual = evaluate_on_synthetic_clips(kg.applications.load("gesturenet.hands"), 500)["accuracy"]
    assert actual == pytest.approx(expected, abs=0.05)
    assert f"{expected:.1%}" in card.read_text()


def test_footage_counts_the_clips_that_get_the_expected_label(tmp_path, capsys):
    for name in ("Num1", "Num2", "Num3", "Num4"):
        (directory := tmp_path / "fingers/val" / name / "person").mkdir(parents=True)
        np.save(directory / "1.npy", move_hand(draw_hand("1100", "in")))
    assert footage.main([str(tmp_path), "val", "--datasets", "fingers"]) == 0
    assert capsys.readouterr().out.splitlines()[:2] == [
        "fingers/Num1 as one: 0 of 1",
        "fingers/Num2 as two: 1 of 1",
    ]


def test_publishing_uploads_the_card_without_the_hand_networks(hub, monkeypatch, capsys):
    monkeypatch.setattr(HandFile, "read_local", lambda self: bytes(self.size))
    assert publish.main(["ann", "handnet"]) == 0
    assert capsys.readouterr().out.startswith('"HandNet.gestures": "hf://ann/handnet-gestures@')
    assert len(kg.class_names_of(kg.applications.load("hf://ann/handnet-gestures"))) == 18
    card = HubFile("ann/handnet-gestures", "README.md", "main").fetch()
    assert "Not checked on real hands" in card.read_text()
    assert 1e6 < (card.parent / "model.weights.h5").stat().st_size < 1.5e6
