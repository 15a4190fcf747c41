"""Dense convolutions that have specialized kernels: Winograd, stems and wide layers."""

import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import assert_close
from tests.ops.checks import compute_value_and_gradients, get_op_and_inputs
from tests.ops.reference import STEMS, WIDE, WINOGRAD, make_case


@pytest.mark.parametrize("row", WINOGRAD + STEMS + WIDE, ids=lambda row: "x".join(map(str, row[1])))
def test_results_and_gradients_match_tensorflow(row, native):
    case = make_case(*row)
    native_results, portable_results = (
        compute_value_and_gradients(*get_op_and_inputs(case, False, name))
        for name in ("native", "portable")
    )
    for actual, expected in zip(native_results, portable_results, strict=True):
        assert_close(actual, expected, 1e-5)


def test_equal_frames_give_equal_outputs_and_nan_stays_local(native):
    case = make_case((2, 9, 12, 12, 32), (3, 3, 3, 32, 48), 1, "same")
    case.x[:] = case.x[:, :1]
    case.x[0, 8] = np.nan
    y = kg.ops.grouped_conv3d(case.x, case.kernel, padding="same", implementation="native").numpy()
    assert (y[0, 1:7] == y[0, 1]).all()
    assert (y[1, 1:8] == y[1, 1]).all()
    assert np.isnan(y[0, 7:]).all()
