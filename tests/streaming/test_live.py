import logging

import pytest

import keras_gesture as kg
from keras_gesture.streaming import live
from keras_gesture.streaming.window import NoDisplayError
from tests.streaming.fake_models import (
    LEFT_RIGHT_KEYFRAMES,
    build_rule_based_model,
    render_square_video,
)


def test_missing_display_logs_warning_and_video_is_written(tmp_path, monkeypatch, caplog):
    def fail_to_open(title):
        raise NoDisplayError("No display.")

    monkeypatch.setattr(live, "Window", fail_to_open)
    recognizer, events = kg.streaming.Recognizer(build_rule_based_model()), []
    frames = (
        (time, {"rgb": frame})
        for time, frame in render_square_video(LEFT_RIGHT_KEYFRAMES[:3], fps=10)
    )
    live.run_live(recognizer, frames, events.append, preview=True, output=tmp_path / "a.mp4")
    message = "No display. Continuing without a preview."
    assert ("keras_gesture", logging.WARNING, message) in caplog.record_tuples
    assert [event.label for event in events] == ["left"]
    assert kg.data.video.open_video(tmp_path / "a.mp4").times[-1] == pytest.approx(2, abs=0.1)
