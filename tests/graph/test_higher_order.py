import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from tests.graph.test_acceleration import CLIPS, build_model_with_all_patterns
from tests.helpers import assert_close, list_offset_convs, randomize_weights


def compute_penalty_gradients(model, x, training):
    with tf.GradientTape() as outer:
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = tf.sin(model(x, training=training))
        penalty = tf.reduce_sum(tf.square(inner.gradient(y, x)))
    return outer.gradient(penalty, model.trainable_weights, unconnected_gradients="zero")


def build_attention(implementation):
    inputs = keras.Input(CLIPS.shape[1:])
    x = kg.layers.GroupedConv3D(8, 1, implementation=implementation)(inputs)
    x = kg.layers.CTFB(2, dropout=0, implementation=implementation)([x, x])
    return keras.Model(inputs, x)


@pytest.mark.parametrize("is_traced", [False, True])
@pytest.mark.parametrize(
    ("build", "training"),
    [
        (build_model_with_all_patterns, False),
        (build_model_with_all_patterns, True),
        (build_attention, False),
    ],
)
def test_second_derivatives_match_portable_ops(build, training, is_traced, native):
    model, reference = build(implementation="native"), build(implementation="gather")
    randomize_weights(list_offset_convs(model), 2)
    reference.set_weights(model.get_weights())
    x = tf.constant(CLIPS)
    compute = tf.function(compute_penalty_gradients) if is_traced else compute_penalty_gradients
    actual, expected = (
        np.concatenate([np.ravel(gradient) for gradient in gradients])
        for gradients in (
            compute(model, x, training),
            compute_penalty_gradients(reference, x, training),
        )
    )
    assert_close(actual, expected, 2e-3)


def test_second_derivatives_match_finite_differences(implementation):
    rng = np.random.default_rng(0)
    shapes = (1, 3, 4, 4, 2), (1, 2, 3, 3, 24), (2, 2, 2, 2, 3)
    tensors = [tf.constant(rng.uniform(0.2, 0.8, shape), "float32") for shape in shapes]
    direction = [tf.constant(rng.normal(size=shape), "float32") for shape in shapes]

    def compute_gradients(tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            y = tf.sin(kg.ops.deform_conv3d(*tensors, implementation=implementation))
        return tape.gradient(y, tensors)

    with tf.GradientTape() as tape:
        tape.watch(tensors)
        gradients = compute_gradients(tensors)
    above, below = (
        compute_gradients([x + step * dx for x, dx in zip(tensors, direction, strict=True)])
        for step in (1e-2, -1e-2)
    )
    for actual, a, b in zip(
        tape.gradient(gradients, tensors, direction), above, below, strict=True
    ):
        assert_close(actual, (a - b) / 2e-2, 5e-3)
