import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data import Augmentation, Catalog, Sample
from keras_gesture.data.recording import Recording
from keras_gesture.inference.protocols import PROTOCOLS

PAPER_SPEC = kg.ClipSpec(32, 112, crop="center", zoom=224 / 240)


def make_coordinate_video(length):
    """Returns a 240x320 video with RGB = (frame index, row, column // 2)."""
    t, y, x = np.meshgrid(np.arange(length), np.arange(240), np.arange(320) // 2, indexing="ij")
    return np.stack([t, y, x], axis=-1).astype("uint8")


def decode_crop(clip):
    """Returns the frame indices and (top, left, height, width) of a coordinate video's clip."""
    clip = np.asarray(clip).astype(int)
    assert (clip[:, :, :, 1:] == clip[0, :, :, 1:]).all(), "all frames must have the same crop"
    top, bottom, left, right = *clip[0, [0, -1], 0, 1], *(2 * clip[0, 0, [0, -1], 2])
    return clip[:, 0, 0, 0], np.array([top, left, bottom - top + 2, right - left + 2])


def sample_crops(length, count=40, clip=PAPER_SPEC, **options):
    catalog = Catalog([Sample({"rgb": make_coordinate_video(length)}, "a")], ["a"])
    augmentation = Augmentation(**{"light": 0} | options)
    dataset = kg.data.from_directory(
        catalog, clip=clip, training=True, augmentation=augmentation
    ).clips
    frames, boxes = zip(
        *(decode_crop(dataset.get_example(0, n)[0]["rgb"]) for n in range(count)), strict=True
    )
    return np.array(frames), np.array(boxes)


def test_random_sampler_sorts_frames_and_repeats_short_videos():
    frames, _ = sample_crops(70, frames="random")
    assert (np.diff(frames) > 0).all()
    assert len(np.unique(frames)) == 70
    frames, _ = sample_crops(10, frames="random")  # Each frame is repeated 4 times.
    assert (np.diff(frames) >= 0).all()
    assert max(np.bincount(row).max() for row in frames) == 4


def test_consecutive_sampler_covers_all_starts_and_loops_short_videos():
    frames, _ = sample_crops(40, count=80, frames="consecutive")
    assert (np.diff(frames) == 1).all()
    assert set(frames[:, 0]) == set(range(9))
    assert sample_crops(10, frames="consecutive")[0][0].tolist() == [n % 10 for n in range(32)]


def test_jitter_sampler_takes_one_frame_per_segment():
    frames, _ = sample_crops(64)
    assert (frames // 2 == np.arange(32)).all()
    assert len(np.unique(frames)) == 64


def test_square_crop_varies_size_and_position():
    _, boxes = sample_crops(4, crop="square")
    np.testing.assert_allclose(boxes[:, 2], boxes[:, 3], atol=5)
    assert 0.7 * 240 - 4 <= boxes[:, 2].min() < 185 < 225 < boxes[:, 2].max() <= 242
    assert np.ptp(boxes[:, 1]) > 80


def test_shift_crop_varies_only_position():
    _, boxes = sample_crops(4, clip=kg.ClipSpec(4, 224, zoom=224 / 256), crop="shift")
    np.testing.assert_allclose(boxes[:, 2:], [[210, 280]] * 40, atol=3)
    assert np.ptp(boxes[:, :2], axis=0).min() > 20


def test_space_time_crop_varies_span_and_size():
    frames, boxes = sample_crops(100, crop="space_time")
    spans = np.ptp(frames, axis=1) + 1
    assert 38 <= spans.min() < 50 < 85 < spans.max() <= 100
    assert (np.ptp(np.diff(frames), axis=1) <= 1).all()
    assert (boxes[:, 2:].min(axis=0) >= 220).all()
    assert boxes[:, 3].max() > 300


def apply_protocol(protocol, length, clip=PAPER_SPEC):
    recording = Recording(Sample({"rgb": make_coordinate_video(length)}), clip)
    return [
        decode_crop(sampled["rgb"])
        for sampled in recording.read_clips(PROTOCOLS[protocol](clip, length))
    ]


def test_center_and_reversed_protocols_use_the_same_frames():
    ((frames, box),), ((reversed_frames, _),) = (
        apply_protocol("center", 64),
        apply_protocol("reversed", 64),
    )
    assert frames.tolist() == list(range(1, 64, 2)) == reversed_frames.tolist()[::-1]
    np.testing.assert_allclose(box, [8, 48, 224, 224], atol=3)


def test_27_clip_protocol_covers_all_scales_and_corners():
    clips = iter(apply_protocol("27-clips", 60))
    for span, side in [(32, 208), (40, 224), (48, 240)]:
        for position in [*np.ndindex(2, 2, 2), (0.5,) * 3]:
            frames, box = next(clips)
            first, top, left = np.multiply(position, [60 - span, 240 - side, 320 - side])
            assert (frames[0], frames[-1]) == (first, first + span - 1)
            np.testing.assert_allclose(box, [top, left, side, side], atol=3)


def test_corner_average_single_frame_and_multi_run_sampling():
    for name, first, corner in [
        ("start", 0, (0, 0)),
        ("middle", 9, (8, 48)),
        ("end", 18, (16, 96)),
    ]:
        ((frames, box),) = apply_protocol(f"corner-{name}", 50)
        assert frames.tolist() == list(range(first, first + 32))
        np.testing.assert_allclose(box[:2], corner, atol=3)
    assert [frames[0] for frames, _ in apply_protocol("average", 70)] == [0, 19, 38]
    assert [set(frames) for frames, _ in apply_protocol("single-frame", 3)] == [{0}, {1}, {2}]
    runs = kg.ClipSpec(6, 8, sampling="consecutive", runs=3)
    assert apply_protocol("center", 20, runs)[0][0].tolist() == [0, 1, 9, 10, 18, 19]


@pytest.mark.parametrize("transform", ["flip", "reverse"])
def test_flip_and_reverse_swap_only_declared_label_pairs(transform):
    names = ["left", "right", "stop"]
    catalog = Catalog([Sample({"rgb": make_coordinate_video(4)}, name) for name in names], names)

    def collect_outcomes(**options):
        augmentation = Augmentation(crop="fixed", light=0, **options)
        dataset = kg.data.from_directory(
            catalog, frames=4, size=8, training=True, augmentation=augmentation
        ).clips
        examples = [(n, *dataset.get_example(n, epoch)) for n in range(3) for epoch in range(12)]
        return {(n, label, is_transformed(clip["rgb"])) for n, clip, label in examples}

    def is_transformed(clip):
        return (
            clip[0, 0, 0, 2] > clip[0, 0, -1, 2]
            if transform == "flip"
            else clip[0, 0, 0, 0] > clip[-1, 0, 0, 0]
        )

    unchanged = {(n, n, False) for n in range(3)}
    assert collect_outcomes() == unchanged
    assert collect_outcomes(**{transform: [("left", "right")]}) == unchanged | {
        (0, 1, True),
        (1, 0, True),
        (2, 2, True),
    }
    with pytest.raises(ValueError, match="must be pairs from"):
        collect_outcomes(**{transform: {"left": "rihgt"}})


def test_brightness_jitter_is_constant_within_a_clip_and_saturates():
    video = np.tile(np.uint8([0, 100, 255]), (6, 8, 8, 1))
    dataset = kg.data.from_directory(
        Catalog([Sample({"rgb": video}, "a")], ["a"]), training=True
    ).clips
    clips = np.stack([dataset.get_example(0, epoch)[0]["rgb"] for epoch in range(30)])
    assert (clips == clips[:, :1, :1, :1]).all()
    colors = clips[:, 0, 0, 0]
    assert (np.diff(colors.astype(int)) > 0).all()
    assert 70 < colors[:, 1].min() < 92 < 108 < colors[:, 1].max() < 130
