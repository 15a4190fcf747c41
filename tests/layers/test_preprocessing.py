import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import assert_close

NO_NORMALIZATION = {"mean": (0, 0, 0), "std": (1, 1, 1)}


def make_depth_clip(values):
    return np.array(values, "uint16").reshape(1, 1, 1, -1, 1)


def test_rgb_uses_imagenet_normalization():
    pixels = np.uint8([[[[[0, 128, 255]]]]])
    expected = (pixels / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    assert_close(kg.layers.Preprocessing(kg.ClipSpec())(pixels), expected)


@pytest.mark.parametrize("name", ["float32", "mixed_float16"])
def test_depth_is_scaled_by_range_and_zero_is_far(name, policy):
    policy(name)
    clip = kg.ClipSpec(modalities="depth", ranges={"depth": (65000, 65400)})
    y = kg.layers.Preprocessing(clip, **NO_NORMALIZATION)(make_depth_clip([0, 1, 65100, 65535]))
    assert_close(y[0, 0, 0], np.outer([0, 255, 191.25, 0], [1, 1, 1]), 1e-3)


def test_depth_without_range_is_scale_invariant():
    layer = kg.layers.Preprocessing(kg.ClipSpec(modalities="depth"), **NO_NORMALIZATION)
    batch = np.concatenate(
        [
            make_depth_clip([0, 10, 20, 30]),
            make_depth_clip([0, 1000, 2000, 3000]),
            make_depth_clip([0] * 4),
        ]
    )
    assert_close(layer(batch)[:, 0, 0, :, 0], np.array([[0, 255, 127.5, 0]] * 2 + [[0] * 4]))


def test_clip_spec_round_trips_and_newer_format_raises():
    clip = kg.ClipSpec(8, (32, 48), ["rgb", "depth"], "consecutive", ranges={"depth": (1, 9)})
    config = keras.saving.serialize_keras_object(kg.layers.Preprocessing(clip, "depth"))
    assert keras.saving.deserialize_keras_object(config).clip == clip
    with pytest.raises(ValueError, match="Upgrade keras_gesture"):
        kg.layers.Preprocessing.from_config(config["config"] | {"format_version": 99})


@pytest.mark.parametrize(
    "arguments",
    [{"frames": 0}, {"size": (1, 2, 3)}, {"modalities": ["rgb", "rgb"]}, {"zoom": 2}, {"crop": ""}],
    ids=str,
)
def test_invalid_clip_spec_raises(arguments):
    with pytest.raises(ValueError, match=f"`{next(iter(arguments))}`"):
        kg.ClipSpec(**arguments)
