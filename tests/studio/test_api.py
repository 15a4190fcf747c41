import errno
import io
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import keras_gesture as kg
from keras_gesture.data import landmarks
from keras_gesture.studio.server import StudioServer
from keras_gesture.training.feature_cache import get_feature_directory
from keras_gesture.utils.filesystem import get_cache_directory
from tests.helpers import start_python
from tests.studio import client
from tests.studio.client import draw_moving_square, list_files, run_studio
from tests.weights.test_hub import hub as hub


def test_uploads_are_stored_unchanged_in_the_layout_of_the_library(studio, video_bytes):
    photo = cv2.imencode(".png", np.zeros((8, 8, 3), "uint8"))[1].tobytes()
    for name, body in (("A.MP4", video_bytes), ("b.png", photo)):
        studio.send_request("api/upload", body, name=name, label="wave", person="Ann")
    samples = kg.data.read_catalog(studio.root).samples
    actual = {(x.label, x.person, Path(x.name).read_bytes()) for x in samples}
    assert actual == {("wave", "Ann", video_bytes), ("wave", None, photo)}
    for name, expected in (("a.mp4", "a.mp4: it is not a video"), ("a.txt", "a.txt is neither")):
        response = studio.send_request("api/upload", b"text", name=name, label="wave")
        assert response.parse_json()["error"].startswith(expected)
    assert list_files(studio.root) == ["wave/02.png", "wave/Ann/01.mp4"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Screencast 12:00:01.MP4", "Screencast 12_00_01.mp4"),
        ("手" * 200 + ".mp4", "手" * 48 + ".mp4"),
    ],
    ids=["colon", "long"],
)
def test_upload_names_are_sanitized(studio, video_bytes, name, expected):
    for label in ("wave", ""):
        assert studio.send_request("api/upload", video_bytes, name=name, label=label).status == 200
    assert list_files(studio.root) == ["wave/01.mp4"]
    assert [x["name"] for x in studio.get_state()["recordings"]] == [expected]


def test_previews_play_color_and_depth(studio, add_clips):
    add_clips("wave/01.mp4")
    depth = np.stack(
        [1000 + frame[..., :1].astype("uint16") for _, frame in draw_moving_square(1, (0, 1))]
    )
    kg.data.write_video(studio.root / "wave/02.mkv", depth)
    for clip_id in ("wave/01.mp4", "wave/02.mkv"):
        image = Image.open(
            io.BytesIO(studio.send_request("api/preview", clip=clip_id, size=64).body)
        )
        assert (image.format, image.size, image.n_frames) == ("WEBP", (64, 48), 12)


def test_long_video_is_cut_into_clips_all_or_nothing(studio, tmp_path):
    frames = [frame for _, frame in draw_moving_square(11, (2, 3), (7, 8.5))]
    kg.data.write_video(path := tmp_path / "long.mp4", frames)
    response = studio.send_request("api/upload", path.read_bytes(), name="long.mp4", label="wave")
    recording = response.parse_json()["recording"]
    studio.run_command("detect_segments", recording=recording)
    intervals = studio.wait_for_job()["result"]
    np.testing.assert_allclose(intervals, [(1.7, 3.3), (6.7, 8.8)], atol=0.15)

    segments = [{"start": 2, "end": 3, "label": "wave"}, {"start": 7, "end": 9, "label": "push"}]
    for invalid in ({"start": 12, "end": 13}, {"label": "a/b"}):
        parameters = {"segments": [*segments, segments[0] | invalid], "person": ""}
        studio.run_command("cut_segments", recording=recording, **parameters)
        assert studio.wait_for_job()["status"] == "failed"
        assert list_files(studio.root) == []
    studio.run_command("cut_segments", recording=recording, segments=segments, person="")
    assert studio.wait_for_job()["status"] == "done"
    clip = kg.data.read_video(studio.root / "push/01.mp4")
    assert len(clip) == pytest.approx(60, abs=1)
    assert np.abs(clip[0].astype(int) - frames[7 * 15]).mean() < 3


def test_full_disk_is_reported_and_leaves_no_partial_file(studio, video_bytes, monkeypatch):
    def rename_on_full_disk(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(Path, "rename", rename_on_full_disk)
    response = studio.send_request("api/upload", video_bytes, name="a.mp4", label="w", person="p")
    assert response.parse_json()["error"].startswith("The disk is full")
    assert not list(studio.root.rglob("*.mp4"))
    assert studio.get_state()["clips"] == []


def test_training_can_be_canceled_and_repeats_for_new_clips(studio, add_clips, fake_training):
    get_catalog, finish_training = fake_training
    add_clips("wave/01.mp4")
    assert "two classes" in studio.run_command("start_training", 400)["error"]
    add_clips("push/01.mp4")
    studio.run_command("add_class", label="empty")
    studio.run_command("start_training")
    assert list(get_catalog().class_names) == ["push", "wave"]
    studio.run_command("rename_class", label="wave", newLabel="hello")
    assert list(get_catalog().class_names) == ["hello", "push"]  # The edit restarted it.
    studio.run_command("cancel_job")
    assert studio.wait_for_job()["status"] == "canceled"
    assert studio.get_state()["results"] == []

    studio.run_command("start_training")
    get_catalog()
    add_clips("push/02.mp4")
    studio.run_command("start_training")
    finish_training(2)
    assert studio.wait_for_job()["status"] == "done"
    state = studio.get_state()
    assert ([x["clipCount"] for x in state["results"]], state["isStale"]) == ([3, 2], False)
    studio.run_command("move_clips", clips=["push/02.mp4"], label="hello")
    assert studio.get_state()["isStale"]


def test_caches_are_inside_the_directory_until_the_trash_is_emptied(
    studio, add_clips, fake_training, monkeypatch
):
    get_catalog, finish_training = fake_training
    sequence, cache_directory = np.zeros((1, 2, 21, 4), "float32"), studio.root / ".studio/cache"
    monkeypatch.setattr("keras_gesture.hands.sequences.track_frames", lambda *_: sequence)
    add_clips("push/01.mp4", "wave/01.mp4")
    studio.run_command("start_training")
    get_catalog()
    landmarks.track_with_cache([np.zeros((8, 8, 3), "uint8")], 1)
    assert len([*cache_directory.glob("hands/*.npy")]) == 1
    assert get_feature_directory() == cache_directory / "features"
    finish_training()
    studio.wait_for_job()
    assert get_feature_directory() == get_cache_directory() / "features"
    studio.run_command("empty_trash")
    assert not cache_directory.exists()


def test_model_survives_a_restart_and_is_pushed_privately(tmp_path, fake_training, hub):
    for label in ("push", "wave"):
        (tmp_path / "clips" / label).mkdir(parents=True)
        (tmp_path / "clips" / label / "01.mp4").write_text(label)
    with run_studio(tmp_path / "clips") as studio:
        fake_training[1]()
        studio.run_command("start_training")
        studio.wait_for_job()
    with run_studio(tmp_path / "clips") as studio:
        assert studio.get_state()["results"][0]["number"] == 1
        studio.run_command("push_model", repo="owner/gestures", isPublic=False)
        assert studio.wait_for_job()["error"] == ""
    assert hub.repos["owner/gestures"].private
    assert kg.class_names_of(kg.applications.load("hf://owner/gestures")) == ["push", "wave"]


def test_invalid_arguments_raise_at_startup(studio, tmp_path):
    with pytest.raises(OSError, match="already open in another studio"):
        StudioServer(studio.root, port=0)
    with pytest.raises(OSError, match="Choose another --port"):
        StudioServer(tmp_path / "other", studio.address.port)
    (tmp_path / "splits/train").mkdir(parents=True)
    with pytest.raises(ValueError, match="contains splits"):
        StudioServer(tmp_path / "splits", port=0)


def test_killed_command_keeps_saved_and_deleted_clips(tmp_path, video_bytes):
    code = "import sys, keras_gesture.cli as cli; cli.main(sys.argv[1:])"
    with start_python(code, "studio", tmp_path, "--port", 0, "--no-browser") as process:
        try:
            studio = client.Client(process.stdout.readline().strip())
            for _ in range(2):
                studio.send_request("api/upload", video_bytes, name="a.mp4", label="wave")
            studio.run_command("delete_clips", clips=["wave/02.mp4"])
        finally:
            process.kill()
    with run_studio(tmp_path) as studio:
        assert [clip["id"] for clip in studio.get_state()["clips"]] == ["wave/01.mp4"]
    assert [x.read_bytes() for x in tmp_path.glob(".studio/trash/*/wave/02.mp4")] == [video_bytes]
