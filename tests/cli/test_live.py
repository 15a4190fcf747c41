"""`live` and `record`, with a file as the camera. The windows run under Xvfb."""

import json
import os
import runpy
import shutil
import subprocess

import numpy as np
import pytest
from PIL import Image, ImageGrab

import keras_gesture as kg
from keras_gesture.streaming import live, window
from tests.helpers import ROOT
from tests.streaming.fake_models import (
    LEFT_RIGHT_KEYFRAMES,
    build_rule_based_model,
    render_square_video,
)

SHORT_CLIP_ARGUMENTS = "--seconds", 0.4, "--countdown", 0


@pytest.fixture(scope="module")
def video_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "source.mp4"
    keyframes = [*LEFT_RIGHT_KEYFRAMES, (12, 0.8, 0.5)]
    kg.data.write_video(path, (frame for _, frame in render_square_video(keyframes, 10)), 10)
    return path


@pytest.fixture(autouse=True)
def _use_fake_model_without_display(monkeypatch):
    monkeypatch.setattr(kg.applications, "load", lambda _: build_rule_based_model())
    monkeypatch.delenv("DISPLAY", raising=False)


@pytest.fixture(scope="module")
def xvfb(require_dependency):
    require_dependency(shutil.which("Xvfb"), "needs Xvfb")
    read_fd, write_fd = os.pipe()
    # Xvfb must outlive Tk, which exits the process if it loses its display.
    command = ["Xvfb", "-displayfd", str(write_fd), "-terminate", "-screen", "0", "700x700x24"]
    subprocess.Popen(
        command, pass_fds=[write_fd], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    os.close(write_fd)
    with os.fdopen(read_fd) as pipe:
        return f":{pipe.readline().strip()}"


@pytest.fixture
def frame_callbacks(xvfb, monkeypatch):
    """A dict of callbacks by frame index, each called with (root, frame) after it is shown."""
    monkeypatch.setenv("DISPLAY", xvfb)
    callbacks, show, count = {}, window.Window.show, iter(range(10**6))

    def show_and_call_back(self, frame):
        keys = show(self, frame)
        callbacks.get(next(count), lambda *_: None)(self._root, frame)
        return keys

    monkeypatch.setattr(window.Window, "show", show_and_call_back)
    return callbacks


def press_key(key):
    return lambda root, _: root.event_generate(f"<Key-{key}>")


def test_live_prints_json_events_and_writes_an_annotated_video(run_cli, video_path, tmp_path):
    out, err = run_cli(
        "live", "fake", "--source", video_path, "--json", "-o", tmp_path / "annotated.mp4"
    )
    events = [json.loads(line) for line in out.splitlines()]
    assert [(*event, event["label"]) for event in events] == [
        ("label", "score", "start", "end", label) for label in ("left", "right")
    ]
    assert not err
    annotated = kg.data.video.open_video(tmp_path / "annotated.mp4")
    assert annotated.times[-1] == pytest.approx(12, abs=0.1)
    before, after = (
        frame[10:26, 60:200].mean(axis=(0, 1))
        for frame in annotated.iterate_frames(np.array([5, 80]))
    )
    assert after[1] > before[1] + 80  # The green bar of the top score.


def test_without_a_display_live_continues_and_record_raises(run_cli, video_path, tmp_path):
    out, err = run_cli("live", "fake", "--source", video_path)
    assert "without a preview" in err
    assert len(out.splitlines()) == 2
    assert (
        "--no-window" in run_cli("record", tmp_path, "wave", "--source", video_path, status=1).err
    )


def test_keyboard_interrupt_finalizes_the_output_video(video_path, tmp_path):
    def interrupt(_):
        raise KeyboardInterrupt

    recognizer = kg.streaming.Recognizer(build_rule_based_model())
    with pytest.raises(KeyboardInterrupt):
        live.run_live(
            recognizer, kg.streaming.open_source(video_path), interrupt, output=tmp_path / "a.mp4"
        )
    assert kg.data.video.open_video(tmp_path / "a.mp4").times[-1] == pytest.approx(2.4, abs=0.2)


def test_preview_is_mirrored_and_quits_on_q(run_cli, video_path, frame_callbacks, xvfb):
    images = []

    def capture_screen(root, frame):
        root.winfo_pointerxy()  # A round trip that flushes pending X requests.
        images.extend([np.array(ImageGrab.grab((0, 0, 640, 640), xdisplay=xvfb)), frame])

    frame_callbacks.update({27: capture_screen, 28: press_key("q")})
    assert run_cli("live", "fake", "--source", video_path, "--mirror-preview").out.split()[
        4::6
    ] == ["left"]
    assert (images[0] == images[1]).all()
    assert images[0][320, 512].min() > 200  # The square, which is on the left in the file.


def test_record_retakes_and_adds_missing_clips_without_overwriting(
    run_cli, video_path, frame_callbacks, tmp_path
):
    (tmp_path / "Wave").mkdir()
    (tmp_path / "Wave/02.mp4").write_text("existing")
    frame_callbacks[10] = press_key("r")
    run_cli("record", tmp_path, "wave", "--source", video_path, "--clips", 2, *SHORT_CLIP_ARGUMENTS)
    paths = sorted(str(path.relative_to(tmp_path)) for path in tmp_path.glob("*/*"))
    assert paths == ["Wave/02.mp4", "Wave/03.mp4", "background/01.mp4", "background/02.mp4"]
    assert (tmp_path / "Wave/02.mp4").read_text() == "existing"
    retaken = kg.data.read_video(tmp_path / "Wave/03.mp4")
    assert 12 <= len(retaken) <= 17
    assert retaken[0, 32, 56].max() < 100  # The discarded clip had the square here.


def test_record_keeps_complete_clips_when_the_source_ends(run_cli, video_path, tmp_path):
    log = run_cli(
        "record",
        tmp_path,
        "a",
        "--source",
        video_path,
        "--no-window",
        *SHORT_CLIP_ARGUMENTS,
        status=1,
    ).err
    assert "source ended" in log
    assert log.count("Saved") == len(kg.data.read_catalog(tmp_path).samples) == 6


def test_invalid_arguments_raise_early(run_cli, video_path, tmp_path):
    commands_by_error = {
        "is not a valid name": ["record", tmp_path, "../up"],
        "Name the gestures": ["record", tmp_path],
        "missing.mp4: there is no such": ["live", "fake", "--source", "missing.mp4", "--json"],
        "would overwrite the input": ["live", "fake", "--source", video_path, "-o", video_path],
        "requires --stream": ["evaluate", "fake", tmp_path, "--pause", 1],
    }
    for message, command in commands_by_error.items():
        assert message in run_cli(*command, status=1).err
    assert not list(tmp_path.iterdir())


def test_slideshow_example_follows_swipes(xvfb, tmp_path, monkeypatch, capsys):
    monkeypatch.undo()
    monkeypatch.setenv("DISPLAY", xvfb)
    for name in "abc":
        Image.new("RGB", (8, 8)).save(tmp_path / f"{name}.png")
    swipes = kg.data.synthetic.Recording(
        ["swipe_right", "swipe_right", "swipe_left"], view="wearer"
    )
    kg.data.write_video(tmp_path / "swipes.mp4", (frames["rgb"] for _, frames in swipes))
    monkeypatch.setattr("sys.argv", ["example", str(tmp_path), str(tmp_path / "swipes.mp4")])
    runpy.run_path(str(ROOT / "examples/slideshow.py"))
    assert capsys.readouterr().out.split() == ["a.png", "b.png", "c.png", "b.png"]
