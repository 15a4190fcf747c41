import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.streaming.recorder import Recorder, resolve_class_names


def generate_frames():
    """Yields 10 frames per second, each with its index as its brightness."""
    return ((index / 10, np.full((16, 16, 3), index, "uint8")) for index in range(250))


def test_retake_replaces_clip_and_existing_files_are_kept(tmp_path):
    (tmp_path / "wave").mkdir()
    (tmp_path / "wave/02.mp4").write_text("existing")

    def press_retake(frame, headline, footer):
        return ["r"] if frame[0, 0, 0] == 20 else []

    assert Recorder(generate_frames(), press_retake, 1, 0).record(tmp_path, ["wave"], 2)
    assert sorted(path.name for path in tmp_path.glob("wave/*")) == ["02.mp4", "03.mp4"]
    assert (tmp_path / "wave/02.mp4").read_text() == "existing"
    brightness = kg.data.read_video(tmp_path / "wave/03.mp4").mean(axis=(1, 2, 3))
    assert brightness[[0, -1]] == pytest.approx([22, 32], abs=3)


def test_first_countdown_is_longer_and_quitting_keeps_complete_clips(tmp_path):
    headlines = []

    def quit_at_second_review(frame, headline, footer):
        if headlines[-1:] != [headline]:
            headlines.append(headline)
        return ["q"] if headlines.count("Done") == 2 else []

    assert not Recorder(generate_frames(), quit_at_second_review, 1, 2).record(tmp_path, ["a"], 3)
    countdown = ["a in 4", "a in 3", "a in 2", "a in 1"]
    assert headlines == [*countdown, "● a", "Done", *countdown[2:], "● a", "Done"]
    assert sorted(path.name for path in tmp_path.glob("a/*")) == ["01.mp4", "02.mp4"]


def test_class_names_keep_existing_spelling_and_reject_person_directories(tmp_path):
    (tmp_path / "Wave").mkdir()
    assert resolve_class_names(tmp_path, ["wave", "push", "WAVE"]) == ["Wave", "push", "background"]
    (tmp_path / "Wave/ann").mkdir()
    (tmp_path / "Wave/ann/01.mp4").touch()
    with pytest.raises(ValueError, match="per-person directory"):
        resolve_class_names(tmp_path, [])
