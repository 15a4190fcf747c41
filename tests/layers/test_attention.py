import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.weights.state_dict import get_variables_by_name
from tests.helpers import assert_close, randomize_weights

A, B, C = np.random.default_rng(0).normal(size=(3, 2, 3, 4, 5, 12)).astype("float32")


class ReferenceBlocks:
    """The paper's equations in NumPy, using the weights of `layer`."""

    def __init__(self, layer):
        self.w = {k: v.numpy().astype("float64") for k, v in get_variables_by_name([layer]).items()}

    def dense(self, x, name):
        return x @ self.w[f"{name}/kernel"][0, 0, 0] + self.w[f"{name}/bias"]

    def bottleneck(self, x, name):
        x, kernel = self.dense(x, f"{name}/reduce"), self.w[f"{name}/depthwise/kernel"]
        padded = np.pad(x, [(0, 0), (1, 1), (1, 1), (1, 1), (0, 0)])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3, 3), (1, 2, 3))
        x = np.einsum("bthwcxyz,xyzc->bthwc", windows, kernel[:, :, :, 0])
        return self.dense(x + self.w[f"{name}/depthwise/bias"], f"{name}/expand")

    def norm(self, x):
        return np.stack([(clip - clip.mean()) / np.sqrt(clip.var() + 1e-5) for clip in x])

    def ecsa(self, x, name, heads):
        q, k, v = (
            self.bottleneck(x, f"{name}/{part}").reshape(len(x), -1, heads, x.shape[-1] // heads)
            for part in ("query", "key", "value")
        )
        k = np.exp(k) / np.exp(k).sum(axis=1, keepdims=True)
        q = np.exp(q) / np.exp(q).sum(axis=3, keepdims=True)
        attended = np.einsum("bnhi,bmhi,bmhj->bnhj", q, k, v)  # Every pair of positions.
        return self.norm(x + self.bottleneck(attended.reshape(x.shape), f"{name}/project"))

    def ctfb(self, inputs, heads, join):
        streams = [self.ecsa(x, f"block/ecsa{n}", heads) for n, x in enumerate(inputs)]
        if join == "concatenate":
            s = self.dense(np.concatenate(streams, axis=-1), "block/narrow")
        else:
            s = (np.sum if join == "add" else np.prod)(streams, axis=0)
        return self.norm(s + self.dense(self.dense(s, "block/hidden").clip(0), "block/out"))


def build_randomized(layer, inputs):
    layer(inputs)
    randomize_weights([layer], scale=0.3)
    return layer


@pytest.mark.parametrize(("heads", "reduction"), [(1, 1), (3, 4), (12, 5)])
def test_ecsa_matches_reference(heads, reduction):
    layer = build_randomized(kg.layers.ECSA(heads, reduction, name="block"), A)
    assert_close(layer(A), ReferenceBlocks(layer).ecsa(A, "block", heads))
    assert_close(np.sum(layer.attention_maps(A), axis=(1, 2, 3)), np.ones((2, heads)))


@pytest.mark.parametrize("join", ["add", "multiply", "concatenate"])
@pytest.mark.parametrize("inputs", [[A, B], [A, B, C]], ids=["two", "three"])
def test_ctfb_matches_reference(join, inputs):
    layer = build_randomized(kg.layers.CTFB(3, 2, mlp_reduction=4, join=join, name="block"), inputs)
    assert_close(layer(inputs), ReferenceBlocks(layer).ctfb(inputs, 3, join))
    assert (layer(inputs, training=True).numpy() != layer(inputs).numpy()).any()
    assert kg.layers.CTFB.from_config(layer.get_config()).get_config() == layer.get_config()


def test_output_shapes_and_parameter_counts():
    ecsa, ctfb = kg.layers.ECSA(16), kg.layers.CTFB(16)
    x = keras.Input((None, None, None, 1024))
    assert ecsa(x).shape == ctfb([x, x]).shape == x.shape
    assert (ecsa.count_params(), ctfb.count_params()) == (2_130_944, 6_361_088)


def test_output_is_independent_of_other_samples():
    layer = build_randomized(kg.layers.CTFB(3, dropout=0), [A, B])
    rescaled = [np.concatenate([x[:1], 1000 * x[1:] + 50]) for x in (A, B)]
    assert_close(layer(rescaled, training=True)[:1], layer([A[:1], B[:1]]), 1e-5)


@pytest.mark.parametrize(("name", "tolerance"), [("mixed_float16", 0.01), ("mixed_bfloat16", 0.05)])
def test_mixed_precision_with_large_values_and_many_positions(name, tolerance, policy):
    inputs = list(200 * np.random.default_rng(0).random((2, 1, 20, 60, 60, 8), "float32"))
    reference = kg.layers.CTFB(2)
    expected = reference(inputs)
    policy(name)
    mixed = kg.layers.CTFB(2)
    mixed.build([x.shape for x in inputs])
    mixed.set_weights(reference.get_weights())
    assert mixed(inputs).dtype.name == name.removeprefix("mixed_")
    assert np.abs(keras.ops.cast(mixed(inputs), "float32") - expected).mean() < tolerance
    compute_gradient = keras.ops.grad(
        lambda a: keras.ops.cast(mixed([a, inputs[1]]), "float32")[..., 0]
    )
    assert np.isfinite(compute_gradient(keras.ops.array(inputs[0]))).all()


def test_memory_is_linear_in_position_count():
    import tensorflow as tf

    def get_max_tensor_size(frames):
        layer, shape = kg.layers.ECSA(2), (1, frames, 10, 10, 16)
        layer.build(shape)
        function = tf.function(lambda x: tf.gradients(layer(x), x))
        ops = function.get_concrete_function(tf.TensorSpec(shape)).graph.get_operations()
        return max(t.shape.num_elements() or 0 for op in ops for t in op.outputs)

    assert get_max_tensor_size(40) == 10 * get_max_tensor_size(4)


def test_invalid_inputs_raise():
    with pytest.raises(ValueError, match="heads=5, reduction=4 and 12 channels"):
        kg.layers.ECSA(5)(A)
    with pytest.raises(ValueError, match="a list of tensors of equal shape"):
        kg.layers.CTFB(3)([A, B[:, 1:]])
    with pytest.raises(ValueError, match="a list of tensors"):
        kg.layers.CTFB(3)(A)


def test_modality_dropout_follows_rate_and_keeps_one_modality():
    ones = [np.ones((4000, 1, 1, 1, 1), "float32")] * 2
    layer = kg.layers.ModalityDropout(0.4, seed=0)
    kept = np.squeeze(layer(ones, training=True))
    assert kept.sum(axis=0).min() == 1
    assert kept.mean(axis=1) == pytest.approx([0.6 + 0.4**2 / 2] * 2, abs=0.03)
    assert np.all(layer(ones))
