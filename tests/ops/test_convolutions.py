"""Properties of both the deformable and the grouped op."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from tests.helpers import assert_close, start_python, wait_for_output
from tests.ops.checks import check_against_reference, compute_value_and_gradients, get_op_and_inputs
from tests.ops.reference import CHANNELS, Case, make_random_case

pytestmark = pytest.mark.parametrize("deformable", [True, False], ids=["deformable", "grouped"])


@pytest.mark.parametrize("seed", range(2 * len(CHANNELS)))
def test_matches_reference_and_finite_differences(seed, deformable, implementation):
    check_against_reference(make_random_case(seed), deformable, implementation)


@pytest.mark.parametrize(
    ("shape", "window", "groups", "filters", "stride"),
    [
        ((2, 6, 14, 15, 24), 3, 24, 24, 1),  # A sharded kernel gradient.
        ((3, 5, 13, 12, 64), 3, 8, 64, 2),
        ((1, 3, 10, 10, 210), 3, 1, 200, 1),  # A kernel too large to pack whole.
        ((2, 5, 9, 8, 3), 5, 1, 20, 1),  # More taps than fit in one pass.
        ((2, 4, 19, 14, 64), 3, 4, 64, 1),  # The row microkernel, for each group width.
        ((1, 3, 5, 9, 40), 3, 5, 40, 1),
        ((1, 3, 5, 13, 6), 2, 3, 6, 1),
        ((2, 5, 9, 27, 200), 3, 200, 200, 2),
        ((33, 2, 3, 4, 40), 2, 2, 36, 1),
    ],
)
def test_native_is_deterministic_and_matches_portable_on_many_tiles(
    shape, window, groups, filters, stride, deformable, native
):
    rng = np.random.default_rng(0)
    output_size = (shape[0], *(-(-side // stride) for side in shape[1:4]))
    shapes = shape, (*output_size, 3 * window**3), (*[window] * 3, shape[4] // groups, filters)
    arrays = [rng.normal(size=array_shape).astype("float32") for array_shape in shapes]
    case = Case(*arrays, {"strides": stride, "padding": "same"})
    first, second, portable = (
        compute_value_and_gradients(*get_op_and_inputs(case, deformable, name))
        for name in ("native", "native", "gather")
    )
    for actual, repeated, expected in zip(first, second, portable, strict=True):
        assert_close(actual, expected)
        np.testing.assert_array_equal(actual, repeated)


def test_empty_batch_gives_empty_output_and_zero_gradient(deformable, implementation):
    case = make_random_case(11, batch=0)
    y, *gradients = compute_value_and_gradients(
        *get_op_and_inputs(case, deformable, implementation)
    )
    assert y.shape == (*case.offsets.shape[:4], case.kernel.shape[4])
    np.testing.assert_array_equal(gradients[-1], np.zeros_like(case.kernel))


@pytest.mark.parametrize("jit_compile", [False, True], ids=["graph", "xla"])
def test_dynamic_batch_size_and_frame_count(deformable, implementation, jit_compile):
    case = make_random_case(11)
    case.options |= {"padding": "same", "strides": [2, 1, 1], "dilation_rate": 1}
    op, _ = get_op_and_inputs(case, deformable, implementation)
    specs = [(None, None, 3, 4, 20), (None, None, 3, 4, 81)][: 1 + deformable]
    specs.append((3, 3, 3, 4, 20))

    @tf.function(input_signature=[tf.TensorSpec(s) for s in specs], jit_compile=jit_compile)
    def traced(*tensors):
        y = op(*tensors)
        assert y.shape.as_list() == [None, None, 3, 4, 20]
        return [y, *tf.gradients(y, list(tensors), y)]

    rng = np.random.default_rng(0)
    for batch, length in [(1, 4), (3, 5)]:
        shapes = [(batch, length, 3, 4, 20), (batch, (length + 1) // 2, 3, 4, 81)][: 1 + deformable]
        arrays = [
            rng.normal(size=array_shape).astype("float32") for array_shape in (*shapes, specs[-1])
        ]
        for actual, expected in zip(
            traced(*arrays), compute_value_and_gradients(op, arrays), strict=True
        ):
            assert_close(actual, expected)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 4e-3), ("bfloat16", 3e-2)])
def test_half_precision_is_close_to_float32(dtype, tolerance, deformable, implementation):
    case = make_random_case(11)
    op, (x, *offsets, kernel) = get_op_and_inputs(case, deformable, implementation)
    y = op(keras.ops.cast(x, dtype), *offsets, keras.ops.cast(kernel, dtype))
    assert y.dtype.name == dtype
    assert_close(keras.ops.cast(y, "float32"), op(x, *offsets, kernel), tolerance)


def test_results_are_bitwise_independent_of_thread_count(deformable, native):
    code = """
        import hashlib, sys
        import numpy as np
        from tests.ops.checks import get_op_and_inputs, compute_value_and_gradients
        from tests.ops.reference import Case

        rng, digest = np.random.default_rng(0), hashlib.sha256()
        for group_channels in (1, 8, 80):
            shapes = (2, 6, 14, 15, 80), (2, 6, 14, 15, 81), (3, 3, 3, group_channels, 80)
            case = Case(*(rng.standard_normal(s, "float32") for s in shapes), {"padding": 1})
            op, inputs = get_op_and_inputs(case, int(sys.argv[1]), "native")
            for array in compute_value_and_gradients(op, inputs):
                digest.update(array.tobytes())
        print(digest.hexdigest())
    """
    runs = [start_python(code, int(deformable), TF_NUM_INTRAOP_THREADS=n) for n in (1, 7)]
    assert wait_for_output(runs[0])[0] == wait_for_output(runs[1])[0]
