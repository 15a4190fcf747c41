import re

import av
import cv2
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import video
from tests.data.videos import encode_video, make_numbered_frames, read_frame_numbers

FORMATS = {
    "h264.mp4": {},
    "h264.mov": {},
    "h264.avi": {},
    "h264.ts": {"format": "mpegts"},
    "raw.h264": {},
    "fragmented.mp4": {"options": {"movflags": "frag_keyframe+empty_moov"}},
    "10 bit.mp4": {"codec": "libx265", "pix_fmt": "yuv420p10le"},
    "mpeg4.avi": {"codec": "mpeg4"},
    "mjpeg.avi": {"codec": "mjpeg", "pix_fmt": "yuvj420p"},
    "browser.webm": {"codec": "libvpx", "options": {"live": "1"}},
    "gray.mkv": {"codec": "ffv1", "pix_fmt": "gray"},
    "alpha.mov": {"codec": "qtrle", "pix_fmt": "argb"},
    "animated.gif": {"codec": "gif", "pix_fmt": "rgb8"},
    "жест 100%d #1.mp4": {},
}


@pytest.mark.parametrize("name", FORMATS)
def test_sequential_and_random_access_decoding(name, tmp_path):
    path = encode_video(tmp_path / name, make_numbered_frames(range(160)), **FORMATS[name])
    frames = kg.data.read_video(path)
    assert (frames.dtype, frames.shape) == ("uint8", (160, 32, 72, 3))
    assert read_frame_numbers(frames) == list(range(160))
    opened, indices = video.open_video(path), [3, 49, 50, 131, 159]
    assert read_frame_numbers(list(opened.iterate_frames(np.array(indices)))) == indices
    assert opened.times[-1] == pytest.approx(160 / 25, abs=0.05)


@pytest.mark.parametrize("degrees", [90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_display_rotation_is_applied(degrees, mirrored, tmp_path):
    frames = np.zeros((2, 32, 48, 3), "uint8")
    frames[:, :16, :16] = 255
    path = tmp_path / "phone.mp4"
    encode_video(
        path, frames, configure_stream=lambda s: s.set_display_rotation(degrees, hflip=mirrored)
    )
    expected = np.rot90(frames, degrees // 90, axes=(1, 2))[:, :, :: -1 if mirrored else 1]
    np.testing.assert_array_equal(kg.data.read_video(path) > 127, expected > 127)


def test_colors_odd_dimensions_and_resolution_changes_are_decoded(tmp_path):
    color = np.full((5, 33, 47, 3), (200, 90, 30), "uint8")
    odd = kg.data.read_video(encode_video(tmp_path / "odd.mp4", color, pix_fmt="yuv444p"))
    np.testing.assert_allclose(odd, color, atol=3)
    parts = [
        encode_video(
            tmp_path / f"{n}.h264", make_numbered_frames(range(n, n + 5), height, width)
        ).read_bytes()
        for n, height, width in [(0, 32, 72), (5, 64, 144)]
    ]
    (tmp_path / "both.h264").write_bytes(b"".join(parts))
    assert read_frame_numbers(kg.data.read_video(tmp_path / "both.h264")) == list(range(10))


def test_16_bit_depth_is_preserved_by_every_source_type(tmp_path):
    depth = np.random.default_rng(0).integers(0, 2**16, (11, 9, 7, 1), "uint16")
    np.save(tmp_path / "stack.npy", depth[..., 0])
    for suffix, save in [("png", cv2.imwrite), ("npy", np.save)]:
        (tmp_path / suffix).mkdir()
        for n, frame in enumerate(depth):
            save(str(tmp_path / suffix / f"{n}.{suffix}"), frame[..., 0])
    video_path = encode_video(tmp_path / "depth.mkv", depth, "ffv1", "gray16le")
    for source in (video_path, tmp_path / "stack.npy", tmp_path / "png", tmp_path / "npy", depth):
        actual = kg.data.read_video(source)
        assert actual.dtype == "uint16"
        np.testing.assert_array_equal(actual, depth)


def test_images_are_read_as_rgb_in_natural_order(tmp_path):
    for n in range(12):
        cv2.imwrite(str(tmp_path / f"frame{n}.PNG"), np.full((4, 6, 4), (0, 9, n, 255), "uint8"))
    (tmp_path / "._frame1.png").write_text("macOS")
    (tmp_path / "notes.txt").write_text("a note")
    assert kg.data.read_video(tmp_path)[:, 0, 0].tolist() == [[n, 9, 0] for n in range(12)]


def test_non_utf8_metadata_is_ignored(tmp_path):
    path = encode_video(
        tmp_path / "a.mkv",
        make_numbered_frames(range(3)),
        configure_stream=lambda s: s.metadata.update(title="cafe"),
    )
    path.write_bytes(path.read_bytes().replace(b"cafe", "café".encode("latin-1")))
    assert read_frame_numbers(kg.data.read_video(path)) == [0, 1, 2]


def test_incorrect_header_frame_count_is_ignored(tmp_path):
    path = encode_video(tmp_path / "wrong_header.avi", make_numbered_frames(range(30)), "mpeg4")
    data = bytearray(path.read_bytes())
    for tag, offset in [(b"avih", 24), (b"strh", 40)]:
        data[data.index(tag) + offset] = 43
    path.write_bytes(data)
    assert av.open(str(path)).streams.video[0].frames == 43
    assert read_frame_numbers(kg.data.read_video(path)) == list(range(30))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("a.mp4", {}),
        ("a.mp4", FORMATS["fragmented.mp4"]),
        ("a.mkv", {}),
        ("a.avi", {"codec": "mpeg4"}),
        ("a.gif", FORMATS["animated.gif"]),
    ],
)
@pytest.mark.parametrize("kept_fraction", [0.5, 0.9])
def test_truncated_file_raises(name, options, kept_fraction, tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (30, 32, 32, 3), "uint8")
    path = encode_video(tmp_path / name, noise, **options)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * kept_fraction)])
    with pytest.raises(kg.data.VideoError, match=f"{name}: the file is truncated"):
        kg.data.read_video(path)


def test_invalid_source_errors_state_path_and_cause(tmp_path):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "text.mp4").write_text("not a video")
    (tmp_path / "empty_directory").mkdir()
    (tmp_path / "jpegs").mkdir()
    jpeg = cv2.imencode(".jpg", np.random.default_rng(0).integers(0, 256, (64, 64, 3), "uint8"))[1]
    (tmp_path / "jpegs" / "1.jpg").write_bytes(jpeg[: len(jpeg) // 2])
    np.save(tmp_path / "floats.npy", np.zeros((2, 8, 8, 3)))
    np.save(tmp_path / "pickle.npy", np.array([{}]), allow_pickle=True)
    causes = {
        "empty.mp4": "is empty",
        "text.mp4": "not a video",
        "empty_directory": "no images",
        "jpegs": "truncated",
        "floats.npy": "range of float64",
        "pickle.npy": "not a numeric array",
        "missing.mp4": "no such file",
    }
    for name, cause in causes.items():
        with pytest.raises((ValueError, OSError), match=f"{re.escape(name)}.*{cause}"):
            kg.data.read_video(tmp_path / name)


def test_playlist_entries_are_not_opened(tmp_path):
    encode_video(tmp_path / "private.mp4", make_numbered_frames(range(3)))
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile private.mp4\n")
    with pytest.raises(kg.data.VideoError, match=r"list\.mp4"):
        kg.data.read_video(tmp_path / "list.mp4")


def test_video_over_memory_limit_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(video, "MAX_BYTES", 50_000)
    with pytest.raises(kg.data.VideoError, match="its 30 frames would take"):
        kg.data.read_video(encode_video(tmp_path / "long.mp4", make_numbered_frames(range(30))))


def test_recorded_color_and_depth_videos_are_decoded(footage):
    color = kg.data.read_video(footage / "air-strokes/train/left/01.mp4")
    depth = kg.data.read_video(footage / "utd-depth/train/clap/s1_t1.mkv")
    assert (color.dtype, color.shape[1:]) == ("uint8", (192, 256, 3))
    assert (depth.dtype, depth.shape[1:]) == ("uint16", (80, 80, 1))
    assert depth.max() > 1000
