from importlib.util import find_spec

import pytest

import keras_gesture as kg
from tests.exporting.web.fake_step import generate_color_frames, write_fake_step


@pytest.fixture
def step_path(require_dependency, tmp_path):
    """A step that emits `swipe_left` when the frames turn green, and `swipe_up` for blue."""
    require_dependency(find_spec("onnxruntime"), "needs onnxruntime")
    return write_fake_step(tmp_path / "step.onnx", ["background", "swipe_left", "swipe_up"])


@pytest.fixture
def video_path(tmp_path):
    kg.data.write_video(tmp_path / "colors.mp4", generate_color_frames(), fps=10)
    return tmp_path / "colors.mp4"
