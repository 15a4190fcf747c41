"""Commands never modify their inputs, and finalize their outputs on a termination signal."""

import shutil
import signal

import cv2
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.cli.process import suppress_output
from keras_gesture.streaming import Recognizer
from tests.helpers import build_tiny_model


@pytest.mark.parametrize(
    "command",
    [
        "inspect set -o set/up/frames/0.png",
        "inspect a.csv -o set/up/frames/new.png",
        "evaluate m.keras a.csv --plot set/up/frames/new.jpeg",
        "explain m.keras set/up/frames -o set/up/frames/why.png",
        "explain m.keras set/up/01.mp4 -o set/up/01.mp4",
        "live m.keras --source set/up/frames -o set/up/frames/out.mp4",
        "pack set -o set/packed",
        "export m.keras --data set -o set/served",
        "train set -o set/new.keras",
        "train set --weights m.keras -o m.keras",
    ],
)
def test_output_inside_an_input_raises(command, run_cli, strokes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (shutil.copytree(strokes, tmp_path / "set") / "up/frames").mkdir()
    cv2.imwrite("set/up/frames/0.png", np.zeros((8, 8, 3), "uint8"))
    (tmp_path / "a.csv").write_text("path,label\nset/up/frames,up\n")
    build_tiny_model().save("m.keras")

    def read_tree():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = read_tree()
    out, err = run_cli(*command.split(), status=1)
    assert (out, "the input" in err, read_tree()) == ("", True, before)


def test_invalid_plot_suffix_raises_early(run_cli):
    assert (
        "must end in"
        in run_cli("evaluate", "missing.keras", "missing", "--plot", "a.txt", status=1).err
    )


@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_termination_signal_finalizes_the_output_video(name, run_cli, tmp_path, monkeypatch):
    number, push = getattr(signal, name), Recognizer.push
    previous = signal.signal(number, signal.SIG_DFL)

    def push_until_signal(self, frame, time):
        if time > 0.99:
            signal.raise_signal(number)
        return push(self, frame, time)

    monkeypatch.setattr(Recognizer, "push", push_until_signal)
    kg.data.write_video(tmp_path / "in.mp4", np.zeros((60, 16, 16, 3), "uint8"), fps=30)
    build_tiny_model().save(tmp_path / "m.keras")
    options = "--source", tmp_path / "in.mp4", "--no-window", "-o", tmp_path / "out.mp4"
    run_cli("live", tmp_path / "m.keras", *options, status=128 + number)
    assert signal.signal(number, previous) == signal.SIG_DFL
    assert len(kg.data.read_video(tmp_path / "out.mp4")) == 30


def test_a_windows_console_is_not_redirected(monkeypatch):
    redirected = []
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "win32")
        patch.setattr("os.isatty", lambda fd: fd == 2)
        patch.setattr("os.dup2", lambda _, fd: redirected.append(fd))
        with suppress_output():
            pass
    assert redirected == [1, 1]
