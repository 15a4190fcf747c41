"""Tests of `decoder="tfio"`. tensorflow-io requires TensorFlow 2.16; see .ci/run."""

import importlib.util

import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from tests.data.videos import encode_video, make_numbered_frames, read_frame_numbers


@pytest.mark.skipif(not tf.__version__.startswith("2.16."), reason="needs TensorFlow 2.16")
def test_tfio_matches_pyav(tmp_path, require_dependency):
    require_dependency(importlib.util.find_spec("tensorflow_io"), "needs tensorflow-io")
    encode_video(tmp_path / "a/1.mp4", make_numbered_frames(range(40), 48, 144))
    rotated = np.rot90(make_numbered_frames(range(100, 140), 48, 144), -1, (1, 2)).copy()
    encode_video(
        tmp_path / "b/1.mp4",
        rotated,
        configure_stream=lambda stream: stream.set_display_rotation(90),
    )
    options = {"frames": 4, "size": (32, 72), "batch_size": None}
    datasets = [
        kg.data.from_directory(tmp_path, decoder=name, **options) for name in ("pyav", "tfio")
    ]
    for dataset in datasets:
        assert [read_frame_numbers(clip) for clip, _ in dataset] == [
            [5, 15, 25, 35],
            [105, 115, 125, 135],
        ]
    assert b"FfmpegDecodeVideo" in datasets[1]._as_serialized_graph().numpy()


@pytest.mark.skipif(tf.__version__.startswith("2.16."), reason="tensorflow-io is supported")
def test_unavailable_tfio_raises_with_requirements(strokes):
    with pytest.raises(ImportError, match=r"tensorflow-io 0\.37\.1.*TensorFlow 2\.16 and FFmpeg 4"):
        kg.data.from_directory(strokes, decoder="tfio")
