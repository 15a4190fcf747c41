"""A fake CuPy that runs the CUDA kernels on the host, and the checks that use it.

The kernels, the launch code and the matrix products are the real ones. Requires PyTorch.
"""

import contextlib
import ctypes
import sys
import types

import keras
import numpy as np
import pytest
import torch

import keras_gesture as kg
from keras_gesture.ops import cuda, dispatch
from tests.ops.checks import check_against_reference, get_op_and_inputs
from tests.ops.reference import make_random_case

launches = []


def install(path):
    library = ctypes.CDLL(path)

    def get_function(name):
        def function(grid, block, arguments):
            assert arguments[0].size == 1
            assert arguments[0].nbytes == library.get_slice_size()
            arrays = [np.array(argument) for argument in arguments]
            pointers = (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))
            launches.append(name)
            # At most three blocks, so that warps also take more than one task.
            library.launch(getattr(library, name), min(*grid, 3), *block, len(arrays), pointers)

        return function

    null_context = lambda _: contextlib.nullcontext()  # noqa: E731
    sys.modules["cupy"] = types.SimpleNamespace(
        RawModule=lambda **_: types.SimpleNamespace(get_function=get_function),
        cuda=types.SimpleNamespace(
            Device=null_context, Stream=types.SimpleNamespace(from_external=null_context)
        ),
    )
    torch.cuda.current_stream = lambda _: types.SimpleNamespace(cuda_stream=0)
    dispatch.is_on_gpu = lambda _=None: True
    cuda.self_test.SHAPE = (1, 2, 2, 3, 24)
    # A child process would lack the fake module.
    cuda.self_test.get_result = lambda _: cuda.self_test.SelfTestResult(
        None, cuda.self_test.verify_and_benchmark(cuda.create_launcher())
    )


def check_dispatch():
    case = make_random_case(1)

    def launches_kernels(implementation):
        launches.clear()
        op, arrays = get_op_and_inputs(case, True, implementation)
        op(*arrays)
        return bool(launches)

    launcher = cuda.get_status(torch.ones(1)).launcher
    for reason in (None, "slower"):
        cuda._get_device_status = lambda _, reason=reason: cuda.KernelStatus(launcher, reason)
        actual = [launches_kernels(name) for name in ("auto", "native", "gather")]
        assert actual == [not reason, True, False]

    layer = kg.layers.DeformableConv3D(4, 3, padding="same", implementation="native")
    model = keras.Sequential([keras.Input((2, 3, 3, 4)), layer])
    model.compile("sgd", "mse")
    model.fit(*np.random.default_rng(0).normal(size=(2, 2, 2, 3, 3, 4)), verbose=0)
    assert "unsample_float32" in launches
    assert layer.offset_conv.get_weights()[0].any()

    cuda._get_device_status = lambda _: cuda.KernelStatus(launcher, None)
    precision = torch.backends.cuda.matmul.fp32_precision
    with torch.autocast("cpu"):
        check_against_reference(case, True, "native")
    assert torch.backends.cuda.matmul.fp32_precision == precision

    decisions = []

    class DispatchRecorder(torch.nn.Module):
        def forward(self, x):
            decisions.append(dispatch.should_use_native("auto", "float32", x))
            return x + 1

    torch.export.export(DispatchRecorder(), (torch.ones(1),), strict=False)
    assert decisions == [False]
    torch.use_deterministic_algorithms(True)
    assert not launches_kernels("auto")
    with pytest.raises(RuntimeError, match="determinism is enabled"):
        launches_kernels("native")
    torch.use_deterministic_algorithms(False)

    class FaultyLauncher(type(launcher)):
        def launch(self, function, *arguments):
            results = super().launch(function, *arguments)
            return [1.1 * results[0]] if function.startswith("sample") else results

    with pytest.raises(RuntimeError, match="kernels differ from gather"):
        cuda.self_test.verify_and_benchmark(FaultyLauncher())
