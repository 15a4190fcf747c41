import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.explain.coordinates import FeatureGrid
from tests.helpers import TINY, build_tiny_model


def make_moving_square_clip(rng, direction, start, row, column):
    """Noise, a static square, and a moving square that is visible for four frames from `start`."""
    clip = rng.integers(0, 40, (12, 32, 32, 3), "uint8")
    static = (row + 16) % 28, (column + 16) % 28
    clip[:, static[0] : static[0] + 4, static[1] : static[1] + 4] = 255
    for n in range(4):
        left = column + (2 * n - 3) * direction
        clip[start + n, row - 2 : row + 2, left - 2 : left + 2] = 255
    return clip


@pytest.fixture(scope="module")
def trained_model():
    keras.utils.set_random_seed(0)
    rng = np.random.default_rng(0)
    labels = np.arange(256) % 2
    clips = [
        make_moving_square_clip(rng, 2 * n - 1, rng.integers(9), *rng.integers(6, 26, 2))
        for n in labels
    ]
    model = TINY(input_shape=(12, 32, 32, 3), classes=["left", "right"])
    model.compile(kg.training.Adam(0.01), "sparse_categorical_crossentropy")
    model.fit(np.stack(clips), labels, batch_size=16, epochs=20, verbose=0)
    return model


@pytest.mark.parametrize("plus_plus", [False, True])
@pytest.mark.parametrize(("direction", "start", "row", "column"), [(1, 1, 8, 22), (-1, 7, 23, 9)])
def test_gradcam_localizes_motion_in_space_and_time(
    trained_model, direction, start, row, column, plus_plus
):
    clip = make_moving_square_clip(np.random.default_rng(1), direction, start, row, column)
    explanation = kg.explain.gradcam(trained_model, clip, plus_plus=plus_plus)
    assert explanation.label == ("right" if direction > 0 else "left")
    time, y, x = np.unravel_index(explanation.heat["rgb"].argmax(), (12, 32, 32))
    assert start <= time < start + 4
    assert abs(y - row) <= 4
    assert abs(x - column) <= 5


def test_default_layer_skips_maps_with_one_time_step():
    model = kg.applications.SqueezeNet3D(input_shape=(8, 48, 48, 3), classes=2)
    clip = np.random.default_rng(0).integers(0, 256, (8, 48, 48, 3), "uint8")
    default, named = (
        kg.explain.gradcam(model, clip, layer=name) for name in (None, "fire4_squeeze_relu")
    )
    assert default.heat["rgb"].max() == 1  # Two empty heatmaps would also be equal.
    np.testing.assert_array_equal(default.heat["rgb"], named.heat["rgb"])


def test_saliency_matches_logit_gradient(trained_model):
    clip = make_moving_square_clip(np.random.default_rng(1), 1, 2, 10, 10)
    logits = keras.Model(trained_model.input, trained_model.get_layer("logits").output)
    gradient = keras.ops.grad(lambda x: logits(x)[:, 0])(keras.ops.array(clip[None], "float32"))
    expected = np.abs(gradient[0]).max(axis=-1)
    heat = kg.explain.saliency(trained_model, clip, label="left").heat["rgb"]
    assert np.corrcoef(heat[heat < 1], expected[heat < 1])[0, 1] > 0.9999


@pytest.mark.parametrize("padding", ["same", "valid", "zeros"])
def test_cell_maps_to_receptive_field_center(padding):
    inputs = keras.Input((13, 21, 26, 1))
    x = keras.layers.ZeroPadding3D(1)(inputs) if padding == "zeros" else inputs
    x = keras.layers.Conv3D(
        1, 3, (1, 2, 2), padding.replace("zeros", "valid"), kernel_initializer="ones"
    )(x)
    model = keras.Model(inputs, keras.layers.AveragePooling3D(2)(x))
    gradient = keras.ops.grad(lambda x: model(x)[0, 2, 3, 2])(keras.ops.ones((1, 13, 21, 26, 1)))
    center = np.argwhere(gradient[0, ..., 0]).mean(axis=0)
    assert (
        FeatureGrid.from_tensor(model, model.output)
        .to_clip_coordinates(np.array([2, 3, 2]))
        .tolist()
        == center.tolist()
    )


def test_taps_returns_offsets_in_clip_coordinates():
    model = build_tiny_model()
    model.get_layer("top").offset_conv.bias.assign(np.tile([0.5, -1, 2], 27))
    explanation = kg.explain.taps(model, np.zeros((4, 16, 16, 3), "uint8"), at=(1, 3, 4))
    assert explanation.regular_points["rgb"][13].tolist() == [1, 7, 9]
    np.testing.assert_allclose(
        explanation.points["rgb"] - explanation.regular_points["rgb"], [[0.5, -2, 4]] * 27
    )
    with pytest.raises(ValueError, match="no DeformableConv3D"):
        kg.explain.taps(build_tiny_model(deformable=False), np.zeros((4, 16, 16, 3), "uint8"))


@pytest.mark.parametrize("pathway", ["shared", "bidirectional", "mmtm"])
def test_fusion_model_has_one_heatmap_per_modality(pathway, strokes, tmp_path):
    model = kg.applications.Fusion(TINY, ("rgb", "flow"), pathway, 2, input_shape=(4, 24, 32))
    methods = [
        kg.explain.gradcam,
        kg.explain.saliency,
        *[kg.explain.attention] * (pathway != "mmtm"),
    ]
    for method in methods:
        explanation = method(model, strokes / "up/01.mp4")
        assert {m: heat.shape for m, heat in explanation.heat.items()} == dict.fromkeys(
            ("rgb", "flow"), (4, 24, 32)
        )
    assert (explanation.heat["rgb"] != explanation.heat["flow"]).any()
    explanation.save(tmp_path / "explanation.mp4")
    assert kg.data.read_video(tmp_path / "explanation.mp4").shape == (4, 224, 598, 3)


def test_gesturenet_heatmap_localizes_the_hand():
    model = kg.applications.GestureNet(weights="rgb", input_shape=(16, 96, 128, 3))
    for name in ("hands_relu", "enlarge"):
        grid = FeatureGrid.from_tensor(model, model.get_layer(name).output)
        assert grid.stride.tolist() == [1, 12, 16]
        assert (
            np.abs(grid.to_clip_coordinates(np.array([0, 3.5, 3.5])) - [0, 47.5, 63.5]).max() < 16
        )
    clip = kg.data.synthetic.clip("wave", view="wearer", frames=16, modalities=("rgb", "mask"))
    heat = kg.explain.gradcam(model, clip.streams["rgb"]).heat["rgb"]
    is_hand = clip.streams["mask"][..., 0] > 0
    assert heat.max() == 1
    assert heat[is_hand].mean() > 2 * heat[~is_hand].mean()
