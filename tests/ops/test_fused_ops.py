"""Compares the fused ops with float64 NumPy references and with TensorFlow's ops."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from keras_gesture.ops.cpu.steps import Step
from keras_gesture.ops.geometry import Window
from tests.helpers import assert_close
from tests.ops.reference import (
    CHANNELS,
    compute_directional_derivative,
    compute_reference_conv,
    make_random_case,
)

BOUNDS = {"linear": (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}


@pytest.fixture(scope="module")
def fused(native):
    return kg.ops.cpu.get_fused_ops()


def random_normal(*shapes, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.standard_normal(shape, "float32") for shape in shapes]


def check_op(op, reference, arrays):
    """Checks the output, and each gradient along a random direction."""
    tensors = [tf.constant(array) for array in arrays]
    with tf.GradientTape() as tape:
        tape.watch(tensors)
        y = op(*tensors)
    assert_close(y, reference(*(array.astype("float64") for array in arrays)))
    (dy,) = random_normal(y.shape, seed=1)
    for n, gradient in enumerate(tape.gradient(y, tensors, tf.constant(dy))):
        (direction,) = random_normal(gradient.shape, seed=2)
        expected = (
            compute_directional_derivative(reference, arrays, n, direction, 1e-7) * dy
        ).sum()
        terms = gradient.numpy().astype("float64") * direction
        assert abs(terms.sum() - expected) <= 1e-3 * np.linalg.norm(terms) + 1e-4


@pytest.mark.parametrize("seed", range(len(CHANNELS)))
def test_convolution_with_epilogue_matches_reference(seed, fused):
    case, activation = make_random_case(seed, batch=1), list(BOUNDS)[seed % 3]
    window = Window.create(case.kernel.shape[:3], **case.options)
    shape = (*case.offsets.shape[:4], case.kernel.shape[4])
    *vectors, mean, std, shortcut = random_normal(*[shape[4:]] * 5, shape)
    variance = std**2 + 0.1

    def op(x, kernel, bias, gamma, beta, shortcut):
        norm = gamma, beta, mean, variance
        return fused.run_step(Step(window, kernel, bias, norm, 0.01, activation), x, shortcut)

    def reference(x, kernel, bias, gamma, beta, shortcut):
        y = compute_reference_conv(x, None, kernel, **case.options) + bias
        y = (y - mean) / np.sqrt(variance + 0.01) * gamma + beta
        return np.clip(y + shortcut, *BOUNDS[activation])

    check_op(op, reference, [case.x, case.kernel, *vectors, shortcut])


@pytest.mark.parametrize(
    ("channels", "size", "groups", "filters"),
    [(19, 3, 19, 19), (32, 3, 4, 32), (3, 7, 1, 70), (70, 3, 1, 100)],
    ids=["depthwise", "narrow groups", "stem", "several passes"],
)
def test_epilogue_is_applied_once_per_output(channels, size, groups, filters, fused):
    grid = (2, 3, 9, 13)
    shapes = (*grid, channels), (size, size, size, channels // groups, filters)
    x, kernel, bias, shortcut = random_normal(*shapes, filters, (*grid, filters))
    expected = kg.ops.grouped_conv3d(x, kernel, padding="same", implementation="portable")
    window = Window.create(size, 1, "same", 1)
    actual = fused.run_step(Step(window, kernel, bias, activation="relu"), x, shortcut)
    assert_close(actual, np.maximum(expected + bias + shortcut, 0))


@pytest.mark.parametrize("activation", BOUNDS)
@pytest.mark.parametrize("with_shortcut", [False, True])
@pytest.mark.parametrize("shape", [(1, 1, 1, 3, 5), (2, 3, 4, 5, 32), (2, 5, 11, 13, 58)])
def test_batch_norm_matches_reference(shape, with_shortcut, activation, fused):
    def op(x, gamma, beta, shortcut=None):
        norm = [3 * gamma, beta, beta, beta]
        return fused.batch_norm(x, norm, 0.01, 0.9, shortcut, activation)[0]

    def reference(x, gamma, beta, shortcut=0):
        y = (x - x.mean((0, 1, 2, 3))) / np.sqrt(x.var((0, 1, 2, 3)) + 0.01)
        return np.clip(3 * gamma * y + beta + shortcut, *BOUNDS[activation])

    check_op(op, reference, random_normal(shape, shape[4], shape[4], *[shape] * with_shortcut))


def test_batch_norm_variance_is_stable_with_large_mean(fused):
    x, gamma = random_normal((4, 8, 30, 30, 7), 7)
    x += 3000
    _, mean, variance = fused.batch_norm(x, [gamma] * 4, 1e-5, 0.0)
    assert_close(mean, x.mean((0, 1, 2, 3), "float64"), 1e-6)
    assert_close(variance, x.var((0, 1, 2, 3), "float64"))


@pytest.mark.parametrize("channels", [3, 24, 117])
@pytest.mark.parametrize(
    ("size", "strides", "padding"),
    [
        (3, 1, "same"),
        ((1, 2, 3), (3, 1, 2), "same"),
        (2, 3, "valid"),
        (3, (1, 2, 2), (1, 0, 1)),
        (2, 1, (2, 2, 2)),  # Some windows contain only padding.
    ],
)
def test_max_pool_matches_reference(size, strides, padding, channels, fused):
    window = Window.create(size, strides, padding, 1)

    def reference(x):
        pads = [window.get_padding(axis, n) for axis, n in enumerate(x.shape[1:4])]
        x = np.pad(x, [(0, 0), *pads, (0, 0)], constant_values=-np.inf if window.same else 0)
        windows = np.lib.stride_tricks.sliding_window_view(x, window.size, (1, 2, 3))
        t, h, w = window.strides
        return windows[:, ::t, ::h, ::w].max((5, 6, 7))

    check_op(lambda x: fused.max_pool(window, x), reference, random_normal((3, 4, 5, 7, channels)))


def test_first_tied_maximum_gets_the_gradient(fused):
    x = tf.ones((1, 2, 2, 2, 1))
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = fused.max_pool(Window.create(2, 2, "valid", 1), x)
    assert tape.gradient(y, x).numpy().ravel().tolist() == [1] + [0] * 7


@pytest.mark.parametrize(("channels", "parts"), [(7, 1), (32, 1), (2, 2), (58, 2), (80, 2)])
def test_interleave_matches_reference(channels, parts, fused):
    def reference(a, b):
        return np.stack(np.split(np.stack([a, b], -1).reshape(3, 200, -1), parts, -1))

    maps = random_normal(*[(3, 200, channels)] * 2)
    check_op(lambda a, b: tf.stack(fused.interleave(a, b, parts)), reference, maps)


@pytest.mark.parametrize("shape", [(1, 5, 1), (2, 37, 3), (3, 9001, 1), (3, 9001, 3)])
def test_normalize_matches_reference(shape, fused):
    mean, scale = [120.0, 3.0, -7.0], [0.5, 0.25, 3.0]
    pixels = np.random.default_rng(0).integers(0, 256, shape, "uint8")
    assert np.array_equal(fused.normalize(pixels, mean, scale), (pixels - np.array(mean)) * scale)
    check_op(
        lambda x: fused.normalize(x, mean, scale),
        lambda x: (x - mean) * scale,
        random_normal(shape),
    )


@pytest.mark.parametrize("shape", [(2, 3), (3, 5, 41), (2, 3, 9001)])
def test_standardize_matches_reference(shape, fused):
    def reference(x):
        return np.stack([(clip - clip.mean()) / np.sqrt(clip.var() + 0.01) for clip in x])

    (x,) = random_normal(shape)
    x += np.linspace(0, 5, x.size, dtype="float32").reshape(shape)
    check_op(lambda x: fused.standardize(x, 0.01), reference, [x])
    assert_close(fused.standardize(x + 300, 0.01), reference(x + np.float64(300)))


def random_steps(rng, channels):
    """Returns steps with random temporal windows. The first is wide, to force small chunks."""
    steps = [Step(Window.create(1, 1, "valid", 1), *random_normal((1, 1, 1, channels, 64)))]
    for _ in range(3):
        size, stride, pad, dilation = rng.integers([1, 1, 0, 1], [4, 4, 4, 3]).tolist()
        padding, is_pool = ["same", (pad, 1, 0)][rng.integers(2)], rng.random() < 0.4
        window = Window.create(
            (size, 2, 1), (stride, 1, 1), padding, (1 if is_pool else dilation, 1, 1)
        )
        weights = random_normal((*window.size, 1, 64), 64, seed=len(steps))
        steps.append(Step(window) if is_pool else Step(window, *weights, activation="relu"))
    return [*steps, Step(steps[0].window, *random_normal((1, 1, 1, 64, 2)))]


@pytest.mark.parametrize("seed", range(12))
def test_chunked_pipeline_matches_sequential_steps(seed, fused):
    rng = np.random.default_rng(seed)
    (x,) = random_normal((2, 61, 40, 50, 2) if seed % 3 else (7, 61, 9, 20, 2))
    steps, expected = random_steps(rng, 2), x
    for step in steps:
        expected = fused.run_step(step, expected)
    (shortcut,) = random_normal(expected.shape)
    assert_close(fused.run_pipeline(steps, x, shortcut), expected + shortcut, 1e-6)


def test_pipeline_gradient_matches_reference(fused):
    pointwise, pool = Window.create(1, 1, "valid", 1), Window.create(2, 1, "valid", 1)

    def op(x, kernel, bias):  # One kernel twice, and the input as its own shortcut.
        steps = [
            Step(pointwise, kernel, bias, activation="relu"),
            Step(pointwise),
            Step(pointwise, kernel),
        ]
        return fused.run_pipeline([Step(pool)], fused.run_pipeline(steps, x, x))

    def reference(x, kernel, bias):
        y = x + (x @ kernel[0, 0, 0] + bias).clip(0) @ kernel[0, 0, 0]
        return np.lib.stride_tricks.sliding_window_view(y, (2, 2, 2), (1, 2, 3)).max((5, 6, 7))

    check_op(op, reference, random_normal((2, 3, 4, 5, 6), (1, 1, 1, 6, 6), 6))


def test_concurrent_calls_are_independent(fused):
    kernel, *clips = random_normal((1, 1, 1, 24, 40), *[(1, n, 9, 30, 24) for n in range(1, 7)])
    step = Step(Window.create(1, 1, "valid", 1), kernel)
    with ThreadPoolExecutor(6) as pool:
        for x, y in zip(
            clips * 50, pool.map(lambda x: fused.run_step(step, x), clips * 50), strict=True
        ):
            assert_close(y, x @ kernel[0, 0, 0])


def run_all_ops(fused, x, vector):
    window = Window.create(2, 1, "same", 1)
    step = Step(window, tf.ones((2, 2, 2, 3, 3)), vector, activation="relu6")
    return [
        fused.run_step(step, x),
        fused.run_pipeline([step, Step(window)], x),
        fused.batch_norm(x, [vector] * 4, 0.01, 0.9, activation="relu6")[0],
        fused.max_pool(window, x),
        *fused.interleave(x, x),
        fused.normalize(x, [1.0] * 3, [2.0] * 3),
        fused.standardize(x, 0.01),
    ]


def test_nan_propagates(fused):
    x = np.ones((1, 2, 2, 2, 3), "float32")
    x[0, 1, 0, 1] = np.nan
    assert all(np.isnan(y).any() for y in run_all_ops(fused, x, tf.ones(3)))


def test_empty_batch_gives_empty_output_and_zero_gradient(fused):
    x, vector = tf.ones((0, 2, 2, 2, 3)), tf.ones(3)
    with tf.GradientTape() as tape:
        tape.watch([x, vector])
        outputs = run_all_ops(fused, x, vector)
    assert all(len(y) == 0 for y in outputs)
    assert not tape.gradient(outputs, [x, vector])[1].numpy().any()


def test_invalid_shapes_raise(fused):
    x, kernel, valid, invalid = random_normal((1, 2, 2, 2, 3), (1, 1, 1, 3, 3), 3, 4)
    window = Window.create(1, 1, "valid", 1)
    for call in (
        lambda: fused.run_step(Step(window, kernel, invalid), x),
        lambda: fused.run_step(Step(window, kernel, norm=[valid, valid, valid, invalid]), x),
        lambda: fused.run_step(Step(window, kernel, norm=[valid, valid]), x),
        lambda: fused.run_step(Step(window, kernel), x, kernel),
        lambda: fused.run_pipeline([], x),
        lambda: fused.run_pipeline([Step(window)], x, x),
        lambda: fused.run_pipeline([Step(window, kernel[..., :2]), Step(window, kernel)], x),
        lambda: fused.batch_norm(x, [valid, invalid, valid, valid], 0.01, 0.9),
        lambda: fused.batch_norm(x, [valid, valid, valid, invalid], 0.01, 0.9),
        lambda: fused.batch_norm(x, [valid] * 4, 0.01, 0.9, kernel),
        lambda: fused.max_pool(Window.create(3, 1, "valid", 1), x),
        lambda: fused.max_pool(window, valid),
        lambda: fused.interleave(valid, invalid),
        lambda: fused.interleave(valid, valid, 2),
        lambda: fused.normalize(invalid, [0.0] * 3, [1.0] * 3),
        lambda: fused.standardize(1.0, 0.01),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError):
            call()
