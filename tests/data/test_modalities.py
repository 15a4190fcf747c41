import cv2
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import Augmentation, Catalog, Sample
from tests.data.videos import encode_video, make_numbered_frames, read_frame_numbers


def to_depth(frames):
    return frames[..., :1].astype("uint16") * 4


def load_first_clip(data, **options):
    dataset = kg.data.from_directory(
        data, **{"frames": 5, "size": (32, 72), "batch_size": None} | options
    )
    return {name: clip.numpy() for name, clip in next(iter(dataset))[0].items()}


def make_catalog(**files):
    return Catalog([Sample(files, "a")], ["a"])


def test_streams_with_different_sizes_rates_and_lengths_are_aligned(tmp_path):
    encode_video(tmp_path / "a/1.rgb.mp4", make_numbered_frames(range(90)), fps=30)
    # Depth has a third of the frame rate, twice the resolution, and ends one second earlier.
    encode_video(
        tmp_path / "a/1.depth.mkv",
        to_depth(make_numbered_frames(range(20), 64, 144)),
        "ffv1",
        "gray16le",
        fps=10,
    )
    clip = load_first_clip(tmp_path)
    assert list(clip) == ["rgb", "depth"]
    assert read_frame_numbers(clip["rgb"]) == [6, 18, 30, 42, 54]
    assert read_frame_numbers(clip["depth"]) == [2, 6, 10, 14, 18]


def test_stream_without_timestamps_is_stretched(tmp_path):
    encode_video(tmp_path / "a/1.rgb.mp4", make_numbered_frames(range(50)))
    (tmp_path / "a/1.mask").mkdir()
    for n, frame in enumerate(make_numbered_frames(range(10))):
        cv2.imwrite(str(tmp_path / f"a/1.mask/{5 * n}.png"), frame[..., 0] // 255)
    assert read_frame_numbers(load_first_clip(tmp_path)["mask"]) == [1, 3, 5, 7, 9]


def test_every_stream_gets_the_same_crop_and_frames():
    t, y, x = np.mgrid[:30, :60, :80]
    ramp = (3 * t + y + x + 1)[..., None]
    streams = {
        "rgb": ramp.astype("uint8"),
        "depth": ramp.astype("uint16"),
        "infrared_left": ramp.astype("uint16"),
    }
    clip = load_first_clip(
        make_catalog(**streams), size=32, training=True, augmentation=Augmentation(light=0, flip=[])
    )
    for name in ("depth", "infrared_left"):
        np.testing.assert_allclose(clip[name][..., 0].astype(int), clip["rgb"][..., 0], atol=3)


def test_missing_modality_file_raises(tmp_path):
    for name in ("1.rgb.mp4", "1.depth.mp4", "2.rgb.mp4"):
        encode_video(tmp_path / "a" / name, make_numbered_frames(range(3)))
    with pytest.raises(ValueError, match=r"2\.rgb\.mp4: its depth file is missing"):
        kg.data.from_directory(tmp_path)
    assert len(kg.data.from_directory(tmp_path, modalities="rgb", batch_size=None)) == 2


def test_flow_source_follows_modality_suffix():
    files = {"depth": "d", "": "untagged"}
    keys = kg.data.recording.match_files_to_modalities(
        Sample(files), ["flow", "flow_depth", "flow_infrared"]
    )
    assert keys == {"flow": "", "flow_depth": "depth"}


def test_codec_ringing_in_invalid_depth_is_zeroed(tmp_path):
    frames = np.full((4, 32, 32, 3), 200, "uint8")
    frames[:, 5:19, 7:21] = 0
    path = encode_video(tmp_path / "1.avi", frames, "mpeg4")
    assert kg.data.read_video(path)[:, 6:18, 8:20].any()
    assert not load_first_clip(make_catalog(rgb=path, depth=path), size=32)["depth"][
        :, 6:18, 8:20
    ].any()


def test_color_image_as_depth_raises():
    red = np.tile(np.uint8([200, 20, 20]), (3, 8, 8, 1))
    with pytest.raises(ValueError, match="expected depth, received a color image"):
        load_first_clip(make_catalog(rgb=red, depth=red))


def make_translating_texture(fps, right=0.5, down=-0.25):
    """Returns one second of texture moving at (`right`, `down`) frame sizes per second."""
    texture = cv2.resize(np.random.default_rng(0).integers(1, 256, (60, 60), "uint8"), (600, 600))
    starts = [
        (round(200 - down * 120 * n / fps), round(200 - right * 120 * n / fps)) for n in range(fps)
    ]
    return np.stack([texture[y : y + 120, x : x + 120] for y, x in starts])[..., None]


@pytest.mark.parametrize("fps", [15, 30])
@pytest.mark.parametrize("source", ["rgb", "depth"])
def test_flow_is_independent_of_frame_rate(fps, source):
    frames = (
        make_translating_texture(fps).astype("uint16") * 9
        if source == "depth"
        else make_translating_texture(fps)
    )
    data = Catalog([Sample({source: frames}, "a", fps=fps)], ["a"])
    flow = load_first_clip(data, size=96, modalities=(source, "flow"))["flow"]
    np.testing.assert_allclose(
        np.median(flow, axis=(1, 2)), [[128 + 31.75, 128 - 15.9]] * 5, atol=2
    )


@pytest.mark.parametrize(
    ("transform", "expected_signs"), [("flip", (-1, -1)), ("reverse", (-1, 1))]
)
def test_flow_is_cached_and_negated_by_flip_and_reverse(transform, expected_signs, monkeypatch):
    augmentation = Augmentation(**{transform: []})
    options = {"frames": 2, "size": 96, "modalities": "flow", "augmentation": augmentation}
    source = kg.data.from_directory(
        make_catalog(rgb=make_translating_texture(30)), training=True, **options
    ).clips
    monkeypatch.delattr(kg.data.flow, "compute_flow")
    flows = [source.get_example(0, epoch)[0]["flow"] for epoch in range(10)]
    assert {tuple(np.sign(np.median(f, axis=(0, 1, 2)) - 128)) for f in flows} == {
        (1, -1),
        expected_signs,
    }


def test_fusion_model_accepts_isogd_rgbd_pairs(footage, tiny):
    pairs = kg.data.isogd(
        footage / "formats/isogd",
        "train",
        modalities=("rgb", "depth"),
        size=64,
        frames=8,
        skip_broken=True,
    )
    model = kg.applications.Fusion(tiny, clip=pairs.clip, classes=pairs.class_names)
    assert model.predict(pairs, verbose=0).shape == (6, 249)
    assert 0 <= pairs.clip.ranges["depth"][0] < 100 < 240 < pairs.clip.ranges["depth"][1]
    assert len(kg.predict(model, pairs.catalog.samples[0].files)) == 249
