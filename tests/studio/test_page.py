"""Drives the page in Chromium, with a video file as its camera."""

import re
import shutil
import time
from types import SimpleNamespace

import pytest

import keras_gesture as kg
from keras_gesture.studio import workspace
from tests.browser import open_page, require_browser_dependency, write_camera_file
from tests.exporting.web.fake_step import write_fake_step
from tests.studio.client import TIMEOUT_SECONDS, draw_moving_square, list_files, run_studio


@pytest.fixture(scope="module")
def expect():
    try:
        from playwright.sync_api import expect
    except ImportError:
        require_browser_dependency(False, "needs playwright")
    return expect


@pytest.fixture(scope="module")
def camera_file(tmp_path_factory):
    frames = [frame for _, frame in draw_moving_square(4, (0, 4), fps=10)]
    return write_camera_file(tmp_path_factory.mktemp("camera") / "camera.y4m", frames, 10)


def click_button(scope, name):
    scope.get_by_role("button", name=name, exact=True).click()


def open_step(page, name):
    page.get_by_role("navigation").get_by_role("link", name=name).click()


def download_file(page, name, directory):
    """Returns the downloaded file, or fails as soon as the page shows an error."""
    downloads, deadline = [], time.monotonic() + TIMEOUT_SECONDS
    page.on("download", lambda download: downloads.append(download))
    click_button(page, f"Download {name}")
    while not downloads:
        assert page.locator(".toast.error").all_inner_texts() == []
        assert time.monotonic() < deadline
        page.wait_for_timeout(250)
    downloads[0].save_as(path := directory / downloads[0].suggested_filename)
    return path


def test_from_an_empty_directory_to_an_export(studio, live_detector, camera_file, expect, tmp_path):
    for seconds in (1, 2):  # The camera's square moves horizontally, and these vertically.
        frames = [frame.swapaxes(0, 1).copy() for _, frame in draw_moving_square(seconds, (0, 2))]
        kg.data.write_video(tmp_path / f"files/{seconds}.mp4", frames)
    with open_page(studio.url, camera_file) as page:
        page.get_by_label("New gesture").fill("wave")
        click_button(page, "Add")
        page.get_by_label("Person").fill("Ann")
        page.get_by_label("Length").select_option("2")
        expect(page.get_by_text("without a hand skeleton")).to_be_visible()
        click_button(page, "Record")
        expect(page.get_by_text("1 clip of wave")).to_be_visible()
        click_button(page, "Retake")
        expect(page.get_by_text("Deleted 1 clip.")).to_be_visible()
        page.get_by_role("radio", name="background").check()
        page.locator("[type=file]").first.set_input_files([*tmp_path.glob("files/*.mp4")])
        expect(page.get_by_text("2 clips of background")).to_be_visible()
        expected = ["background/Ann/01.mp4", "background/Ann/02.mp4", "wave/Ann/02.mp4"]
        assert list_files(studio.root) == expected

        open_step(page, "Train")
        click_button(page, "Train")
        expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        assert studio.wait_for_job()["error"] == ""
        expect(page.get_by_text("Training 1 · 3 clips")).to_be_visible()

        open_step(page, "Try it")
        expect(page.locator(".scores")).to_contain_text(re.compile("background.*%wave.*%"))
        click_button(page.get_by_role("group", name="Missed gesture"), "wave")
        expect(page.get_by_role("button", name="Cancel")).to_be_visible()
        open_step(page, "Train")
        assert studio.wait_for_job()["error"] == ""
        expect(page.locator(".results section")).to_contain_text(["4 clips", "3 clips"])
        cell = page.get_by_role("link", name="of wave predicted as").first
        clip_count = int(cell.inner_text())
        cell.click()
        expect(page.locator(".clip strong")).to_have_text(["wave"] * clip_count)

        open_step(page, "Export")
        model_path = download_file(page, "gestures.keras", tmp_path)
    model = kg.applications.load(model_path)
    assert kg.predict(model, studio.root / "wave/Ann/02.mp4")[0][0] == "wave"


def test_stream_file_and_web_page_are_downloaded(
    studio, add_clips, fake_training, expect, monkeypatch, tmp_path
):
    """A small step replaces the conversion, which takes minutes and has its own tests."""
    step_bytes, exports = write_fake_step(tmp_path / "step.onnx").read_bytes(), []

    def export(model, path, precision, stream):
        exports.append((kg.class_names_of(model), precision, stream))
        path.write_bytes(step_bytes)

    monkeypatch.setattr(kg, "export", export)
    add_clips("push/01.mp4", "wave/01.mp4")
    fake_training[1](2)
    studio.run_command("start_training")
    with open_page(f"{studio.url}#export") as page:
        expect(page.get_by_text("need a live detector")).to_be_visible()
        expect(page.get_by_role("button", name="gestures.onnx")).to_be_disabled()
        studio.wait_for_job()
        monkeypatch.setattr(workspace, "find_detector", lambda _: object())
        studio.run_command("start_training")
        assert download_file(page, "gestures.onnx", tmp_path).read_bytes() == step_bytes
        shutil.unpack_archive(download_file(page, "gestures-web.zip", tmp_path), tmp_path / "site")
    assert (tmp_path / "site/index.html").exists()
    assert (tmp_path / "site/model.onnx").read_bytes() == step_bytes
    assert exports == [(["push", "wave"], precision, True) for precision in ("float32", "float16")]


def test_one_click_saves_a_wrong_event_and_retrains(
    studio, add_clips, fake_training, camera_file, expect, monkeypatch
):
    def create_recognizer(_):
        def push(frame, timestamp):
            times.append(timestamp)
            is_due = len(times) == 10
            return [kg.streaming.Event("wave", 0.9, times[-5], timestamp)] if is_due else []

        times = []
        return SimpleNamespace(push=push, hands=[], rejection=None, scores={}, thresholds={})

    monkeypatch.setattr(kg.streaming, "Recognizer", create_recognizer)
    add_clips("push/01.mp4", "wave/01.mp4")
    fake_training[1](2)
    studio.run_command("start_training")
    with open_page(f"{studio.url}#live", camera_file) as page:
        event = page.locator(".event").last
        expect(event).to_contain_text("wave90%")
        click_button(event, "push")
        expect(page.get_by_text("The retrained model is now running.")).to_be_visible()
    assert [result["clipCount"] for result in studio.get_state()["results"]] == [3, 2]
    assert kg.data.read_video(studio.root / "push/02.mp4").shape[1:] == (96, 128, 3)


def test_review_by_keyboard_with_markup_in_labels_and_a_second_tab(studio, add_clips, expect):
    markup = "<img src=x>&amp;"
    add_clips(f"{markup}/01.mp4", "constructor/01.mp4", "constructor/02.mp4")
    original_files = list_files(studio.root)
    moved_preview = "404.*api/preview"  # A clip may be moved while its preview is requested.
    with open_page(
        f"{studio.url}#review", expected_errors=[moved_preview, "400.*rename_class"]
    ) as page:
        other_page = page.context.new_page()
        other_page.goto(page.url)
        labels = page.locator(".clip strong")
        expect(labels).to_have_text([markup, "constructor", "constructor"])
        for key in ("ArrowRight", "ArrowRight", "1"):
            page.keyboard.press(key)
        expect(other_page.locator(".clip strong")).to_have_text([markup, markup, "constructor"])
        expect(labels).to_have_text([markup, markup, "constructor"])
        for key in ("Control+a", "Delete"):
            page.keyboard.press(key)
        expect(page.get_by_text("No clips yet")).to_be_visible()
        page.reload()
        click_button(page, "Undo")
        expect(labels).to_have_count(3)
        page.keyboard.press("Control+z")
        expect(labels).to_have_text([markup, "constructor", "constructor"])
        assert list_files(studio.root) == original_files

        page.get_by_role("link", name="constructor").click()
        click_button(page, "Rename gesture")
        page.get_by_role("textbox", name="Name").fill("a/b")
        click_button(page, "Rename")
        expect(page.get_by_role("dialog")).to_contain_text("not a valid name")
        page.get_by_role("textbox", name="Name").fill("#1 & 2")
        click_button(page, "Rename")
        expect(labels).to_have_text(["#1 & 2"] * 2)
        click_button(page, "Open #1 & 2/01.mp4")
        page.get_by_role("textbox", name="Name").fill("best")
        click_button(page, "Save")
        expect(page.get_by_role("dialog")).to_have_count(0)
    assert list_files(studio.root) == ["#1 & 2/02.mp4", "#1 & 2/best.mp4", f"{markup}/01.mp4"]


def test_timeline_without_a_camera_until_the_server_stops(tmp_path, expect):
    frames = [frame for _, frame in draw_moving_square(10, (1, 2))]
    kg.data.write_video(tmp_path / "long.mp4", frames)
    (tmp_path / "clips/wave").mkdir(parents=True)
    errors = ["ERR_CONNECTION", "ERR_EMPTY_RESPONSE"]
    with (
        run_studio(tmp_path / "clips") as studio,
        open_page(studio.url, allow_camera=False, expected_errors=errors) as page,
    ):
        expect(page.get_by_text("The camera is unavailable")).to_be_visible()
        page.locator("[type=file]").last.set_input_files(tmp_path / "long.mp4")
        click_button(page, "Find gestures")
        page.get_by_label("Gesture of segment 1").select_option("wave")
        box = page.locator(".timeline").bounding_box()
        for start, end in ((0.5, 0.6), (0.6, 0.8)):  # The second drag moves an edge.
            page.mouse.move(box["x"] + start * box["width"], y := box["y"] + 10)
            page.mouse.down()
            page.mouse.move(box["x"] + end * box["width"], y)
            page.mouse.up()
        page.reload()
        click_button(page, "Save 2 clips")
        expect(page.get_by_text("Saved 2 clips.")).to_be_visible()
        studio.server.stop()
        expect(page.get_by_role("alert")).to_contain_text("The studio has stopped")
    seconds = [len(kg.data.read_video(x)) / 30 for x in sorted(tmp_path.glob("clips/wave/*"))]
    assert seconds == pytest.approx([1.6, 3], abs=0.2)
