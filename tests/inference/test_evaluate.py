import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import Catalog, Sample
from keras_gesture.training import Report
from tests.helpers import assert_close, build_tiny_model


@pytest.fixture(scope="module")
def brightness_model():
    """Classifies whether a clip's second frame is brighter than its first."""
    clip = kg.ClipSpec(2, 1)
    inputs = keras.Input(clip.shape("rgb"))
    x = keras.layers.Flatten()(kg.layers.Preprocessing(clip, mean=(0,) * 3, std=(30,) * 3)(inputs))
    dense = keras.layers.Dense(2, use_bias=False)
    model = keras.Model(inputs, kg.layers.Labels(["lighter", "darker"])(dense(x)))
    dense.set_weights([np.array([[-1, 0]] * 3 + [[1, 0]] * 3)])
    return model


def make_video(*levels):
    return np.uint8(levels)[:, None, None, None] * np.ones((1, 4, 4, 3), "uint8")


def test_report_metrics():
    scores = np.eye(7)[[0, 0, 1, 2]] + np.arange(7) / 100
    report = Report(list("abcdefg"), scores, np.array([0, 1, 1, 3]))
    assert (report.accuracy, report.top(5)) == (0.5, 0.75)
    assert report.confusion[:2, :2].tolist() == [[1, 0], [1, 1]]
    metrics = {"accuracy": 0.5, "precision": 1.0, "recall": 0.5, "f1": 2 / 3}
    assert report.per_class["b"] == {"samples": 2} | metrics
    assert report.per_class["g"] == {"samples": 0} | dict.fromkeys(metrics)
    assert "most often misclassified as a" in repr(report)


def test_reversal_and_swapped_labels(brightness_model):
    samples = [
        Sample({"rgb": make_video(0, 50)}, "lighter"),
        Sample({"rgb": make_video(90, 20)}, "darker"),
    ]
    catalog = Catalog(samples, ["darker", "lighter"])
    assert kg.evaluate(brightness_model, catalog).accuracy == 1
    assert kg.evaluate(brightness_model, catalog, protocol="reversed").accuracy == 0
    swap = {"lighter": "darker"}
    assert kg.evaluate(brightness_model, catalog, protocol="reversed", swap=swap).accuracy == 1


def test_scores_are_averaged_per_video_across_batches(brightness_model):
    rng = np.random.default_rng(0)
    levels = [rng.integers(100, 130, 2 * clips) for clips in (1, 70, 3)]
    videos = [make_video(*levels[0]), "missing.mp4", make_video(*levels[1]), make_video(*levels[2])]
    first, error, *rest = kg.training.predict_each(brightness_model, videos, protocol="average")
    assert isinstance(error, FileNotFoundError)
    expected = [np.mean(1 / (1 + np.exp((row[::2] - row[1::2]) / 10))) for row in levels]
    assert [dict(prediction)["lighter"] for prediction in (first, *rest)] == pytest.approx(
        expected, abs=1e-5
    )


def test_files_arrays_and_datasets_agree(strokes):
    model, path = build_tiny_model(), strokes / "down/01.mp4"
    expected = model.predict(kg.data.from_directory(strokes, like=model), verbose=0)
    assert_close(kg.evaluate(model, strokes).scores, expected, 1e-6)
    for source in (path, str(path), kg.data.read_video(path)):
        prediction = kg.predict(model, source)
        assert [score for _, score in prediction] == sorted(dict(prediction).values(), reverse=True)
        actual = np.array([dict(prediction)[name] for name in kg.class_names_of(model)])
        assert_close(actual, expected[0], 1e-6)


def test_plot_does_not_parse_labels_as_mathtext(tmp_path):
    Report([r"$\broken$", "<b>"], np.eye(2), np.arange(2)).plot(tmp_path / "confusion.svg")
    assert r"$\broken$" in (tmp_path / "confusion.svg").read_text()
