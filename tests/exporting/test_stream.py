"""`export(stream=True)`: LiteRT, verification and errors. test_end_to_end.py covers ONNX."""

import numpy as np
import pytest

import keras_gesture as kg
from tests.exporting.steps import CLIP_NAMES, assert_any_frame_size_runs, copy_clips
from tests.helpers import build_tiny_model


def test_litert_step_recognizes_real_gestures(footage, hand_networks, tmp_path):
    model, path = kg.applications.load("gesturenet.hands"), tmp_path / "step.tflite"
    clips_directory = copy_clips(footage, CLIP_NAMES[:1], tmp_path / "clips")
    report = kg.export(model, path, data=clips_directory, stream=True)
    assert (report.format, report.agreement, report.accuracy) == ("LiteRT", 1, 1)
    assert b"Flex" not in path.read_bytes()
    assert_any_frame_size_runs(path)


@pytest.mark.parametrize("stream_count", [1, 2])
@pytest.mark.parametrize("name", ["event", "scores", "hands"])
def test_a_file_with_other_outputs_is_not_written(name, stream_count, monkeypatch, tmp_path):
    from keras_gesture.exporting import stream

    outputs = {"next_state": [0], "event": [-1, 0, 0, 0], "event_hand": [-1], "held": [-1, 0]}
    outputs |= {"scores": [0, 0], "hands": np.full((2, 69), -1)}
    outputs = {key: np.float32(values) for key, values in outputs.items()}

    class FakeStep:
        labels, thresholds = ("a", "b"), dict.fromkeys("ab", 0.5)
        state_size, modality = 1, "rgb"

    wrong_step = lambda *_: outputs | {name: outputs[name] + 1}  # noqa: E731
    frames = [(0.0, {"rgb": np.zeros((8, 8, 3), "uint8")})]
    monkeypatch.setattr(stream, "_open_streams", lambda _: [(frames, None)] * stream_count)
    monkeypatch.setattr(stream, "RecognizerStep", lambda _: FakeStep)
    monkeypatch.setattr(stream, "write_step", lambda _, path, *__: path.write_text("new"))
    monkeypatch.setattr(stream, "compile_function", lambda *_: lambda *_: outputs)
    monkeypatch.setattr(stream, "load_step", lambda _: (wrong_step, FakeStep.thresholds, 1))
    (tmp_path / "step.onnx").write_text("old")
    with pytest.raises(ValueError, match=r"step\.onnx was not written"):
        kg.export(build_tiny_model(), tmp_path / "step.onnx", stream=True)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"step.onnx": "old"}


def test_invalid_arguments_raise_early(tmp_path):
    model, path = build_tiny_model(), tmp_path / "step.onnx"
    with pytest.raises(ValueError, match="has no live detector"):
        kg.export(model, path, stream=True)
    with pytest.raises(ValueError, match=r"must end in \.onnx or \.tflite"):
        kg.export(model, tmp_path / "step", stream=True)
    with pytest.raises(ValueError, match="precision"):
        kg.export(model, path, stream=True, precision="int8")
    with pytest.raises(ValueError, match="precision"):
        kg.export(model, tmp_path / "step.tflite", stream=True, precision="float16")
    (tmp_path / "step.json").write_text('{"name": "unrelated", "state_size": 16}')
    with pytest.raises(FileExistsError, match=r"step\.json"):
        kg.export(model, path, stream=True)
    assert [path.name for path in tmp_path.iterdir()] == ["step.json"]
