"""The hands modality and the hand crop, with a tracker that follows a white square."""

import cv2
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import landmarks
from keras_gesture.data.readers.directories import ModalityFileResolver
from keras_gesture.data.recording import Recording
from keras_gesture.hands import sequences
from keras_gesture.streaming.sources import read_sample_frames

OFFSETS = np.random.default_rng(0).uniform(-1, 1, (21, 2))
OFFSETS[:3] = (0, 0), (-1, -1), (1, 1)


def render_square(height=120, width=200, start=(70, 50), end=(120, 70), radius=8, frames=20):
    video = np.zeros((frames, height, width, 3), "uint8")
    for frame, (x, y) in zip(video, np.linspace(start, end, frames).astype(int), strict=True):
        frame[y - radius : y + radius, x - radius : x + radius] = 255
    return video


def locate_square(frame):
    """Returns the square's (x, y) center and half width in pixels, or None."""
    points = np.argwhere(frame[..., 0] > 127)[:, ::-1] + 0.5
    return (points.mean(axis=0), (np.ptp(points[:, 0]) + 1) / 2) if len(points) else None


@pytest.fixture
def tracked_counts(monkeypatch, tmp_path):
    """Replaces the tracker, and returns a list that receives each call's frame count."""

    def track_square(frames, _times):
        counts.append(len(frames))
        sequence, size = np.zeros((len(frames), 2, 21, 4), "float32"), frames[0].shape[1::-1]
        for hands, square in zip(sequence, map(locate_square, frames), strict=True):
            if square:
                pixels = square[0] + square[1] * OFFSETS
                hands[0, :, :2], hands[0, :, 3] = (pixels - np.divide(size, 2)) / max(size), 1
        return sequence

    counts = []
    monkeypatch.setattr(sequences, "track_frames", track_square)
    monkeypatch.setattr(landmarks, "get_video_cache_directory", lambda: tmp_path / "cache")
    return counts


def read_clip(source, **fields):
    return Recording(kg.data.Sample({"": source}), kg.ClipSpec(**fields)).read_center_clip()


@pytest.mark.parametrize("crop", ["center", "hand"])
def test_landmarks_stay_on_the_pixels_under_augmentation(crop, tracked_counts):
    catalog = kg.data.Catalog([kg.data.Sample({"rgb": render_square()}, "a")], ["a"])
    options = {"crop": "square", "light": 0, "flip": [], "reverse": []}
    clips = kg.data.from_directory(
        catalog,
        clip=kg.ClipSpec(8, 96, ("rgb", "hands"), crop=crop),
        training=True,
        augmentation=kg.data.Augmentation(**options),
    ).clips
    errors, first_positions = [], []
    for epoch in range(20):
        clip, _ = clips.get_example(0, epoch)
        first_positions.append(clip["hands"][0, 0, 0, 0])
        for frame, hands in zip(clip["rgb"], clip["hands"], strict=True):
            if np.abs(hands[0, 1:3, :2]).max() < 0.5:  # The square is not cut off.
                errors.append(locate_square(frame)[0] - (hands[0, 0, :2] + 0.5) * 96)
    assert len(errors) > 60
    assert np.abs(errors).max() < 2
    assert min(first_positions) < -0.1 < 0.1 < max(first_positions)
    assert tracked_counts == [12]


@pytest.mark.parametrize(
    "padding", [((60, 60), (100, 100)), ((150, 90), (0, 0)), ((0, 0), (0, 700))]
)
def test_hand_crop_does_not_depend_on_padding(padding, tracked_counts):
    video = render_square()
    expected, actual = (
        read_clip(x, size=64, modalities=("rgb", "hands"), crop="hand")
        for x in (video, np.pad(video, [(0, 0), *padding, (0, 0)]))
    )
    np.testing.assert_allclose(actual["hands"], expected["hands"], atol=1e-4)
    assert np.abs(actual["rgb"].astype(int) - expected["rgb"]).mean() < 2
    assert locate_square(actual["rgb"][0])[1] == pytest.approx(64 * 8 / (62 + 1.2 * 16), abs=1)


def test_hand_crop_without_hands_covers_the_changing_pixels(tracked_counts):
    gray = np.pad(render_square() // 3, [(0, 0), (100, 100), (60, 60), (0, 0)])
    frames = read_clip(gray, size=64, crop="hand")["rgb"] * np.uint8(3)
    assert locate_square(frames[0])[0][0] < 14
    assert locate_square(frames[-1])[0][0] > 50
    static = np.arange(64 * 64 * 3).reshape(1, 64, 64, 3).astype("uint8") // 3
    np.testing.assert_array_equal(read_clip(static, frames=1, size=64, crop="hand")["rgb"], static)


def test_cache_is_keyed_by_content_and_survives_corruption(tracked_counts, tmp_path):
    for name, video in {"a": render_square(), "b": render_square(end=(70, 90))}.items():
        np.save(tmp_path / f"{name}.npy", video)
    expected = read_clip(tmp_path / "a.npy", modalities="hands")["hands"]
    copy = read_clip((tmp_path / "a.npy").rename(tmp_path / "c.npy"), modalities="hands")["hands"]
    np.testing.assert_array_equal(copy, expected)
    assert len(tracked_counts) == 1
    (entry,) = (tmp_path / "cache/hands").glob("*.npy")
    entry.write_bytes(entry.read_bytes()[:200])
    np.testing.assert_array_equal(read_clip(render_square(), modalities="hands")["hands"], expected)
    changed = read_clip((tmp_path / "b.npy").replace(tmp_path / "c.npy"), modalities="hands")
    assert changed["hands"][-1, 0, 0, 1] == pytest.approx((89 - 60) / 200, abs=0.01)
    assert len(tracked_counts) == 3


def test_hand_frames_sets_the_length_of_the_hands_stream_only(tracked_counts):
    video = render_square(frames=96)
    clip = read_clip(video, frames=8, size=16, modalities=("rgb", "hands"), hand_frames=32)
    assert (clip["rgb"].shape, clip["hands"].shape) == ((8, 16, 16, 3), (32, 2, 21, 4))
    expected = (70 + 50 * (np.arange(32) + 0.5) / 32 - 100) / 200
    np.testing.assert_allclose(clip["hands"][2:-2, 0, 0, 0], expected[2:-2], atol=0.006)


def test_only_short_gaps_are_interpolated():
    sequence = np.ones((20, 2, 21, 4), "float32")
    sequence[..., 0] = np.arange(20)[:, None, None]
    expected = sequence.copy()
    sequence[2:5, 0] = sequence[8:16, 1] = expected[8:16, 1] = 0
    np.testing.assert_allclose(landmarks.fill_gaps(sequence, seconds=2), expected)


@pytest.mark.parametrize("name", ["01.npy", "01.hands.npy", "ann/01.npy"])
def test_own_landmark_files_are_read_in_any_unit(name, tmp_path):
    points = np.random.default_rng(0).uniform(0, 90, (16, 21, 3))
    points[:4], points[-2:] = np.nan, 0
    for label, array in {"meters": points / 1000, "pixels": points}.items():
        (tmp_path / label / name).parent.mkdir(parents=True)
        np.save(tmp_path / label / name, array)
    dataset = kg.data.from_directory(tmp_path)
    ((meters, pixels), _) = next(dataset.as_numpy_iterator())
    assert dataset.clip.modalities == ("hands",)
    np.testing.assert_allclose(meters, pixels, atol=1e-5)
    assert pixels[:, :, 0, 3].T.tolist() == [[0] * 4 + [1] * 10 + [0] * 2, [0] * 16]
    actual, expected = (x - x[0, 0] for x in (pixels[4:14, 0, :, :3], points[4:14]))
    np.testing.assert_allclose(actual / actual.std(), expected / expected.std(), atol=1e-4)
    kg.data.pack(dataset.catalog, packed_path := tmp_path.with_name(f"{tmp_path.name}-packed"))
    np.testing.assert_array_equal(kg.data.from_directory(packed_path).clips[1][0]["hands"], pixels)


@pytest.mark.parametrize(
    ("source", "modality", "message"),
    [
        (np.ones((5, 3, 21, 3)), "hands", "1 or 2 hands"),
        (np.full((5, 21, 4), 0.7), "hands", "fourth channel"),
        (np.ones((5, 21, 3)), "rgb", "received hand landmarks"),
        (np.ones((5, 30, 30, 1), "uint16"), "hands", "tracked in color"),
    ],
)
def test_invalid_sources_raise(source, modality, message):
    with pytest.raises(kg.data.VideoError, match=message):
        read_clip(source, modalities=modality)


def test_missing_networks_raise_once_with_the_install_command(strokes):
    with pytest.raises(kg.hands.HandsUnavailableError) as error_info:
        kg.data.from_directory(strokes, modalities="hands", skip_broken=True)
    assert str(error_info.value).count("pip download") == 1


def test_still_images_are_samples_but_thumbnails_are_not(tmp_path):
    image = np.zeros((32, 48, 3), "uint8")
    image[..., 2] = 200  # Red, in OpenCV's order.
    names = "fist/1.png fist/2.JPG wave/a.jpg wave/b.png wave/a_thumb.jpg wave/frames/1.png"
    for name in [*names.split(), "wave/frames.jpg", "wave/a.mp4.png"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        cv2.imwrite(str(tmp_path / name), image)
    kg.data.write_video(tmp_path / "wave/a.mp4", render_square())
    dataset = kg.data.from_directory(tmp_path, frames=4, size=8)
    paths = [sample.first_source.relative_to(tmp_path) for sample in dataset.catalog.samples]
    expected = ["fist/1.png", "fist/2.JPG", "wave/a.mp4", "wave/b.png", "wave/frames"]
    assert [path.as_posix() for path in paths] == expected
    np.testing.assert_array_equal(dataset.clips[0][0]["rgb"], np.full((4, 8, 8, 3), (200, 0, 0)))
    kg.data.pack(dataset.catalog, tmp_path.with_name(f"{tmp_path.name}-packed"))
    packed = kg.data.from_directory(tmp_path.with_name(f"{tmp_path.name}-packed"), like=dataset)
    np.testing.assert_allclose(packed.clips[0][0]["rgb"], dataset.clips[0][0]["rgb"], atol=4)


def test_hands_in_a_table_column_or_a_video_name_is_not_a_stream(tmp_path):
    (tmp_path / "wave").mkdir()
    kg.data.write_video(tmp_path / "wave/two.hands.mp4", render_square(frames=2))
    (tmp_path / "list.csv").write_text("path,label,hands\nwave/two.hands.mp4,wave,2")
    for source in (tmp_path, tmp_path / "list.csv"):
        (sample,) = kg.data.read_catalog(source, ("rgb", "hands")).samples
        assert sample.files == {"": tmp_path / "wave/two.hands.mp4"}


def test_the_named_file_is_read_whatever_is_beside_it(tmp_path):
    for name in ("x.mp4", "x.rgb.mp4", "x.hands.npy", "old.rgb.mp4", "old.rgb.mov"):
        (tmp_path / name).touch()
    files = ModalityFileResolver(("rgb", "hands")).resolve(tmp_path / "x.mp4")
    assert files == {"": tmp_path / "x.mp4", "hands": tmp_path / "x.hands.npy"}


@pytest.mark.parametrize("key", ["depth", "mask"])
def test_hands_are_missing_without_a_color_stream(key):
    spec = kg.ClipSpec(2, 8, ("rgb", key, "hands"))
    sample = kg.data.Sample({key: np.ones((2, 8, 8, 1), "uint8")})
    assert Recording(sample, spec, allow_missing=True).missing == ["rgb", "hands"]


def test_a_stream_yields_the_pixels_beside_a_landmark_file():
    spec, files = kg.ClipSpec(modalities=("rgb", "hands")), {"hands": np.ones((20, 21, 3))}
    frames = read_sample_frames(kg.data.Sample({"rgb": render_square(), **files}), spec)
    assert [list(streams) for _, streams in frames] == [["rgb"]] * 20
    with pytest.raises(kg.data.VideoError, match="needs pixels"):
        read_sample_frames(kg.data.Sample(files), spec.replace(modalities="hands"))
