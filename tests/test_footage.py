"""End-to-end tests on real video. Thresholds are just below the scores in docs/measurements.md."""

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import landmarks


@pytest.fixture(autouse=True)
def _hide_cached_landmarks(tmp_path, monkeypatch):
    """These models use pixels only. The user's cached landmarks would add the hands modality."""
    monkeypatch.setattr(landmarks, "get_video_cache_directory", lambda: tmp_path)


@pytest.mark.parametrize(("name", "min_accuracy"), [("isl-emergency", 0.93), ("utd-depth", 0.88)])
def test_finetuning_generalizes_to_unseen_subjects(name, min_accuracy, footage, timm_file, native):
    timm_file("MobileNet3DV2")
    report = kg.finetune(footage / name / "train", footage / name / "val").report
    assert report.accuracy >= min_accuracy
    assert report.scores.max(axis=1).mean() == pytest.approx(report.accuracy, abs=0.1)


def test_finetuned_model_recognizes_strokes_in_stream(
    footage, live_detector, timm_file, native, tmp_path
):
    timm_file("MobileNet3DV2")
    kg.weights.save_model(kg.finetune(footage / "air-strokes/train"), tmp_path / "m.keras")
    model, val = kg.applications.load(tmp_path / "m.keras"), footage / "air-strokes/val"
    assert kg.evaluate(model, val).accuracy >= 0.94

    samples, report = kg.data.read_catalog(val).samples[::2], kg.streaming.StreamReport()
    padded_clips = (
        np.pad(kg.data.read_video(s.name)[::2], [(10, 10), *[(0, 0)] * 3], "edge") for s in samples
    )
    frames = ((n / 15, frame) for n, frame in enumerate(x for clip in padded_clips for x in clip))
    report.add(kg.streaming.Recognizer(model), frames, [(s.label, 0, 0) for s in samples])
    assert report.levenshtein_accuracy >= 0.88


def test_pretrained_model_classifies_real_swipes(footage):
    model, is_correct = kg.applications.load("gesturenet"), []
    flipped_directions = {"left": "right", "right": "left", "up": "up", "down": "down"}
    for direction, flipped in flipped_directions.items():
        for video in map(kg.data.read_video, (footage / "air-strokes/val" / direction).iterdir()):
            is_correct.append(kg.predict(model, video)[0][0] == f"swipe_{direction}")
            is_correct.append(kg.predict(model, video[:, :, ::-1])[0][0] == f"swipe_{flipped}")
    assert np.mean(is_correct) >= 0.9


def test_full_network_finetuning_learns_real_signs(footage, timm_file, native):
    timm_file("ResNet3D18")
    model = kg.finetune(footage / "isl-emergency/train", frames=2, size=96, epochs=6)
    assert kg.evaluate(model, footage / "isl-emergency/val").accuracy > 0.6
