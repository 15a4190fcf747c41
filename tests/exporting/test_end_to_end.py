"""Exports the bundled recognizer to ONNX once, and runs it on real videos, also in Chromium."""

import json
import re
import shutil

import pytest

import keras_gesture as kg
from keras_gesture.cli import main
from keras_gesture.exporting.web import write_site
from tests.browser import open_page, serve_directory, write_camera_file
from tests.exporting.steps import CLIP_NAMES, assert_any_frame_size_runs, copy_clips
from tests.exporting.web.sites import BLANK_PAGE, copy_runtime

CLIP_FPS, CAMERA_FPS = 15, 3
TIMEOUT_MS = 400_000  # It includes loading the model, which takes minutes on a loaded machine.

# Each processed frame advances the time equally, so a loaded machine causes no gap in the stream.
USE_FIXED_TIME_STEP = """{
    const { postMessage } = Worker.prototype;
    let frameCount = 0;
    Worker.prototype.postMessage = function (request, transfer) {
        postMessage.call(this, { ...request, time: frameCount++ / 10 }, transfer);
    };
}"""
# Seeks to each frame after the previous one is processed, so that none is dropped.
RECOGNIZE_FILE = """async ([frameCount, fps, timeoutMs]) => {
    const { Recognizer } = await import("./recognizer.js");
    const [recognizer, labels] = [await Recognizer.load(), []];
    const video = document.querySelector("video");
    const url = URL.createObjectURL(await (await fetch("clip.mp4")).blob());
    return new Promise((resolve, reject) => {
        setTimeout(reject, timeoutMs, new Error(`Timed out after ${timeoutMs} ms.`));
        recognizer.on("error", reject);
        recognizer.on("gesture", ({ label }) => labels.push(label));
        recognizer.on("frame", ({ time }) => {
            const nextIndex = Math.round(time * fps) + 1;
            if (nextIndex === frameCount) resolve(labels);
            else video.currentTime = (nextIndex + 0.25) / fps;
        });
        recognizer.start(video);
        video.src = url;
    });
}"""


@pytest.fixture
def export_directory(footage, hand_networks, tmp_path_factory, capsys):
    """Holds step.onnx, site and report.json. The first test that requests it runs the export."""
    directory = tmp_path_factory.getbasetemp() / "bundled_step"
    if not (directory / "report.json").exists():
        clips_directory = copy_clips(footage, CLIP_NAMES, tmp_path_factory.mktemp("clips"))
        options = "-o", directory / "step.onnx", "--web", directory / "site"
        options += "--data", clips_directory, "--json"
        assert main(["export", "gesturenet.hands", *map(str, options)]) == 0
        (directory / "report.json").write_text(capsys.readouterr().out)
    return directory


@pytest.fixture
def site_directory(export_directory, tmp_path):
    """The exported site, with its own runtime and blank.html."""
    directory = shutil.copytree(export_directory / "site", tmp_path / "site")
    copy_runtime(directory / "onnxruntime")
    write_site(directory / "model.onnx", directory)
    (directory / "blank.html").write_text(BLANK_PAGE)
    return directory


def test_onnx_step_recognizes_real_gestures(export_directory):
    report = json.loads((export_directory / "report.json").read_text())
    assert (report["agreement"], report["accuracy"], report["precision"]) == (1, 1, "float16")
    assert_any_frame_size_runs(export_directory / "step.onnx")


def test_onnx_step_is_small_and_has_standard_ops(export_directory):
    import onnx

    from keras_gesture.exporting.hand_networks import iterate_graphs

    path = export_directory / "step.onnx"
    assert path.stat().st_size <= 10e6
    assert (export_directory / "site/model.onnx").read_bytes() == path.read_bytes()
    proto = onnx.load(path)
    nodes = [node for graph in iterate_graphs(proto.graph) for node in graph.node]
    assert {node.domain for node in nodes} == {""}
    branches = [branch.g for node in nodes if node.op_type == "If" for branch in node.attribute]
    conditional_types = [node.op_type for graph in branches for node in graph.node]
    # Only the palm detector has PReLUs.
    assert conditional_types.count("PRelu") == [node.op_type for node in nodes].count("PRelu") > 0
    metadata = json.loads(path.with_suffix(".json").read_text())
    assert [json.loads(entry.value) for entry in proto.metadata_props] == [metadata]
    assert len(metadata["thresholds"]) == len(metadata["labels"])
    assert metadata["background"] == "background"


def test_demo_page_shows_one_event_for_a_held_pose(site_directory, footage, tmp_path):
    """Every frame of the camera shows the pose, so the result is the same if any are dropped."""
    clip = kg.data.read_video(footage / "webcam/train" / CLIP_NAMES[1])
    frames = clip[len(clip) // 2 :][:3]
    camera_file = write_camera_file(tmp_path / "camera.y4m", frames, CAMERA_FPS)
    with serve_directory(site_directory) as url, open_page(f"{url}blank.html", camera_file) as page:
        page.add_init_script(USE_FIXED_TIME_STEP)
        page.goto(url)
        two_seconds_or_more = re.compile(r"thumbs_up · ([2-9]|\d\d+)\.")
        page.locator("#caption", has_text=two_seconds_or_more).wait_for(timeout=TIMEOUT_MS)
        page.screenshot(path=tmp_path / "page.png")
        assert page.locator("#events .label").all_text_contents() == ["thumbs_up"]


def test_module_emits_one_event_for_a_swipe(site_directory, footage):
    clip = kg.data.read_video(footage / "webcam/train" / CLIP_NAMES[0])
    frames = [*clip, *[clip[-1]] * CLIP_FPS]  # The module does not flush at the end.
    kg.data.write_video(site_directory / "clip.mp4", frames, CLIP_FPS)
    with serve_directory(site_directory) as url, open_page(f"{url}blank.html") as page:
        labels = page.evaluate(RECOGNIZE_FILE, [len(frames), CLIP_FPS, TIMEOUT_MS])
    assert labels == ["swipe_left"]
