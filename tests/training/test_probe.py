import dataclasses
import json
import shutil
import tempfile

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.cli import main
from keras_gesture.data.splits import Groups, assign_folds
from keras_gesture.data.video import VideoFile
from keras_gesture.training import probe_training, view_sampler
from keras_gesture.training.linear_probe import FOLD_COUNT, LinearProbe, softmax
from keras_gesture.weights.hub import HubFile, UnavailableError
from tests.streaming.fake_models import render_square_video


def compute_folds(labels, people=None):
    people = people or [None] * len(labels)
    ids = np.array([-1 if name is None else sorted(set(people)).index(name) for name in people])
    groups = Groups(ids, np.arange(len(labels)), np.zeros((len(labels), 2)))
    return assign_folds(labels, groups, FOLD_COUNT)


def make_blobs(rng, centers, count, noise):
    labels = np.arange(len(centers)).repeat(count)
    return centers[labels] + rng.normal(0, noise, (len(labels), centers.shape[1])), labels


@pytest.mark.parametrize("width", [12, 400])  # The primal and the dual solver.
def test_probe_is_calibrated_and_cross_validation_is_unbiased(width):
    optimism = []  # Each estimate uses 200 samples, so has a standard error of about 0.03.
    for rng in map(np.random.default_rng, range(8)):
        centers, noise = rng.normal(0, 1, (5, width)), 0.9 * width**0.33
        (x, labels), (test_x, test_labels) = (
            make_blobs(rng, centers, count, noise) for count in (40, 400)
        )
        features = {"signal": x, "noise": rng.normal(0, 1, (len(x), 300))}
        probe = LinearProbe.fit(features, labels, compute_folds(labels), 1)
        test_features = {"signal": test_x, "noise": rng.normal(0, 1, (len(test_x), 300))}
        logits = sum(test_features[group] @ kernel for group, kernel in probe.kernels.items())
        scores = softmax(logits + probe.bias)
        accuracy = (scores.argmax(axis=1) == test_labels).mean()
        bayes_accuracy = (
            np.square(test_x[:, None] - centers).sum(-1).argmin(1) == test_labels
        ).mean()
        assert 0.45 < accuracy <= bayes_accuracy + 0.01
        assert abs(scores.max(axis=1).mean() - accuracy) < 0.1
        optimism.append((probe.out_of_fold_logits.argmax(axis=1) == labels).mean() - accuracy)
    assert -0.15 < optimism[0] < 0.06
    assert -0.1 < np.mean(optimism) < 0.04


@pytest.mark.parametrize("width", [40, 2000])
def test_out_of_fold_scores_are_unbiased_under_class_imbalance(width):
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [10, 10, 60])
    x = rng.normal(0, 1, (3, width))[labels] + rng.normal(0, width**0.2 / 2, (len(labels), width))
    probe = LinearProbe.fit({"signal": x}, labels, compute_folds(labels), 1)
    for label in range(3):
        assert softmax(probe.out_of_fold_logits)[labels == label, label].mean() > 0.8


def test_random_labels_score_at_chance():
    rng, labels = np.random.default_rng(1), np.arange(4).repeat(30)
    probe = LinearProbe.fit({"a": rng.normal(0, 1, (120, 500))}, labels, compute_folds(labels), 1)
    assert (probe.out_of_fold_logits.argmax(axis=1) == labels).mean() < 0.4
    assert softmax(probe.out_of_fold_logits).max(axis=1).mean() < 0.4


def test_uninformative_feature_group_is_dropped():
    rng = np.random.default_rng(0)
    x, labels = make_blobs(rng, rng.normal(0, 1, (4, 12)), 30, 0.5)
    features = {"noise": rng.normal(0, 1, (len(x), 300)), "signal": x}
    assert list(LinearProbe.fit(features, labels, compute_folds(labels), 1).kernels) == ["signal"]


def test_a_person_stays_in_one_fold():
    people = ["ann", "bob", "cy"] * 4
    folds = compute_folds(np.arange(2).repeat(6), people)
    assert len(set(zip(people, folds, strict=True))) == len(set(folds)) == 3


@pytest.fixture
def offline(monkeypatch):
    def raise_unavailable(*_):
        raise UnavailableError("No network.")

    monkeypatch.setattr(probe_training, "resolve_weights", raise_unavailable)
    monkeypatch.setattr(view_sampler, "_TARGET_TOTAL_VIEWS", 40)


def test_rgb_and_depth_train_offline_without_a_background_class(offline, tmp_path, capsys):
    options = {"modalities": ("rgb", "depth"), "view": "wearer", "size": 64}
    for split, seed in (("train", 0), ("val", 1)):
        kg.data.synthetic.write_set(tmp_path / split, [0, 1, "wave"], 5, seed=seed, **options)
    model = kg.finetune(tmp_path / "train")
    assert "motion features only" in (log := capsys.readouterr().err)
    assert "Record more of 0, 1, wave" in log
    assert (model.report.protocol, len(model.report.labels)) == ("cross-validation", 15)

    kg.weights.save_model(model, tmp_path / "m.keras")
    model = kg.applications.load(tmp_path / "m.keras")
    assert kg.class_names_of(model) == ["0", "1", "wave"]
    assert kg.evaluate(model, tmp_path / "val").accuracy > 0.85
    idle = kg.data.synthetic.Recording(seconds=20, busy=True, **options)
    assert not list(kg.streaming.Recognizer(model).run(idle))


def test_one_video_per_class_trains_without_a_report(offline, strokes, tmp_path):
    for name in ("left", "right"):
        (tmp_path / name).mkdir()
        shutil.copy(strokes / name / "01.mp4", tmp_path / name)
    model = kg.finetune(tmp_path)
    assert model.report is None
    assert kg.evaluate(model, tmp_path).accuracy == 1


def test_val_is_decoded_once(offline, strokes, tmp_path, monkeypatch, capsys):
    val, decoded, decode = tmp_path / "val", [], VideoFile.iterate_frames
    kg.data.draw_strokes(val, clips=1, seed=1)
    (val / "left/00.mp4").write_text("broken")

    def record_decode(video, indices):
        decoded.append(video.name)
        return decode(video, indices)

    monkeypatch.setattr(VideoFile, "iterate_frames", record_decode)
    command = ["train", strokes, "--val", val, "-o", tmp_path / "m.keras", "--skip-broken"]
    assert main([*map(str, command)]) == 0
    val_names = [name for name in decoded if name.startswith(str(val))]
    assert len(val_names) == len(set(val_names)) == 4
    expected = kg.evaluate(kg.applications.load(tmp_path / "m.keras"), val, skip_broken=True)
    assert capsys.readouterr().out.splitlines()[:5] == str(expected).splitlines()[:5]


def test_suggestions_name_the_most_confused_pair_first():
    scores = np.eye(3)[[0, 1, 1, 0, 2, 0]]
    suggestions = kg.training.Report("abc", scores, np.array([0, 0, 1, 1, 2, 2])).list_suggestions()
    assert [line.split(":")[0] for line in suggestions] == [
        "Record more of a and b",
        "Record more of a and c",
    ]
    assert suggestions[0].endswith("2 of their 4 videos were misclassified as the other class.")


def test_untrimmed_videos_train_motions_and_poses_for_streaming(offline, live_detector):
    """Each video lasts three seconds, with idle frames before and after the gesture."""

    def render_video(name, seed):
        rest, x = [(0.5, 1.2)], np.random.default_rng(seed).uniform(0.35, 0.65)
        positions = {"hold": [(x, 0.5)] * 2, "zigzag": [(0.2, 0.3), (0.8, 0.3)]}[name]
        times = [0, 0.4, 0.8, 2.2, 2.6, 3] if name == "hold" else [0, 1, 1.3, 1.7, 2, 3]
        keyframes = [
            (time, *position)
            for time, position in zip(times, rest * 2 + positions + rest * 2, strict=True)
        ]
        return np.stack([frame for _, frame in render_square_video(keyframes, 15, seed=seed)])

    names = ["hold", "zigzag"]
    samples = [
        kg.data.Sample({"rgb": render_video(n, s)}, n, fps=15) for n in names for s in range(5)
    ]
    model = kg.finetune(kg.data.Catalog(samples, names))
    assert model.layers[-1].poses == ("hold",)
    expected = ["zigzag", "hold", "hold", "zigzag"]
    frames = np.concatenate([render_video(name, 10 + n) for n, name in enumerate(expected)])
    events = kg.streaming.Recognizer(model).run((n / 15, frame) for n, frame in enumerate(frames))
    assert [event.label for event in events] == expected


def test_class_with_only_broken_videos_raises(strokes, tmp_path):
    shutil.copytree(strokes, tmp_path, dirs_exist_ok=True)
    for path in (tmp_path / "up").iterdir():
        path.write_text("no video")
    with pytest.raises(ValueError, match=r"no videos to train on: \['up'\]"):
        kg.finetune(tmp_path, skip_broken=True)


def test_a_wrong_checksum_stops_training(strokes, monkeypatch):
    monkeypatch.setattr(HubFile, "_verify_checksum", lambda *_: False)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: tempfile.mkstemp()[1])
    with pytest.raises(kg.weights.WeightsError, match="wrong checksum"):
        kg.finetune(strokes)


def test_report_states_what_was_held_out(strokes, offline, caplog):
    catalog = kg.data.read_catalog(strokes)
    report = kg.finetune(catalog, val=catalog).report  # No validation video is held out.
    warnings = [record.message for record in caplog.records if record.levelname == "WARNING"]
    assert any("also in the training set" in message for message in warnings)
    assert (report.protocol, report.held_out) == ("cross-validation", {"recording": 12})
    assert "new people can be far lower" in str(report)
    people = [dataclasses.replace(sample, person=sample.name[-6:]) for sample in catalog.samples]
    report = kg.finetune(catalog.with_samples(people)).report
    assert report.held_out == {"person": 12}
    assert report.to_dict()["scope"].startswith("Held out: whole people")


def test_an_abstention_is_not_printed_as_a_label(strokes, offline, tmp_path, capsys):
    kg.weights.save_model(kg.finetune(strokes), tmp_path / "m.keras")
    static = kg.data.read_video(strokes / "up/01.mp4")[:1].repeat(20, axis=0)
    kg.data.write_video(tmp_path / "static.mp4", static)
    videos = str(tmp_path / "static.mp4"), str(strokes / "up/01.mp4")
    assert main(["predict", str(tmp_path / "m.keras"), *videos, "--json"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [json.loads(line)["label"] for line in lines] == [None, "up"]


def test_the_method_is_selected_as_documented(strokes, offline, tiny):
    network = {"model": tiny, "size": 8, "epochs": 1}
    assert kg.finetune(strokes, method="probe", batch_size=2).method == "probe"
    assert kg.finetune(strokes, **network).method == "network"
    assert kg.finetune(strokes, method="network", **network).method == "network"
    with pytest.raises(ValueError, match="does not support the argument `epochs`"):
        kg.finetune(strokes, method="probe", epochs=3)
    with pytest.raises(ValueError, match=r"does not support the modalities \('flow',\)"):
        kg.finetune(strokes, method="probe", modalities="flow")


@pytest.mark.parametrize("method", ["auto", "probe", "network"])
def test_unknown_keyword_raises_before_reading_data(method):
    with pytest.raises(TypeError, match="unexpected keyword argument 'epoch'"):
        kg.finetune("missing", method=method, epoch=1)


def test_train_reports_a_mislabeled_training_video(strokes, offline, tmp_path, capsys):
    kg.data.draw_strokes(train := tmp_path / "train", clips=5, seed=1)
    moved = (train / "left/02.mp4").rename(train / "up/moved.mp4")
    command = ["train", train, "--val", strokes, "-o", tmp_path / "m.keras", "--json"]
    command += ["--csv", tmp_path / "rows.csv", "--sheet", tmp_path / "errors.png"]
    assert main([*map(str, command)]) == 0
    result = json.loads(capsys.readouterr().out)
    suspect = result["suspects"][0]
    assert (suspect["path"], suspect["label"], suspect["predicted"]) == (str(moved), "up", "left")
    assert [row["path"] for row in result["rows"]] == sorted(map(str, strokes.glob("*/*.mp4")))
    assert len((tmp_path / "rows.csv").read_bytes().splitlines()) == 13
    assert (tmp_path / "errors.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("stage", ["Extracting features", "Training"])
def test_progress_callback_cancels_by_raising(stage, strokes, offline, tiny):
    calls, error = [], ValueError("Canceled.")

    def cancel_at_second_step(*arguments):
        calls.append(arguments)
        if arguments[:2] == (stage, 2):
            raise error

    options = {"model": tiny, "size": 8, "epochs": 2} if stage == "Training" else {}
    with pytest.raises(ValueError, match="Canceled") as raised:
        kg.finetune(strokes, progress=cancel_at_second_step, **options)
    assert raised.value is error
    assert calls[0] == ("Reading", 0, 12)
    assert [call[:2] for call in calls[-2:]] == [(stage, 1), (stage, 2)]
