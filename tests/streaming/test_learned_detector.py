"""The bundled detector, through `Recognizer`, on hands that follow scripts."""

import json
import runpy

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.cli import main
from keras_gesture.layers.detector_record import find_detector
from keras_gesture.streaming import evaluation
from keras_gesture.streaming.overlay import annotated
from tests.helpers import ROOT
from tests.streaming import scripted_hands
from tests.streaming.scripted_hands import BLADE, HEIGHT, PALM, PINCH, WIDTH, play

RIGHT, LEFT = (280, 200), (120, 200)
SWIPE = [(0, *RIGHT), (0.3, *RIGHT), (1.0, *LEFT)]


@pytest.fixture(scope="module")
def model():
    return kg.applications.load("gesturenet.hands")


@pytest.fixture(scope="module")
def shared_recognizer(model):
    with pytest.MonkeyPatch.context() as monkeypatch:
        scripted_hands.install(monkeypatch)
        return kg.streaming.Recognizer(model)


@pytest.fixture
def recognizer(shared_recognizer, monkeypatch):
    """One traced recognizer, which the commands and examples get too."""
    original = dict(shared_recognizer.thresholds)
    for module in (kg.streaming, evaluation):
        monkeypatch.setattr(module, "Recognizer", lambda *_, **__: shared_recognizer)
    yield shared_recognizer
    shared_recognizer.flush()
    shared_recognizer.observation_log = None
    shared_recognizer.thresholds.update(original)


def detect_strokes(recognizer, keyframes, fps=15):
    """Returns the labels of the events, other than the pose of the resting hand."""
    events = recognizer.run(play([keyframes], seconds=keyframes[-1][0], fps=fps))
    return [event.label for event in events if event.label != "stop"]


@pytest.mark.parametrize("fps", [8, 15, 30, 100])
def test_swipe_gives_one_timely_event_at_any_frame_rate(fps, recognizer):
    report, frames = kg.streaming.StreamReport(), play([[*SWIPE, (1.6, *LEFT)]], seconds=3, fps=fps)
    (event,) = report.add(recognizer, frames, [("swipe_left", 0.3, 1.0)])
    assert (event.label, event.hand) == ("swipe_left", 7)
    assert (event.start, event.end) == pytest.approx((0.3, 1.0), abs=0.4)
    assert report.median_delay < 0.2 + 2 / min(fps, 15)


@pytest.mark.parametrize(
    ("continuation", "expected"),
    [
        ([(1.2, *LEFT), (2.6, *RIGHT), (3.5, *RIGHT)], ["swipe_left"]),
        ([(1.4, *LEFT), (2.0, *RIGHT), (3.0, *RIGHT)], ["swipe_left", "swipe_right"]),
        (
            [(1.2, *LEFT), (2.6, *RIGHT), (2.9, *RIGHT), (3.6, *LEFT), (4.4, *LEFT)],
            ["swipe_left"] * 2,
        ),
    ],
    ids=["return", "swipe back", "twice"],
)
def test_return_is_told_from_deliberate_strokes(continuation, expected, recognizer):
    assert detect_strokes(recognizer, [*SWIPE, *continuation]) == expected


def test_hesitation_gives_one_event(recognizer):
    keyframes = [(0, *RIGHT), (0.3, *RIGHT), (0.7, 200, 200), (1.15, 200, 200), (1.55, *LEFT)]
    assert detect_strokes(recognizer, [*keyframes, (2.5, *LEFT)]) == ["swipe_left"]


def test_gap_in_frames_counts_as_elapsed_time(recognizer):
    """Over five seconds without frames, a change of position is no swipe."""
    frames = play([[(0, *RIGHT), (0.5, *RIGHT), (5.5, *LEFT), (6.5, *LEFT)]], seconds=6.5)
    events = recognizer.run((time, x) for time, x in frames if not 0.5 < time < 5.5)
    assert {event.label for event in events} <= {"stop"}


def test_held_pose_gives_one_event_and_a_duration(recognizer):
    events, held = [], {}
    for time, frame in play([[(1, *LEFT), (6, *LEFT)], PALM], seconds=8):
        events += recognizer.push(frame, time)
        held[round(time, 2)] = recognizer.held
    assert [event.label for event in events] == ["stop"]
    assert held[5.0] == ("stop", pytest.approx(4, abs=0.5))
    assert held[0.6] is held[7.6] is None


def test_held_pose_gives_one_event_at_two_frames_per_second(recognizer):
    frames = play([[(0, *LEFT), (8, *LEFT)], PALM], seconds=8, fps=2)
    assert [event.label for event in recognizer.run(frames)] == ["stop"]


def test_long_wave_gives_one_event(recognizer):
    keyframes = [(0.25 * index, 200 + 18 * (-1) ** index, 200) for index in range(21)]
    labels = [event.label for event in recognizer.run(play([keyframes, PALM], seconds=5))]
    assert labels.count("wave") == 1


def test_zero_threshold_gives_no_event_without_a_hand(recognizer):
    recognizer.thresholds["stop"] = 0
    assert not list(recognizer.run(play(None, seconds=1)))


def test_event_names_its_hand(recognizer):
    resting = [(0, 40, 280), (2, 40, 280)], BLADE[:, [1, 0, 2]] * (-0.6, 1, 1)
    events = recognizer.run(play(resting, [[*SWIPE, (1.6, *LEFT)]], seconds=2))
    assert [(event.label, event.hand) for event in events] == [("swipe_left", 8)]


def test_person_in_background_does_not_take_over(recognizer):
    front, behind = ([(0, *LEFT), (1.5, *LEFT)], PALM, 50), ([(0, 300, 90), (5, 300, 90)], PALM, 15)
    for time, frame in play(front, behind, seconds=5):
        assert all(event.hand == 7 for event in recognizer.push(frame, time))
        assert [hand.id for hand in recognizer.hands] == [7] * (time <= 1.5)
    recognizer.flush()
    assert [(x.label, x.hand) for x in recognizer.run(play(None, behind, seconds=2))] == [
        ("stop", 8)
    ]


def test_pointer_is_steady_at_rest_and_follows_motion(recognizer):
    keyframes, errors = [(0, *RIGHT), (2, *RIGHT), (2.5, *LEFT), (3, *LEFT)], {}
    for time, frame in play([keyframes, PALM], seconds=3, fps=30, noise=1):
        recognizer.push(frame, time)
        (hand,) = recognizer.hands
        expected = scripted_hands.locate_hand(keyframes, time, PALM)[8, :2]
        errors[time] = np.multiply(hand.pointer, (WIDTH, HEIGHT)) - expected
    assert np.std([x for time, x in errors.items() if 0.5 < time < 2]) < 0.65
    assert np.abs([*errors.values()]).max() < 5  # The hand moves up to 17 pixels per frame.
    assert (hand.handedness, hand.pinch) == ("right", pytest.approx(1.1, abs=0.15))


def test_raised_threshold_rejects_with_a_reason(recognizer):
    recognizer.thresholds["swipe_left"] = 1
    reasons = set()
    for time, frame in play([[*SWIPE, (1.6, *LEFT)]], seconds=3):
        assert not recognizer.push(frame, time)
        reasons.add(recognizer.rejection)
    assert any(x and x.startswith("swipe_left scored") and x.endswith("of 100%.") for x in reasons)
    for label, value in (("jump", 0.5), ("stop", 50), ("stop", "high")):
        with pytest.raises(ValueError, match="threshold"):
            recognizer.thresholds[label] = value


def test_sweep_replays_without_tracking_again(recognizer, model, tmp_path):
    video = np.stack([frame for _, frame in play([[*SWIPE, (1.6, *LEFT)]], seconds=2)])
    sample = kg.data.Sample({"rgb": video}, "swipe_left", (0.3, 1.0), fps=15)
    report = kg.streaming.evaluate(model, kg.data.Catalog([sample], ["swipe_left"]), sweep=True)
    assert report.sweep[0.5].delays == pytest.approx(report.delays)
    assert report.sweep[0.3].delays[0] < report.sweep[0.7].delays[0]


def test_sweep_and_event_times_stay_within_the_recording(recognizer, model):
    """The video starts and ends during the swipe, so the event comes from `flush`."""
    video = np.stack([frame for _, frame in play([[(-0.1, *RIGHT), (0.65, *LEFT)]], seconds=0.6)])
    sample = kg.data.Sample({"rgb": video}, "swipe_left", (0, 0.5), fps=15)
    recognizer.thresholds["swipe_left"] = 0.7
    report = kg.streaming.evaluate(model, kg.data.Catalog([sample], ["swipe_left"]), sweep=True)
    assert report.delays == pytest.approx([8 / 15 - 0.5])
    assert report.sweep[0.5].delays == pytest.approx(report.delays)


def test_live_prints_hands_and_example_sets_volume(recognizer, monkeypatch, capsys):
    def open_source(*_):
        frames = play(
            [[(0, 200, 250), (0.3, 200, 250), (1, 200, 190), (2, 200, 190)], PINCH], seconds=2
        )
        return ((time, {"rgb": frame}) for time, frame in frames)

    monkeypatch.setattr(kg.streaming, "open_source", open_source)
    assert main(["live", "gesturenet.hands", "--json", "--hands"]) == 0
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    frames = [line for line in lines if "hands" in line]
    assert len(frames) == 30
    assert frames[-1]["hands"][0]["pointer"] == pytest.approx([224 / WIDTH, 146 / HEIGHT], abs=0.01)

    monkeypatch.setattr("shutil.which", lambda _: None)
    runpy.run_path(str(ROOT / "examples/set_volume.py"))
    assert capsys.readouterr().out.split()[-1] in ("59%", "60%")  # 30% + 150% * 60 / 300


def test_preview_draws_skeleton_and_threshold():
    landmarks = PALM * 0.2 + (0.7, 0.9, 0)
    hand = kg.streaming.TrackedHand(0, "right", 1, tuple(landmarks[8, :2]), 1, landmarks)
    options = {"scores": {"a": 0.1}, "thresholds": {"a": 0.5}, "hands": [hand]}
    for mirror, x in ((False, 448), (True, 192)):
        image = annotated(np.zeros((640, 640, 3), "uint8"), mirror=mirror, **options)
        assert image[572, x, 1] > 100 > image[572, 640 - x, 1]
        assert image[10, 128].tolist() == [255, 200, 60]


def test_detector_is_saved_and_is_dropped_if_the_classifier_changes(tmp_path):
    model = kg.applications.load("gesturenet.hands")
    kg.streaming.set_thresholds(model, {"stop": 0.9})
    model.save(tmp_path / "m.keras")
    model = kg.applications.load(tmp_path / "m.keras")
    assert find_detector(model).thresholds[kg.class_names_of(model).index("stop")] == pytest.approx(
        0.9
    )
    model.get_layer("logits").bias.assign_add(np.arange(18.0))
    with pytest.raises(ValueError, match="has no live detector"):
        kg.streaming.set_thresholds(model, 0.5)
