"""The probe with hand landmarks, on synthetic landmark files and on real hands."""

import dataclasses

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture import hand_files
from keras_gesture.cli import main
from keras_gesture.data import landmarks
from keras_gesture.data.synthetic.landmarks import VOCABULARY, generate_batch
from keras_gesture.training import probe_training, view_sampler
from keras_gesture.training.hand_examples import find_lateral_classes, find_lateral_pose_names
from keras_gesture.training.kernel_probe import KernelProbe
from keras_gesture.training.linear_probe import fit_stacking


@pytest.fixture
def few_pixel_features(monkeypatch):
    monkeypatch.setattr(probe_training, "_load_imagenet_weights", lambda: None)
    monkeypatch.setattr(view_sampler, "_TARGET_TOTAL_VIEWS", 40)
    monkeypatch.setattr(view_sampler, "_IDLE_SCENE_COUNT", 10)


def test_kernel_probe_matches_exact_kernel_ridge_in_each_fold():
    rng, labels, folds = np.random.default_rng(0), np.arange(60) % 3, np.arange(60) // 15
    x, targets = rng.normal(labels[:, None], 1, (60, 12)), np.eye(3)[labels]
    probe = KernelProbe.fit(x, targets, folds)
    gram = np.exp(-np.square(x[:, None] - x).sum(axis=2) / probe.bandwidth)
    for kept in (folds != fold for fold in range(4)):
        solution = np.linalg.solve(gram[kept][:, kept] + 0.15 * np.eye(45), targets[kept])
        expected = gram[~kept][:, kept] @ solution
        np.testing.assert_allclose(probe.out_of_fold_logits[~kept], expected, atol=0.01)


def test_stacking_keeps_the_prior_without_evidence_and_leaves_it_with_enough():
    rng, targets = np.random.default_rng(0), np.eye(4)[np.arange(400) % 4]
    logits = np.stack([rng.normal(size=(400, 4)), targets + rng.normal(0, 0.5, (400, 4))], axis=2)
    prior = np.array([3.0, 0.0])
    assert fit_stacking(logits[:0], targets[:0], np.ones(0), prior, 1).tolist() == [3, 0]
    # For Gaussian logits, the optimal coefficient is the mean difference over the variance.
    actual = fit_stacking(logits, targets, np.ones(400), prior, 1)
    np.testing.assert_allclose(actual, [0, 4], atol=0.6)


def test_only_classes_that_mirror_into_each_other_are_lateral():
    rng, labels = np.random.default_rng(0), np.arange(4).repeat(3)
    descriptors = np.array([[3, 0], [-3, 0], [3, 9], [0, -9]])[labels] + rng.normal(0, 0.2, (12, 2))
    assert find_lateral_classes(descriptors, descriptors * (-1, 1), labels) == {0, 1}
    assert find_lateral_pose_names(["Point_Left", "swipe_left", "fist"], pose_labels={0, 2}) == {0}


def test_training_without_the_networks_says_how_to_get_them(few_pixel_features, strokes, caplog):
    model = kg.finetune(strokes)
    command = hand_files.format_install_command()
    assert (kg.clip_of(model).modalities, kg.clip_of(model).crop) == (("rgb",), "whole")
    assert command in str(model.report)
    assert command in model.report.to_dict()["note"]
    assert command in caplog.text


def test_flip_pairs_are_checked_before_training(strokes, tmp_path, capsys):
    assert (
        main(["train", str(strokes), "-o", str(tmp_path / "m.keras"), "--flip", "left", "x"]) == 1
    )
    assert "Swapped labels must be pairs" in capsys.readouterr().err


def create_catalog(names, count, seed):
    """Returns samples of synthetic landmarks, whose pixels are blank."""
    batch, samples = generate_batch(60 * count, seed), []
    for name in names:
        clips = batch.clips[batch.attributes.label == VOCABULARY.index(name)][:count]
        assert len(clips) == count
        pixels = np.zeros((32, 16, 16, 3), "uint8")
        samples += [kg.data.Sample({"hands": clip, "rgb": pixels}, name) for clip in clips]
    return kg.data.Catalog(samples, names)


def test_landmark_files_train_a_model_that_saves_exports_and_explains(few_pixel_features, tmp_path):
    names = ["fist", "swipe_left", "swipe_right", "two"]
    train, val = create_catalog(names, 4, seed=0), create_catalog(names, 8, seed=1)
    train = train.with_samples(
        [s for s in train.samples if s.label != "swipe_right"] + [train.samples[8]]
    )
    model = kg.finetune(train, val, flip=[("swipe_left", "swipe_right")])
    validation_scores = model.report.scores
    assert (model.method, kg.clip_of(model).modalities) == ("probe", ("rgb", "hands"))
    kg.weights.save_model(model, tmp_path / "m.keras")
    model = kg.applications.load(tmp_path / "m.keras")
    report = kg.evaluate(model, val)
    assert report.accuracy > 0.8
    np.testing.assert_allclose(validation_scores, report.scores, atol=1e-4)

    best = report.scores[report.labels == 3, 3].argmax()
    explanation = kg.explain.gradcam(model, val.samples[24 + best])
    assert explanation.label == "two"
    assert (explanation.heat["hands"].shape, explanation.heat["rgb"].shape) == (
        (32, 2, 21),
        (16, 128, 128),
    )
    explanation.save(tmp_path / "why.mp4")
    assert kg.data.read_video(tmp_path / "why.mp4").shape == (16, 224, 448, 3)
    for name in ("m.onnx", "m.tflite"):
        assert kg.export(model, tmp_path / name).difference < 1e-3


def test_depth_is_scaled_per_clip_as_in_training(few_pixel_features):
    catalog = create_catalog(["fist", "two"], 1, seed=0)
    depth = np.random.default_rng(0).integers(500, 900, (32, 16, 16, 1), "uint16")
    samples = [dataclasses.replace(x, files={**x.files, "depth": depth}) for x in catalog.samples]
    spec = kg.clip_of(kg.finetune(catalog.with_samples(samples)))
    assert (spec.modalities, spec.ranges, spec.crop) == (("rgb", "depth", "hands"), {}, "whole")


def select_samples(directory, count):
    catalog = kg.data.read_catalog(directory)
    groups = ([s for s in catalog.samples if s.label == name] for name in catalog.class_names)
    return catalog.with_samples(
        [x for group in groups for x in group[:: len(group) // count][:count]]
    )


def test_two_clips_per_class_recognize_other_people_in_any_framing(
    few_pixel_features, live_detector, hand_networks, footage, tmp_path, monkeypatch
):
    monkeypatch.setattr(landmarks, "get_video_cache_directory", lambda: tmp_path)
    train, val = (
        select_samples(footage / "webcam/train", 2),
        select_samples(footage / "webcam/val", 2),
    )
    kg.weights.save_model(kg.finetune(train), tmp_path / "m.keras")

    # From here on, the saved model is the only source of the hand networks.
    monkeypatch.setenv("KERAS_GESTURE_MODELS", str(tmp_path))
    monkeypatch.setattr(hand_files, "_contents", {})
    assert not hand_files.PALM_FILE.read_local()
    model = kg.applications.load(tmp_path / "m.keras")
    assert hand_files.PALM_FILE.read_local()
    videos = [kg.data.read_video(sample.name) for sample in val.samples]
    padded = [np.pad(video, [(0, 0), (40, 184), (184, 40), (0, 0)]) for video in videos]
    samples = [
        dataclasses.replace(sample, files={"rgb": video}, fps=15)
        for sample, video in zip(val.samples, padded, strict=True)
    ]
    assert kg.evaluate(model, val.with_samples(samples)).accuracy >= 0.9

    recognizer, events = kg.streaming.Recognizer(model), []
    for video in videos[::2]:
        frames = np.pad(video, [(4, 8), *[(0, 0)] * 3], "edge")
        events.append([x.label for x in recognizer.run((n / 15, x) for n, x in enumerate(frames))])
    expected = [[name] for name in val.class_names]
    assert sum(a == b for a, b in zip(events, expected, strict=True)) >= 4


def test_two_photos_per_class_recognize_other_people(few_pixel_features, hand_networks, footage):
    model = kg.finetune(select_samples(footage / "photos/train", 2))
    assert kg.metadata.get_poses(model) == kg.class_names_of(model)
    assert kg.evaluate(model, select_samples(footage / "photos/val", 4)).accuracy >= 0.8


def test_mislabeled_videos_are_among_the_first_suspects(few_pixel_features, hand_networks, footage):
    catalog = kg.data.read_catalog(footage / "webcam/val")
    names = catalog.class_names
    for rng in map(np.random.default_rng, range(2)):
        samples, indices = list(catalog.samples), rng.choice(len(catalog.samples), 3, replace=False)
        for index in indices:
            label = str(rng.choice([name for name in names if name != samples[index].label]))
            samples[index] = dataclasses.replace(samples[index], label=label)
        suspects = kg.finetune(catalog.with_samples(samples)).report.suspects
        assert {samples[index].name for index in indices} <= {row["path"] for row in suspects[:5]}
