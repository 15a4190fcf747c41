"""Compares an accelerated model with a plain model of the same layers."""

import json
import zipfile
from collections import Counter

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from keras_gesture.applications.builder import Builder
from keras_gesture.graph.patterns import ConvPattern, Graph
from keras_gesture.layers import reshaping
from tests.helpers import TINY, assert_close, randomize_weights

CLIPS = np.random.default_rng(0).standard_normal((2, 4, 9, 10, 3), "float32")


def build_model_with_all_patterns(**options):
    net, inputs = Builder(deformable=["deform"], **options), keras.Input((None, 9, 10, 3))
    x = net.pool(net.conv(inputs, "stem", 8, 3, bias=True, max_value=6), "pool", 3, (1, 2, 2))
    branches = [net.conv(x, name, 8, relu=False) for name in ("left", "right")]
    x = net.relu(net.sum(branches, "both"), "both")
    x = net.relu(net.sum([net.conv(x, "deform", 8, 3, relu=False), x], "deform"), "deform")
    x = net.sum([x, net.conv(x, "dw", 8, 3, groups=8, bias=True, norm=False, relu=False)], "dw")
    x = net.add(reshaping.Interleave, [net.pool(x, "same", 2, 1), x], "interleave")
    x = net.add(reshaping.Interleave, net.add(reshaping.Halves, x, "halves")[::-1], "rejoin")
    return build_accelerated_model(inputs, x)


def build_accelerated_model(inputs, outputs):
    model = kg.layers.accelerate(keras.Model(inputs, outputs))
    randomize_weights(model.layers, 0.5)
    for weight in model.weights:
        if weight.name == "moving_variance":
            weight.assign(0.5 + abs(weight))
    return model


def trace_model(model, training, gradients=True):
    @tf.function(autograph=False)
    def step(clips):
        y = keras.tree.flatten(model(clips, training=training))
        if not gradients:
            return y
        loss = sum(tf.reduce_sum(tf.sin(item)) for item in y) + sum(model.losses)
        return [*y, *tf.gradients(loss, [clips, *(w.value for w in model.trainable_weights)])]

    return step.get_concrete_function(CLIPS)


def count_ops(function):
    return Counter(op.type.removeprefix("KerasGesture") for op in function.graph.get_operations())


def check_against_plain(model, training):
    """Compares outputs, gradients and moving statistics. Returns the model's op counts."""
    initial_weights, results = model.get_weights(), []
    functions = [
        trace_model(item, training) for item in (model, keras.Model(model.input, model.output))
    ]
    for function in functions:
        model.set_weights(initial_weights)
        results.append([*function(CLIPS), *model.get_weights()])
    for actual, expected in zip(*results, strict=True):
        # The gradient of a bias before a batch norm is only rounding error.
        np.testing.assert_allclose(
            actual, expected, rtol=0, atol=2e-4 * max(np.abs(expected).max(), 5)
        )
    assert not count_ops(functions[1]).keys() & {"Pipeline", "BatchNorm"}
    return count_ops(trace_model(model, training, gradients=False))


@pytest.mark.parametrize(
    ("training", "frozen", "pipeline_count", "norm_count"),
    [(False, [], 5, 0), (True, [], 2, 4), (True, ["stem_bn", "left_bn", "deform_bn"], 4, 1)],
)
def test_fused_results_match_unfused(training, frozen, pipeline_count, norm_count, native):
    model = build_model_with_all_patterns()
    for name in frozen:
        model.get_layer(name).trainable = False
    ops = check_against_plain(model, training)
    # Outside training, the stem and its pool are one op, and the other pool is one more.
    assert (ops["Pipeline"], ops["BatchNorm"]) == (
        pipeline_count if training else pipeline_count + 1,
        norm_count,
    )
    assert (ops["Interleave"], ops["Split"], ops["MaxPool3D"]) == (2, 0, 0)


def test_unfusable_layers_keep_their_behavior(native):
    inputs, layers = keras.Input(CLIPS.shape[1:]), keras.layers

    def conv(**options):
        return kg.layers.GroupedConv3D(3, 1, **options)(inputs)

    shared, reused = layers.BatchNormalization(), conv()
    outputs = [
        shared(conv()),
        shared(conv()) * 2,
        reused,
        layers.ReLU()(reused),
        layers.BatchNormalization()(conv(), training=False),
        layers.BatchNormalization(axis=1)(conv()),
        layers.BatchNormalization(scale=False)(conv()),
        layers.ReLU()(conv(activation="tanh")),
        layers.ReLU()(conv(activity_regularizer="l2")),
        layers.ReLU(negative_slope=0.3)(conv()),
        layers.ReLU(0.5)(conv()),
        layers.ReLU(0)(conv()),
        layers.Add()([conv(), layers.GlobalMaxPooling3D(keepdims=True)(inputs)]),
        layers.Add()([conv(), inputs, inputs]),
        layers.MaxPooling3D(2)(layers.ZeroPadding3D(((0, 1), (1, 0), (0, 0)))(inputs)),
        layers.MaxPooling3D(2, padding="same")(layers.ZeroPadding3D(1)(inputs)),
    ]
    assert check_against_plain(build_accelerated_model(inputs, outputs), True)["BatchNorm"] == 0


def test_sequential_model_is_fused(native):
    conv, norm = kg.layers.GroupedConv3D(2, 1), keras.layers.BatchNormalization()
    model = keras.Sequential([keras.Input(CLIPS.shape[1:]), conv, norm])
    assert list(Graph(model).find_conv_patterns()) == [ConvPattern(conv, norm)]
    expected = model(CLIPS)
    assert_close(kg.layers.accelerate(model).predict_on_batch(CLIPS), expected)
    assert count_ops(trace_model(model, False, False))["Pipeline"] == 1


@pytest.mark.parametrize("training", [False, True])
def test_addition_with_dynamic_shapes_broadcasts(training, native):
    net, inputs = Builder(), keras.Input((None, None, None, 3))
    x = net.conv(inputs, "first", 3, 1, CLIPS.shape[1:4], norm=False, relu=False)
    pooled = keras.layers.AveragePooling3D(CLIPS.shape[1:4])(inputs)
    sums = [
        net.sum([net.conv(inputs, "each", 3, relu=False), pooled], "a"),
        net.sum([inputs, x], "b"),
    ]
    check_against_plain(
        build_accelerated_model(inputs, [net.relu(sums[0], "a"), sums[1]]), training
    )


def test_no_fusion_under_xla_portable_or_mixed_precision(native, policy):
    def uses_native(function):
        return "KerasGesture" in str(function.get_concrete_function(CLIPS).graph.as_graph_def())

    model = build_model_with_all_patterns()
    assert uses_native(tf.function(model))
    assert not uses_native(tf.function(model, jit_compile=True))
    assert not uses_native(tf.function(build_model_with_all_patterns(implementation="portable")))
    portable = build_model_with_all_patterns(implementation="portable")
    portable.compile("adam", "mse")
    portable.make_train_function()
    assert not uses_native(tf.function(lambda x: portable.train_step((x, portable(x)))))
    policy("mixed_float16")
    assert not count_ops(trace_model(build_model_with_all_patterns(), True))["BatchNorm"]


def test_applications_are_accelerated_and_saved_as_functional(native, tmp_path):
    path = tmp_path / "model.keras"
    model = TINY(input_shape=CLIPS.shape[1:], classes=2)
    model.save(path)
    config = json.loads(zipfile.Path(path, "config.json").read_text())
    assert config["class_name"] == "Functional"
    copies = kg.applications.load(path), kg.applications.with_classes(model, 3)
    assert all(
        count_ops(trace_model(item, False, False))["Pipeline"] == 2 for item in (model, *copies)
    )
    assert_close(model.predict_on_batch(CLIPS), keras.saving.load_model(path)(CLIPS))


def test_gradient_tape_uses_single_step_ops(native):
    model = build_model_with_all_patterns()

    @tf.function(autograph=False)
    def compute_gradient(model, clips):
        with tf.GradientTape() as tape:
            y = model(clips, training=False)
        return tape.gradient(y, model.trainable_weights)

    ops = count_ops(compute_gradient.get_concrete_function(model, CLIPS))
    assert (ops["Pipeline"], ops["MaxPool"]) == (5, 2)
    plain = keras.Model(model.input, model.output)
    for actual, expected in zip(
        compute_gradient(model, CLIPS), compute_gradient(plain, CLIPS), strict=True
    ):
        assert_close(actual, expected)


@pytest.mark.parametrize("channels", [1, 2, 3])
def test_fused_preprocessing_matches_layer_for_any_dtype(channels, native):
    model = TINY(False, input_shape=(4, 9, 10, channels))
    pixels = np.random.default_rng(0).integers(0, 256, (2, 4, 9, 10, channels), "uint8")
    for dtype in ("uint8", "uint16", "float32"):
        assert_close(model.predict_on_batch(pixels.astype(dtype)), model(pixels))

    def compute_gradient(pixels):
        with tf.GradientTape() as tape:
            tape.watch(x := tf.cast(pixels, tf.float32))
            y = model(x)
        return tape.gradient(y, x)

    assert_close(tf.function(compute_gradient, autograph=False)(pixels), compute_gradient(pixels))


@pytest.mark.parametrize(
    ("name", "options", "update_count"),
    [
        ("Adam", {}, 1),
        ("AdamW", {"weight_decay": 1.0, "clipnorm": 0.1, "use_ema": True}, 1),
        ("SGD", {"momentum": 0.9, "nesterov": True}, 1),
        ("SGD", {"momentum": 0.5}, 1),
        ("SGD", {}, 0),
        ("Adam", {"amsgrad": True}, 0),
        ("Nadam", {}, 0),
    ],
)
def test_native_update_matches_keras_optimizers(name, options, update_count, native, tmp_path):
    inputs = keras.Input(CLIPS.shape[1:])
    plain = keras.Model(inputs, keras.layers.Dense(3)(inputs))
    accelerated = kg.layers.accelerate(keras.Model(inputs, plain.output))
    initial_weights, results = plain.get_weights(), []
    for model in (plain, accelerated):
        model.set_weights(initial_weights)
        model.compile(getattr(keras.optimizers, name)(0.05, **options), "mse")
        model.fit(CLIPS, CLIPS, epochs=3, verbose=0, shuffle=False)
        results.append([*model.get_weights(), *model.optimizer.variables])
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected)
    train_step = tf.function(accelerated.train_step).get_concrete_function((CLIPS, CLIPS))
    assert count_ops(train_step)["Update"] == update_count
    accelerated.save(tmp_path / "model.keras")
    assert type(keras.saving.load_model(tmp_path / "model.keras").optimizer).__name__ == name
