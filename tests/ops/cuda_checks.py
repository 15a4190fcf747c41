"""Compares the CUDA kernels with the reference: emulated in tests, and in `benchmarks.gpu`."""

from unittest import mock

import keras
import numpy as np

import keras_gesture as kg
from keras_gesture.ops import cuda
from keras_gesture.ops.cuda import convolution
from tests.helpers import assert_close
from tests.ops.checks import check_against_reference, compute_value_and_gradients, get_op_and_inputs
from tests.ops.reference import make_random_case


def _assert_matches_gather(case, dtype="float32", tolerance=1e-4):
    def compute_results(implementation, dtype):
        op, arrays = get_op_and_inputs(case, True, implementation)

        def run_in_dtype(x, offsets, kernel):
            y = op(keras.ops.cast(x, dtype), offsets, kernel)
            assert keras.backend.standardize_dtype(y.dtype) == dtype
            return keras.ops.cast(y, "float32")

        return compute_value_and_gradients(run_in_dtype, arrays)

    for actual, expected in zip(
        compute_results("native", dtype), compute_results("gather", "float32"), strict=True
    ):
        assert_close(actual, expected, tolerance)


def check_kernels(seeds):
    for seed in seeds:
        cuda._build_op.cache_clear()
        with mock.patch.object(convolution, "_MAX_SLICE_ELEMENTS", [1, 2000, 2**24][seed % 3]):
            check_against_reference(make_random_case(seed), True, "native")


def check_edge_cases():
    for seed in (6, 7, 13):  # Depthwise (scalar and four-wide), and grouped.
        y, *_, dkernel = compute_value_and_gradients(
            *get_op_and_inputs(make_random_case(seed, 0), True, "native")
        )
        assert not y.size and not dkernel.any()
    for seed in (6, 11):
        case = make_random_case(seed, 33)
        mask = np.random.default_rng(0).random(case.offsets.shape) < 0.1
        case.offsets[mask] = np.resize([np.nan, np.inf, -np.inf, 3e38, -(2.0**63)], mask.sum())
        _assert_matches_gather(case)
    for seed in (7, 11):
        case = make_random_case(seed)
        case.offsets[:] = 0  # The offsets of a new layer.
        _assert_matches_gather(case)
        _assert_matches_gather(make_random_case(seed), "float16", 4e-3)
        _assert_matches_gather(make_random_case(seed), "bfloat16", 3e-2)


def check_more_than_32_bits():
    """Checks 64-bit indexing: a batch's last clip equals that clip alone. Needs PyTorch, 30 GB."""
    import torch

    def compute_results(batch, x, offsets, kernel):
        inputs = [t.expand(batch, -1, -1, -1, -1).clone().requires_grad_() for t in (x, offsets)]
        y = kg.ops.deform_conv3d(*inputs, kernel, strides=4, implementation="native")
        return [tensor[-1].float() for tensor in (y, *torch.autograd.grad(y, inputs, y))]

    torch.manual_seed(0)
    for kernel in ((2, 2, 2, 1, 256), (2, 2, 2, 256, 8)):
        shapes = (1, 16, 64, 64, 256), (1, 4, 16, 16, 24), kernel
        arrays = [torch.randn(shape, device="cuda", dtype=torch.float16) / 2 for shape in shapes]
        for actual, expected in zip(
            compute_results(130, *arrays), compute_results(1, *arrays), strict=True
        ):
            assert_close(actual, expected, 5e-3)
