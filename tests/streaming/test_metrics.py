import functools
from unittest.mock import ANY

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.inference.edit_distance import compute_edit_distance
from keras_gesture.streaming.evaluation import read_stream_catalog
from tests.helpers import build_tiny_model
from tests.streaming.fake_models import (
    LEFT_RIGHT_KEYFRAMES,
    build_rule_based_model,
    render_square_video,
)


@functools.cache
def compute_reference_distance(a, b):
    if not (a and b):
        return len(a + b)
    substitution = compute_reference_distance(a[1:], b[1:]) + (a[0] != b[0])
    deletion, insertion = (
        compute_reference_distance(a[1:], b) + 1,
        compute_reference_distance(a, b[1:]) + 1,
    )
    return min(substitution, deletion, insertion)


def test_edit_distance_matches_reference():
    rng = np.random.default_rng(0)
    for _ in range(300):
        a, b = (tuple(rng.choice(["up", "down", "wave"], rng.integers(8)).tolist()) for _ in "ab")
        assert compute_edit_distance(a, b) == compute_reference_distance(a, b)


def test_evaluate_on_segment_csv(tmp_path):
    kg.data.write_video(
        tmp_path / "video.mp4",
        (frame for _, frame in render_square_video(LEFT_RIGHT_KEYFRAMES)),
        30,
    )
    rows = (
        "video.mp4,left,1,2",
        "video.mp4,background,2,3",
        "video.mp4,stop,3,4",
        "video.mp4,left,4.5,5",
    )
    (tmp_path / "labels.csv").write_text("\n".join(["path,label,start,end", *rows]))
    assert kg.streaming.evaluate(build_rule_based_model(), tmp_path / "labels.csv").to_dict() == {
        "levenshtein_accuracy": pytest.approx(1 / 3),
        "false_events_per_hour": pytest.approx(720, rel=0.01),
        "median_delay": pytest.approx(0.35, abs=0.1),
        "gestures": 3,
        "events": 2,
        "seconds": pytest.approx(5, abs=0.04),
        "errors": [
            {"recording": str(tmp_path / "video.mp4"), "kind": kind, "label": label}
            | {"start": pytest.approx(start, abs=0.2), "end": pytest.approx(end, abs=0.2)}
            | {"score": ANY if kind == "false_event" else None}
            for kind, label, start, end in [
                ("false_event", "right", 3, 4),
                ("miss", "stop", 3, 4),
                ("miss", "left", 4.5, 5),
            ]
        ],
    }


def test_evaluate_on_untrimmed_benchmark_recordings(footage):
    """The model always predicts the first recording's label, so only one event is correct."""
    catalog = kg.data.benchmarks.read("nvgesture", footage / "formats/nvgesture", "train")
    subset = catalog.with_samples([s for s in catalog.samples if "subject3_r0" in s.name][:3])
    model = build_tiny_model(catalog.class_names, kg.ClipSpec(4, 32, ["depth"]), deformable=False)
    logits = model.get_layer("logits")
    logits.kernel.assign(np.zeros(logits.kernel.shape))
    logits.bias.assign(20 * np.eye(logits.units)[subset.get_label_indices()[0]])
    report = kg.streaming.evaluate(model, subset, skip_broken=True)
    assert (report.gestures, report.events, report.edits, len(report.delays)) == (2, 6, 5, 1)
    assert report.seconds == pytest.approx(16)


def test_report_text_omits_undefined_metrics():
    assert repr(kg.streaming.StreamReport(4, 3, 1, 1800, [0.2, 0.4])).splitlines() == [
        "3 events for 4 gestures in 1800 s",
        "  Levenshtein accuracy   75.0%",
        "  False events per hour  2.0",
        "  Median delay           0.30 s",
    ]
    assert repr(kg.streaming.StreamReport(events=1, seconds=60)).splitlines() == [
        "1 events for 0 gestures in 60 s",
        "  False events per hour  60.0",
    ]


@pytest.fixture
def two_swipes(tmp_path):
    path = tmp_path / "idle" / "video.mp4"
    path.parent.mkdir()
    kg.data.write_video(path, (x for _, x in render_square_video(LEFT_RIGHT_KEYFRAMES, 10)), 10)
    return path


@pytest.mark.parametrize("source", ["idle/video.mp4", "idle", "labels.csv"])
def test_footage_without_gestures_needs_no_background_class(source, two_swipes, tmp_path):
    (tmp_path / "labels.csv").write_text("path,label,start,end\nidle/video.mp4,Background,0,5")
    report = kg.streaming.evaluate(build_rule_based_model(False), tmp_path / source)
    assert (report.gestures, report.levenshtein_accuracy) == (0, None)
    actual = [(error["kind"], error["label"]) for error in report.errors]
    assert actual == [("false_event", "left"), ("false_event", "right")]
    assert "video.mp4, 1.0 to 2.0 s: false left" in repr(report)


def test_sweep_matches_separate_runs_and_timeline_is_drawn(two_swipes, tmp_path):
    model, path = build_rule_based_model(), tmp_path / "labels.csv"
    path.write_text("path,label,start,end\nidle/video.mp4,left,1,2")
    report = kg.streaming.evaluate(model, path, sweep=True)
    assert report.to_dict() | {"sweep": 0} == kg.streaming.evaluate(model, path).to_dict() | {
        "sweep": 0
    }
    for threshold in (0.3, 0.95):
        expected = kg.streaming.evaluate(model, path, threshold=threshold)
        assert (report.sweep[threshold].events, report.sweep[threshold].delays) == (
            expected.events,
            expected.delays,
        )
    report.plot(tmp_path / "timeline.svg")
    assert "#cc3311" in (tmp_path / "timeline.svg").read_text()


def test_directory_with_a_csv_file_logs_a_warning(two_swipes, caplog):
    (two_swipes.parent / "labels.csv").write_text("path,label,start,end\nvideo.mp4,left,1,2")
    assert read_stream_catalog(two_swipes.parent, ["rgb"]).samples[0].label == "background"
    assert "If labels.csv lists its segments" in caplog.text
