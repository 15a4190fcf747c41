"""`kg.runtime.Recognizer` and `live FILE.onnx`, on a step that is written by hand."""

import json
import math

import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.cli import main
from tests.exporting.web.fake_step import HAND_ID, generate_color_frames, write_fake_step
from tests.helpers import run_python


def test_events_hands_and_metadata_are_decoded(step_path):
    recognizer = kg.runtime.Recognizer(step_path)
    frames = generate_color_frames()
    events = [x for index, frame in enumerate(frames) for x in recognizer.push(frame, index / 10)]
    assert [(x.label, x.hand) for x in events] == [("swipe_left", HAND_ID), ("swipe_up", HAND_ID)]
    assert (events[0].score, events[0].start, events[0].end) == pytest.approx((0.8, 0.25, 0.75))
    assert recognizer.thresholds == {"background": math.inf, "swipe_left": 0.5, "swipe_up": 0.75}
    assert recognizer.background == "background"
    assert recognizer.hands[0].pointer == pytest.approx((0.064, 0.048))


def test_live_imports_neither_keras_nor_tensorflow(step_path, video_path, tmp_path):
    code = """
        import sys
        from keras_gesture.cli import main
        assert main(["live", "--json", *sys.argv[1:]]) == 0
        assert not {"keras", "tensorflow", "onnx"} & set(sys.modules)
    """
    arguments = step_path, "--source", video_path, "-o", tmp_path / "annotated.mp4"
    stdout, stderr = run_python(code, *arguments)
    assert [json.loads(line)["label"] for line in stdout.splitlines()] == ["swipe_left", "swipe_up"]
    assert not stderr
    assert len(kg.data.read_video(tmp_path / "annotated.mp4"))


def test_live_refuses_options_that_the_file_fixes(step_path, video_path, capsys):
    assert main(["live", str(step_path), "--source", str(video_path), "--threshold", "0.2"]) == 1
    assert "fixed in an exported recognizer: threshold" in capsys.readouterr().err


def test_invalid_files_raise(step_path, tmp_path):
    with pytest.raises(FileNotFoundError):
        kg.runtime.Recognizer(tmp_path / "missing.onnx")
    with pytest.raises(ValueError, match=r"clip\.onnx is not a recognizer step"):
        kg.runtime.Recognizer(write_fake_step(tmp_path / "clip.onnx", is_step=False))
    step_path.write_bytes(step_path.read_bytes()[:500])
    with pytest.raises(ValueError, match=r"step\.onnx is not a valid ONNX model"):
        kg.runtime.Recognizer(step_path)


@pytest.mark.parametrize("threads", [0, 1.5])
def test_invalid_thread_count_raises(threads, step_path):
    with pytest.raises(ValueError, match="`threads` must be an integer >= 1"):
        kg.runtime.Recognizer(step_path, threads=threads)


@pytest.mark.parametrize(
    "frame", [np.zeros((8, 8), "uint16"), np.zeros((8, 8, 3)), {"depth": np.zeros((8, 8, 1))}]
)
def test_invalid_frame_raises(frame, step_path):
    with pytest.raises(ValueError, match="must be uint8 RGB"):
        kg.runtime.Recognizer(step_path).push(frame, 0.0)
