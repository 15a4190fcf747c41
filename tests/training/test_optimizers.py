from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import assert_close

GRADIENTS = np.random.default_rng(0).normal(size=(6, 5)).astype("float32")


def apply_gradients(optimizer):
    weights = keras.Variable(np.arange(5, dtype="float32"))
    for gradient in GRADIENTS:
        optimizer.apply([keras.ops.array(gradient)], [weights])
    return weights.numpy()


@pytest.mark.parametrize("options", [{}, {"beta_1": 0.5, "weight_decay": 0.1}, {"amsgrad": True}])
def test_adam_matches_keras(options):
    expected = apply_gradients(keras.optimizers.Adam(0.1, **options))
    assert_close(apply_gradients(kg.training.Adam(0.1, **options)), expected, 1e-5)


@pytest.mark.parametrize("accumulate", [1, 2])
def test_sgd_matches_nesterov_with_l2_penalty(accumulate):
    weights, velocity = np.arange(5.0), 0
    for gradient in GRADIENTS.reshape(-1, accumulate, 5).mean(axis=1):
        gradient = gradient + 0.05 * weights
        velocity = 0.9 * velocity + gradient
        weights = weights - 0.1 * (gradient + 0.9 * velocity)
    stage = kg.training.Stage("any", 1, 0.1, l2=0.05)
    assert_close(apply_gradients(stage.optimizer(accumulate)), weights, 1e-5)


def test_offset_gain_scales_adam_updates_but_not_sgd_updates():
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 4, 6)).astype("float32")

    def train_offsets(gain, optimizer, epochs):
        keras.utils.set_random_seed(0)
        layer = kg.layers.DeformableConv3D(6, 3, padding="same", offset_gain=gain)
        model = keras.Sequential([keras.Input(x.shape[1:]), layer])
        model.compile(optimizer, "mse")
        model.fit(x, x, epochs=epochs, verbose=0, shuffle=False)
        return layer.offsets(x).numpy() - layer.offset_conv.bias.numpy()

    assert_close(*(train_offsets(g, kg.training.SGD(0.1, 0.9, l2=0.1), 3) for g in (0.01, 1)), 1e-3)
    assert (
        abs(train_offsets(0.01, "adam", 1)).mean() < 0.011 * abs(train_offsets(1, "adam", 1)).mean()
    )


@pytest.mark.parametrize("name", ["Adam", "SGD"])
def test_fused_update_matches_keras_and_preserves_earlier_reads(name):
    rng, options = np.random.default_rng(0), {"momentum": 0.9} if name == "SGD" else {}
    initial_values = [
        rng.standard_normal(shape, "float32") for shape in [(), (0,), (3, 7), (20_001,)]
    ]
    results = []
    for module in (keras.optimizers, kg.training):
        optimizer = getattr(module, name)(0.1, **options)
        weights = list(map(keras.Variable, initial_values))
        snapshots = [weight.value.read_value() for weight in weights]
        for subset in (weights, weights[::-2], weights):
            optimizer.apply([keras.ops.cos(weight) for weight in subset], subset)
        assert all(map(np.array_equal, snapshots, initial_values))
        results.append(weights)
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-5)


def test_subclass_update_step_is_used():
    for base in (kg.training.Adam, kg.training.SGD):

        class Ascent(base):
            def update_step(self, gradient, variable, learning_rate):
                self.assign_add(variable, gradient)

        optimizer = Ascent(0.1, 0.9)
        assert_close(apply_gradients(optimizer), np.arange(5) + GRADIENTS.sum(axis=0))


def test_update_is_atomic_for_concurrent_readers():
    weights, optimizer = keras.Variable(np.zeros(500_000, "float32")), kg.training.SGD(1.0, 0.5)
    gradient = keras.ops.ones(weights.shape)
    with ThreadPoolExecutor(1) as pool:
        steps = pool.submit(lambda: [optimizer.apply([gradient], [weights]) for _ in range(200)])
        while not steps.done():
            assert np.ptp(weights.numpy()) == 0
    assert len(steps.result()) == 200


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("channels", [8, 256])
def test_offsets_train_and_stay_bounded_with_keras_defaults(optimizer, channels):
    x = np.random.default_rng(0).normal(size=(16, 4, 4, 4, channels)).clip(0).astype("float32")
    layer = kg.layers.DeformableConv3D(16, 3, padding="same", activation="relu")
    head = keras.layers.Flatten(), keras.layers.Dense(4, "softmax")
    model = keras.Sequential([keras.Input(x.shape[1:]), layer, *head])
    model.compile(optimizer, "sparse_categorical_crossentropy")
    model.fit(x, np.arange(16) % 4, batch_size=8, epochs=10, verbose=0)
    assert 1e-3 < abs(layer.offsets(x).numpy() - layer.offset_conv.bias.numpy()).mean() < 0.3


@pytest.mark.parametrize("clipping", ["clipnorm", "global_clipnorm", "clipvalue"])
def test_clipping_does_not_depend_on_the_offset_gain(clipping):
    x = np.random.default_rng(0).normal(size=(2, 3, 4, 4, 6)).astype("float32")

    def take_step(gain):
        keras.utils.set_random_seed(0)
        layer = kg.layers.DeformableConv3D(6, 3, padding="same", offset_gain=gain)
        model = keras.Sequential([keras.Input(x.shape[1:]), layer])
        model.compile(kg.training.SGD(1.0, **{clipping: 1e-4}), "mse")
        model.train_on_batch(x, -x)
        return gain * layer.offset_conv.kernel.numpy()

    assert_close(take_step(0.01), take_step(1), 1e-3)
