import csv
import json
import shutil
from html.parser import HTMLParser

import cv2
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import Catalog, Sample
from keras_gesture.data.motion import Activity
from keras_gesture.inference import problems
from keras_gesture.training import Report
from tests.helpers import build_tiny_model


def create_report(names, people, scores, labels, **fields):
    samples = [
        Sample({"rgb": f"{names[label]}/{index}.mp4"}, names[label], person=person)
        for index, (person, label) in enumerate(zip(people, labels, strict=True))
    ]
    return Report(names, np.array(scores), np.array(labels), samples=samples, **fields)


@pytest.fixture
def report():
    scores = [[0.9, 0.1], [0.4, 0.6], [0.8, 0.2], [0.3, 0.7]]
    return create_report(["a", "b"], ["ann", "ann", "bob", None], scores, [0, 0, 1, 1])


def test_rows_people_and_suspects(report):
    assert report.rows[1] == {
        "path": "a/1.mp4",
        "person": "ann",
        "label": "a",
        "prediction": "b",
        "score": 0.6,
    }
    assert report.per_person == {
        "ann": {"samples": 2, "accuracy": 0.5},
        "bob": {"samples": 1, "accuracy": 0},
    }
    assert report.suspects == [
        {"path": "b/2.mp4", "label": "b", "predicted": "a", "score": 0.8},
        {"path": "a/1.mp4", "label": "a", "predicted": "b", "score": 0.6},
    ]
    assert "b/2.mp4: b, predicted a (80%)" in str(report)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["rows"] == report.rows


def test_validation_report_takes_suspects_from_the_training_set(report):
    val = create_report(["a", "b"], [None], [[1, 0]], [1], cross_validation=report)
    assert (val.suspects, [row["path"] for row in val.errors]) == (report.suspects, ["b/0.mp4"])


@pytest.mark.parametrize("seed", range(5))
def test_class_metrics_match_counts_of_rows(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(4, size=60)
    report = create_report(list("abcd"), [None] * 60, rng.dirichlet(np.ones(4), 60), labels)
    for name, actual in report.per_class.items():
        precision = np.mean([x["label"] == name for x in report.rows if x["prediction"] == name])
        recall = np.mean([x["prediction"] == name for x in report.rows if x["label"] == name])
        f1 = precision and 2 / (1 / precision + 1 / recall)
        assert [actual[x] for x in ("precision", "recall", "f1")] == pytest.approx(
            [precision, recall, f1]
        )


def test_csv_keeps_names_as_text(tmp_path):
    names, people = ["=1+1", 'é,"x"\n'], [" @SUM(A1)", "-2"]
    create_report(names, people, [[0.25, 0.75], [1, 0]], [0, 1]).save_csv(tmp_path / "a.csv")
    with (tmp_path / "a.csv").open(encoding="utf-8-sig", newline="") as file:
        assert list(csv.reader(file)) == [
            ["path", "person", "label", "prediction", "score", "start", "end"],
            ["'=1+1/0.mp4", "' @SUM(A1)", "'=1+1", names[1], "0.75", "", ""],
            [f"{names[1]}/1.mp4", "'-2", names[1], "'=1+1", "1.0", "", ""],
        ]


def test_html_keeps_names_as_text():
    name, tags, texts, parser = "<img src=x>&amp;", set(), [], HTMLParser()
    problem = {"path": name, "kind": "duplicate", "message": name}
    report = create_report([name, "b"], [name], [[0, 1]], [0], note=name, problems=[problem])
    parser.handle_starttag, parser.handle_data = lambda tag, _: tags.add(tag), texts.append
    parser.feed(report._repr_html_())
    assert tags == {"div", "p", "b", "table", "caption", "tr", "th", "td"}
    assert (
        texts.count(name) == 7
    )  # The note, the class, the person, the error (2), the problem (2).


def test_sheet_shows_only_the_errors(tmp_path):
    colors = np.uint8([[255, 0, 0], [0, 0, 255]])
    samples = [Sample({"rgb": np.tile(color, (3, 8, 8, 1))}, "a") for color in colors]
    for scores, expected in (([[0, 1], [1, 0]], [True, False]), ([[1, 0]] * 2, [False, False])):
        report = Report(["a", "$b"], np.array(scores), np.zeros(2, int), samples=samples)
        report.save_sheet(tmp_path / "errors.png")
        image = cv2.imread(str(tmp_path / "errors.png"), cv2.IMREAD_COLOR_RGB)
        assert [(image == color).all(axis=2).mean() > 0.2 for color in colors] == expected


def test_evaluation_names_duplicates_and_omits_unreadable_videos(strokes, tmp_path):
    shutil.copytree(strokes, tmp_path / "set")
    (tmp_path / "set/down/01.mp4").write_text("broken")
    shutil.copy(tmp_path / "set/left/01.mp4", copy := tmp_path / "set/up/copy.mp4")
    model = build_tiny_model()
    report = kg.evaluate(model, tmp_path / "set", skip_broken=True)
    assert len(report.rows) == 12
    for row in report.rows[::5]:
        assert kg.predict(model, row["path"])[0] == (row["prediction"], pytest.approx(row["score"]))
    message = f"duplicate of {tmp_path / 'set/left/01.mp4'}, which is labeled left"
    assert report.problems == [{"path": str(copy), "kind": "duplicate", "message": message}]
    with pytest.raises(ValueError, match="Choose a path outside"):
        report.save_csv(copy)


def test_segments_of_one_recording_are_not_duplicates(strokes):
    spans = (0, 0.5), (0.5, 1), (0.5, 1)
    samples = [Sample({"rgb": strokes / "up/01.mp4"}, "up", seconds=span) for span in spans]
    assert [(x["start"], x["end"]) for x in problems.find_duplicates(samples)] == [(0.5, 1)]


def create_catalog(labels):
    samples = [Sample({"rgb": str(index)}, label) for index, label in enumerate(labels)]
    return Catalog(samples, sorted(set(labels)))


def test_only_gestures_need_a_visible_hand():
    sequences = np.zeros((3, 12, 2, 21, 4))
    sequences[0, 3:7, 1] = 1
    actual = problems.find_missing_hands(create_catalog(["wave", "wave", "background"]), sequences)
    assert [(x["path"], x["kind"]) for x in actual] == [("1", "no_hand")]


def test_short_motion_at_an_end_is_cut_off():
    spans = [(0.2, 0.8)] * 5 + [(0.4, 0.6), (0.4, 1), (0.7, 1), (0, 0.3)]
    activities = [Activity(span, None) for span in spans]
    actual = problems.find_cut_off_gestures(create_catalog(["wave"] * 9), activities, [2] * 9)
    assert [(x["path"], x["message"].split()[-1]) for x in actual] == [("7", "end"), ("8", "start")]
