"""Checks shared by the deformable and grouped ops, on the current backend."""

import keras
import numpy as np

import keras_gesture as kg
from tests.helpers import assert_close
from tests.ops.reference import compute_directional_derivative, compute_reference_conv


def compute_value_and_gradients(op, arrays, dy=None):
    """Returns the output and the gradients of `sum(output * dy)`. `dy` defaults to the output."""
    tensors = [keras.ops.convert_to_tensor(array) for array in arrays]
    y = op(*tensors)
    dy = y if dy is None else keras.ops.convert_to_tensor(dy, y.dtype)
    gradient = keras.ops.grad(lambda *t: keras.ops.sum(op(*t) * dy), tuple(range(len(tensors))))
    return [keras.ops.convert_to_numpy(tensor) for tensor in (y, *gradient(*tensors))]


def get_op_and_inputs(case, deformable, implementation):
    op = kg.ops.deform_conv3d if deformable else kg.ops.grouped_conv3d
    arrays = [case.x, case.offsets, case.kernel] if deformable else [case.x, case.kernel]
    return lambda *t: op(*t, **case.options, implementation=implementation), arrays


def check_against_reference(case, deformable, implementation):
    def compute_reference(x, *rest):
        return compute_reference_conv(x, rest[0] if deformable else None, rest[-1], **case.options)

    op, arrays = get_op_and_inputs(case, deformable, implementation)
    rng, expected = np.random.default_rng(1), compute_reference(*arrays)
    dy = rng.normal(size=expected.shape).astype("float32")
    y, *gradients = compute_value_and_gradients(op, arrays, dy)
    assert_close(y, expected, 1e-5)
    for index, gradient in enumerate(gradients):
        direction = rng.normal(size=gradient.shape)
        derivative = compute_directional_derivative(
            lambda *a: (compute_reference(*a) * dy).sum(), arrays, index, direction
        )
        assert (
            abs((gradient * direction).sum() - derivative) <= 1e-4 * np.linalg.norm(gradient) + 1e-5
        )
