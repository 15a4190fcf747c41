"""The parts of a recognizer around its step function, without a model."""

import math

import numpy as np
import pytest

from keras_gesture.runtime.rejection import RejectionMonitor, describe_low_score
from keras_gesture.runtime.step_runner import StepRunner
from keras_gesture.runtime.thresholds import Thresholds


def test_thresholds_can_be_copied_and_restored():
    thresholds = Thresholds({"wave": 0.7, "background": math.inf})
    original = thresholds.copy()
    thresholds.override(0.2)
    assert thresholds == {"wave": 0.2, "background": math.inf}
    thresholds.update(original)
    assert thresholds == {"wave": 0.7, "background": math.inf}


@pytest.mark.parametrize(
    ("label", "value", "message"),
    [("background", 0.5, "background class"), ("wave", math.nan, "0 to 1"), ("jump", 1, "not in")],
)
def test_invalid_threshold_raises(label, value, message):
    with pytest.raises(ValueError, match=message):
        Thresholds({"wave": 0.7, "background": math.inf})[label] = value


def test_event_times_are_within_the_stream():
    def run_step(frame, seconds, state):
        return {
            "next_state": state,
            "event": np.array([0, 0.9, 2.0, 0.0]),
            "event_hand": np.array([-1]),
            "held": np.array([-1, 0]),
            "scores": np.array([0.9]),
            "hands": np.full((2, 69), -1),
        }

    runner = StepRunner(run_step, {"wave": 0.7}, 1)
    for start in (10, 3):
        events = [runner.process(np.zeros(1), start + step)[0] for step in (0, 1, 3)]
        actual = [(event.start - start, event.end - start) for event in events]
        assert actual == [(0, 0), (0, 1), (1, 3)]
        assert {event.end for event in runner.finish()} == {start + 3}


@pytest.mark.parametrize(
    ("peak", "expected"),
    [(1.0, set()), (0.5, {"stop scored 50%, below its threshold of 70%."})],
)
def test_rising_score_is_rejected_only_after_it_levels_off(peak, expected):
    monitor, messages = RejectionMonitor(), set()
    for time in np.arange(0, 4, 1 / 15).tolist():
        score = min(time / 2, peak)
        monitor.update(time, {"stop": score}, {"stop": 0.7}, {0: (0.5, 0.5)}, score >= 0.7)
        messages.add(monitor.message)
    assert messages - {None} == expected


def test_rejected_score_is_shown_below_its_threshold():
    assert describe_low_score("ok", 0.699, 0.7) == "ok scored 69%, below its threshold of 70%."
