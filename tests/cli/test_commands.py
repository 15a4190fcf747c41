import json
import shutil

import cv2
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import build_tiny_model, run_python

TINY_MODEL_ARGUMENTS = ["--model", "Tiny", "--frames", 4, "--size", 32, "--epochs", 1]


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "tiny.keras"
    build_tiny_model().save(path)
    return path


def assert_same_image(actual_path, expected_path):
    actual, expected = (cv2.imread(str(path)) for path in (actual_path, expected_path))
    assert actual.std() > 0
    np.testing.assert_array_equal(actual, expected)


def test_train_then_evaluate_a_fusion_and_resume(run_cli, strokes, tiny, tmp_path):
    command = [
        "train",
        strokes,
        "-o",
        tmp_path / "m.keras",
        "--hold-out",
        0.3,
        *TINY_MODEL_ARGUMENTS,
    ]
    command += ["--modalities", "rgb,flow", "--run-dir", tmp_path / "run"]
    first = run_cli(*command)
    assert "on 4 videos" in first.out
    assert "Epoch 1/1" in first.err
    assert kg.clip_of(kg.applications.load(tmp_path / "m.keras")).modalities == ("rgb", "flow")
    resumed = run_cli(*command)
    assert resumed.out == first.out
    assert "Epoch" not in resumed.err


def test_json_mode_prints_only_json(model_path, strokes):
    videos = [strokes / "up/01.mp4", strokes / "left/02.mp4"]
    code = "import sys; from keras_gesture.cli import main; sys.exit(main(sys.argv[1:]))"
    out, err = run_python(code, "predict", model_path, *videos, "--json")
    assert err == ""
    for line, video in zip(out.splitlines(), videos, strict=True):
        label, score = kg.predict(kg.applications.load(model_path), video)[0]
        assert json.loads(line) == {
            "path": str(video),
            "label": label,
            "score": pytest.approx(score),
        }


def test_predict_continues_after_an_unreadable_video(run_cli, model_path, strokes):
    out, err = run_cli("predict", model_path, "missing.mp4", strokes / "up/01.mp4", status=1)
    assert "missing.mp4: there is no such file" in err
    assert out.startswith(str(strokes / "up/01.mp4"))


def test_evaluate_matches_the_api(run_cli, model_path, strokes, tmp_path):
    shutil.copytree(strokes / "up", tmp_path / "val/up")
    options = "--json", "--protocol", "27-clips", "--plot", tmp_path / "confusion.png"
    report = json.loads(run_cli("evaluate", model_path, tmp_path / "val", *options).out)
    assert [sum(row) for row in report["confusion_matrix"]] == [0, 0, 0, 3]
    assert report["accuracy"] == report["per_class"]["up"]["accuracy"]
    expected = kg.evaluate(kg.applications.load(model_path), tmp_path / "val", protocol="27-clips")
    assert report["confusion_matrix"] == expected.confusion.tolist()
    expected.plot(tmp_path / "expected.png")
    assert_same_image(tmp_path / "confusion.png", tmp_path / "expected.png")


@pytest.mark.parametrize(
    ("method", "function", "options"),
    [
        ("gradcam", "gradcam", {}),
        ("gradcam++", "gradcam", {"plus_plus": True}),
        ("saliency", "saliency", {}),
        ("taps", "taps", {}),
    ],
)
def test_explain_matches_the_api(method, function, options, run_cli, model_path, strokes, tmp_path):
    video = strokes / "up/01.mp4"
    run_cli("explain", model_path, video, "-o", tmp_path / "actual.png", "--method", method)
    explanation = getattr(kg.explain, function)(kg.applications.load(model_path), video, **options)
    explanation.save(tmp_path / "expected.png")
    assert_same_image(tmp_path / "actual.png", tmp_path / "expected.png")


def test_packed_dataset_inspects_like_its_source(run_cli, strokes, tmp_path):
    run_cli("pack", strokes, "-o", tmp_path / "packed")
    info = [
        json.loads(run_cli("inspect", data, "--json", "-o", tmp_path / "sheet.png").out)
        for data in (strokes, tmp_path / "packed")
    ]
    assert info[0] == info[1]
    assert (info[0]["samples"], info[0]["problems"]) == (12, [])
    assert cv2.imread(str(tmp_path / "sheet.png")).shape[0] > 500


def test_doctor_reports_native_ops(run_cli, native):
    info = json.loads(run_cli("doctor", "--json").out)
    assert info["deform_conv3d"] == info["grouped_conv3d"] == "native"
    assert str(native.path) in info["reason"]


def test_invalid_arguments_raise_early(run_cli, model_path, strokes, tmp_path):
    video = strokes / "up/01.mp4"
    commands_by_error = {
        "must end in .keras": ["train", strokes, "-o", tmp_path / "model.h5"],
        "Cannot write": ["train", strokes, "-o", model_path / "model.keras"],
        "no model named 'VGG'": ["train", strokes, "-o", tmp_path / "m.keras", "--model", "VGG"],
        "would overwrite the input": ["explain", model_path, video, "-o", video],
        "protocol='best'": ["evaluate", model_path, strokes, "--protocol", "best"],
    }
    for message, command in commands_by_error.items():
        assert message in run_cli(*command, status=1).err
