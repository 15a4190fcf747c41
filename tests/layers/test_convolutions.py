import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from tests.helpers import assert_close, build_tiny_model, list_offset_convs, randomize_weights
from tests.ops.reference import compute_reference_conv

LAYERS = [kg.layers.GroupedConv3D, kg.layers.DeformableConv3D]
X = np.random.default_rng(0).normal(size=(2, 7, 8, 9, 12)).astype("float32")
CLIPS = np.random.default_rng(0).integers(0, 256, (4, 4, 16, 16, 3), "uint8")


@pytest.mark.parametrize("layer_class", LAYERS)
@pytest.mark.parametrize(
    "options",
    [
        {"kernel_size": 3, "groups": 12, "padding": "same", "strides": 2},
        {"kernel_size": (1, 2, 5), "groups": 3, "activation": "relu"},
        {"kernel_size": 3, "dilation_rate": (1, 2, 3), "use_bias": False},
        {"kernel_size": (4, 1, 2), "strides": (2, 3, 1)},
    ],
    ids=str,
)
def test_new_layer_matches_conv3d(layer_class, options, implementation):
    plain = keras.layers.Conv3D(24, **options)
    layer = layer_class(24, **options, implementation=implementation)
    plain.build(X.shape)
    layer.build(X.shape)
    randomize_weights([plain])
    layer.set_weights(plain.get_weights() + layer.get_weights()[len(plain.weights) :])
    assert_close(layer(X), plain(X))
    assert layer.compute_output_shape(X.shape) == plain.compute_output_shape(X.shape)


def test_offsets_come_from_padded_strided_3x3x3_convolution(implementation):
    layer = kg.layers.DeformableConv3D(
        4, (1, 3, 1), 2, (0, 1, 0), offset_groups=2, use_bias=False, implementation=implementation
    )
    layer.build(X.shape)
    randomize_weights([layer])
    kernel, offset_kernel, offset_bias = layer.get_weights()
    assert offset_kernel.shape == (3, 3, 3, 12, 3 * 3 * 2)
    offsets = compute_reference_conv(X, None, offset_kernel, 2, (1, 1, 1), 1) + offset_bias
    assert_close(layer(X), compute_reference_conv(X, offsets, kernel, 2, (0, 1, 0), 1))


@pytest.mark.parametrize("layer_class", LAYERS)
def test_channels_first_matches_channels_last(layer_class):
    first, last = (
        layer_class(6, 3, groups=2, data_format=f"channels_{end}") for end in ("first", "last")
    )
    last.build(X.shape)
    randomize_weights([last])
    x = X.transpose(0, 4, 1, 2, 3)
    assert first(keras.Input(x.shape[1:])).shape == (None, 6, 5, 6, 7)
    first.set_weights(last.get_weights())
    assert_close(first(x), np.transpose(last(X), (0, 4, 1, 2, 3)))


@pytest.mark.parametrize("layer_class", LAYERS)
def test_config_round_trip(layer_class):
    layer = layer_class(6, 3, 2, (1, 0, 2), dilation_rate=2, groups=2, implementation="gather")
    assert layer_class.from_config(layer.get_config()).get_config() == layer.get_config()
    assert layer_class(6, 3, implementation="native").get_config()["implementation"] == "auto"


@pytest.mark.parametrize("name", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_trains_with_float32_offsets(name, policy, implementation):
    policy(name)
    layer = kg.layers.DeformableConv3D(4, 3, padding="same", implementation=implementation)
    model = keras.Sequential([keras.Input((None, 8, 9, 12)), layer])
    assert model(X).dtype.name == name.removeprefix("mixed_")
    assert layer.offsets(X).dtype.name == "float32"
    model.compile(keras.optimizers.SGD(0.1), "mse", auto_scale_loss=False)
    losses = model.fit(X, X[..., :4], epochs=3, verbose=0).history["loss"]
    assert losses[-1] < losses[0]
    assert layer.offset_conv.get_weights()[0].any()


def test_fit_under_xla_matches_fit_without():
    results = []
    for jit_compile in (False, True):
        keras.utils.set_random_seed(0)
        model = build_tiny_model()
        model.compile("sgd", "sparse_categorical_crossentropy", jit_compile=jit_compile)
        model.fit(CLIPS, np.arange(4), epochs=2, verbose=0, shuffle=False)
        assert model.jit_compile == jit_compile
        results.append(list_offset_convs(model)[0].get_weights()[0])
    assert results[0].any()
    assert_close(*results, 1e-2)


def test_auto_uses_native_op_in_graph_but_not_in_export(tmp_path, native):
    model = build_tiny_model()
    graph = tf.function(model).get_concrete_function(CLIPS).graph
    assert "KerasGestureDeformConv" in {op.type for op in graph.get_operations()}
    expected = model.predict(CLIPS, verbose=0)
    model.export(tmp_path / "exported", verbose=False)
    tf.saved_model.save(model, tmp_path / "saved")
    for name in ("exported", "saved"):
        assert b"KerasGesture" not in (tmp_path / name / "saved_model.pb").read_bytes()
    exported = tf.saved_model.load(tmp_path / "exported")
    assert_close(exported.serve(CLIPS.astype("float32")), expected)


def test_invalid_arguments_raise():
    with pytest.raises(ValueError, match="offset_groups=5"):
        kg.layers.DeformableConv3D(4, 3, offset_groups=5)(X)
    with pytest.raises(ValueError, match="implementation='quick'"):
        kg.layers.GroupedConv3D(4, 3, implementation="quick")
    with pytest.raises(ValueError, match=r"must fit.*\(2, 7, 8, 9, 12\)"):
        kg.layers.GroupedConv3D(4, 8)(X)
