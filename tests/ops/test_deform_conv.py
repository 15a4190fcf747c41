import re

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_gesture as kg
from tests.helpers import assert_close
from tests.ops.checks import compute_value_and_gradients, get_op_and_inputs
from tests.ops.reference import make_random_case

RNG = np.random.default_rng(0)
X = RNG.normal(size=(2, 4, 5, 6, 3)).astype("float32")
KERNEL = RNG.normal(size=(3, 3, 3, 3, 4)).astype("float32")
ZERO_OFFSETS = np.zeros((2, 4, 5, 6, 81), "float32")


def test_zero_offsets_match_regular_convolution(implementation):
    y = kg.ops.deform_conv3d(X, ZERO_OFFSETS, KERNEL, padding="same", implementation=implementation)
    assert_close(y, tf.nn.conv3d(X, KERNEL, [1] * 5, "SAME"))


def test_integer_offsets_shift_the_input(implementation):
    offsets = np.tile(np.float32([1, -2, 0]), (2, 4, 5, 6, 1))
    identity = np.eye(3, dtype="float32")[None, None, None]
    expected = np.zeros_like(X)
    expected[:, :-1, 2:] = X[:, 1:, :-2]
    assert_close(
        kg.ops.deform_conv3d(X, offsets, identity, implementation=implementation), expected
    )


def test_gradient_at_zero_offset_is_forward_difference(implementation):
    def op(offsets):
        ones = np.ones((1, 1, 1, 3, 1), "float32")
        return kg.ops.deform_conv3d(X, offsets, ones, padding=1, implementation=implementation)

    padded = np.pad(X.sum(axis=-1), [(0, 0)] + [(1, 1)] * 3)
    offsets = np.zeros((*padded.shape, 3), "float32")
    _, gradient = compute_value_and_gradients(op, [offsets], np.ones((*padded.shape, 1)))
    expected = [np.diff(padded, axis=axis, append=0) for axis in (1, 2, 3)]
    assert_close(gradient, np.stack(expected, axis=-1))


@pytest.mark.parametrize("extreme", [np.nan, np.inf, -np.inf, 3e38, -3e38, 2.0**31, -(2.0**63)])
def test_extreme_offset_samples_zero(extreme, implementation):
    case = make_random_case(11)
    mask = np.random.default_rng(0).random(case.offsets.shape) < 0.2
    results = []
    for value in (extreme, 100):
        case.offsets[mask] = value
        results.append(compute_value_and_gradients(*get_op_and_inputs(case, True, implementation)))
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, 1e-6)


def test_positions_stay_float32_in_half_precision(implementation):
    x = np.zeros((1, 1, 1, 3000, 1), "float32")
    x[..., 2999, :] = 1
    offsets = np.tile(np.float32([0, 0, 0.25]), (1, 1, 1, 3000, 1))
    x, kernel = (keras.ops.cast(a, "bfloat16") for a in (x, np.ones((1,) * 5)))
    y = kg.ops.deform_conv3d(x, offsets, kernel, implementation=implementation)
    assert keras.ops.cast(y, "float32").numpy().ravel()[-3:].tolist() == [0, 0.25, 0.75]


INVALID_SHAPES = {
    "x rank": (X[0], ZERO_OFFSETS, KERNEL),
    "kernel rank": (X, ZERO_OFFSETS, KERNEL[0]),
    "offsets rank": (X, ZERO_OFFSETS[0], KERNEL),
    "offsets batch": (X, ZERO_OFFSETS[:1], KERNEL),
    "offsets size": (X, ZERO_OFFSETS[:, :, 1:], KERNEL),
    "offsets channels": (X, ZERO_OFFSETS[..., :80], KERNEL),
    "no offsets": (X, ZERO_OFFSETS[..., :0], KERNEL),
    "offset groups": (X, np.tile(ZERO_OFFSETS, 2), KERNEL),
    "groups of channels": (X, ZERO_OFFSETS, KERNEL[..., :2, :]),
    "groups of filters": (X, ZERO_OFFSETS, KERNEL[..., :1, :]),
    "no frames": (X[:, :0], ZERO_OFFSETS[:, :0], KERNEL),
    "empty kernel": (X, ZERO_OFFSETS, KERNEL[..., :0, :]),
    "kernel too large": (X, ZERO_OFFSETS, np.tile(KERNEL, (3, 1, 1, 1, 1))),
}
RAW_ATTRIBUTES = {"strides": [1] * 3, "dilations": [1] * 3, "pads": [1] * 3, "same": False}


def get_invalid_shape_pattern(arrays):
    invalid = next(
        a for a, valid in zip(arrays, (X, ZERO_OFFSETS, KERNEL), strict=True) if a is not valid
    )
    return re.escape(str(invalid.shape))


@pytest.mark.parametrize("arrays", INVALID_SHAPES.values(), ids=INVALID_SHAPES)
def test_invalid_shapes_raise(arrays, implementation):
    with pytest.raises(ValueError, match=get_invalid_shape_pattern(arrays)):
        kg.ops.deform_conv3d(*arrays, padding=1, implementation=implementation)


@pytest.mark.parametrize("arrays", INVALID_SHAPES.values(), ids=INVALID_SHAPES)
def test_raw_op_rejects_invalid_shapes(arrays, native):
    x, offsets, kernel = arrays
    with pytest.raises(tf.errors.InvalidArgumentError, match=get_invalid_shape_pattern(arrays)):
        native.raw_ops.keras_gesture_deform_conv(x, kernel, offsets, **RAW_ATTRIBUTES)


def test_raw_ops_validate_dy_and_attributes(native):
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"\(2, 4, 5, 6, 4\).*\(2, 4, 5, 6, 3"):
        native.raw_ops.keras_gesture_deform_conv_input_grad(
            X, KERNEL, ZERO_OFFSETS, X, **RAW_ATTRIBUTES
        )
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"strides.*\(0, 1, 1\)"):
        native.raw_ops.keras_gesture_conv(X, KERNEL, **RAW_ATTRIBUTES | {"strides": [0, 1, 1]})


@pytest.mark.parametrize(
    "option",
    [{"strides": 0}, {"padding": "full"}, {"padding": (1, 1)}, {"implementation": "fast"}],
    ids=str,
)
def test_invalid_options_raise(option):
    with pytest.raises(ValueError, match=f"Received: {next(iter(option))}="):
        kg.ops.deform_conv3d(X, ZERO_OFFSETS, KERNEL, **{"padding": 1} | option)
