"""Compares the CUDA kernels with the gather implementation on the device: results, then speed.

The test runs in a child process, because a memory fault in a kernel invalidates the CUDA context
of its process. The result is cached.
"""

import dataclasses
import json
import re
import subprocess
import sys
import time
from contextlib import nullcontext, suppress
from functools import partial

import keras
import numpy as np
from keras import ops

from keras_gesture.ops import devices
from keras_gesture.ops.build import artifacts, toolchain
from keras_gesture.ops.build.toolchain import NativeOpError
from keras_gesture.ops.cuda import convolution
from keras_gesture.ops.cuda.launcher import KernelLauncher, create_launcher
from keras_gesture.ops.geometry import Window
from keras_gesture.ops.gradients import Op, add_test_gradients, compute_max_relative_error
from keras_gesture.ops.portable import gather
from keras_gesture.utils.filesystem import atomic_path, get_cache_directory
from keras_gesture.utils.types import Tensor

TOLERANCES = {"float32": 5e-3, "float16": 2e-2, "bfloat16": 1e-1}  # float32 allows for TF32.
SHAPE = (8, 4, 8, 8, 144)
_TIMING_NOISE = 1.25  # The ratio by which two timings of the same work may differ.
_TIMEOUT_SECONDS = 600
_CHILD_CODE = "from keras_gesture.ops.cuda import self_test; self_test.main()"
_CHILD_ENVIRONMENT = {  # The parent may hold most of the GPU's memory.
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
}
_OUT_OF_MEMORY = re.compile("out[ _]of[ _]memory|resource_?exhausted", re.IGNORECASE)


@dataclasses.dataclass(frozen=True)
class SelfTestResult:
    """`error` is None if the kernels are correct."""

    error: str | None
    is_faster: bool = False


def _make_inputs(groups: int, dtype: str) -> list[Tensor]:
    rng, channels = np.random.default_rng(0), SHAPE[4]
    kernel = rng.normal(size=(3, 3, 3, channels // groups, channels)) / 8
    offsets = rng.normal(size=(*SHAPE[:4], 2 * 81))
    arrays = (rng.normal(size=SHAPE), dtype), (kernel, dtype), (offsets, "float32")
    return [ops.cast(np.float32(array), array_dtype) for array, array_dtype in arrays]


def _measure_seconds(op: Op, inputs: list[Tensor]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        ops.convert_to_numpy(op(*inputs)[-1])
        times.append(time.perf_counter() - start)
    return min(times)


def verify_and_benchmark(launcher: KernelLauncher) -> bool:
    """Returns whether the kernels are at least as fast as gather. Raises if results differ."""
    window = Window.create(3, 1, 1, 1)
    native, portable = (
        launcher.compile_op(add_test_gradients(partial(op, window)))
        for op in (partial(convolution.deform_conv, launcher), gather.deform_conv)
    )
    for groups in (SHAPE[4], 3):  # Depthwise convolution has separate kernels.
        expected = portable(*(inputs := _make_inputs(groups, "float32")))
        for dtype, tolerance in TOLERANCES.items():
            error = compute_max_relative_error(native(*_make_inputs(groups, dtype)), expected)
            if not error < tolerance:
                raise NativeOpError(f"the {dtype} kernels differ from gather by {error:.1e}.")
    return _measure_seconds(native, inputs) < _TIMING_NOISE * _measure_seconds(portable, inputs)


def main() -> None:
    """Runs in the child process, on the device in `sys.argv[1]`, and prints the result last."""
    with keras.device(sys.argv[1]) if sys.argv[1] else nullcontext():
        print(json.dumps(verify_and_benchmark(create_launcher())))


def _run_child(device: str | None) -> SelfTestResult:
    environment = artifacts.get_child_environment() | _CHILD_ENVIRONMENT
    command = [sys.executable, "-P", "-c", _CHILD_CODE, device or ""]
    try:
        child = toolchain.run_process(command, env=environment, timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        return SelfTestResult(f"the CUDA self-test did not finish in {_TIMEOUT_SECONDS} s")
    if child.returncode:
        details = "\n".join(child.stderr.splitlines()[-8:])
        return SelfTestResult(f"the CUDA self-test exited with {child.returncode}:\n{details}")
    return SelfTestResult(None, child.stdout.split()[-1] == "true")


def get_result(device: str | None) -> SelfTestResult:
    """Returns the result for this device, driver, framework and source, cached if possible."""
    backend = keras.backend.backend()
    key = artifacts.compute_cache_key(
        (backend, getattr(sys.modules.get(backend), "__version__", None), keras.__version__),
        (devices.list_gpu_names(), device, devices.get_nvidia_driver_version()),
    )
    path = get_cache_directory() / "ops" / f"self-test-{key}.json"
    with suppress(OSError, ValueError, TypeError):
        result = SelfTestResult(**json.loads(path.read_bytes()))
        if result.error is None or artifacts.is_recent_failure(path):
            return result
    result = _run_child(device)
    if not _OUT_OF_MEMORY.search(result.error or ""):
        with suppress(OSError), atomic_path(path) as temporary_path:
            temporary_path.write_text(json.dumps(dataclasses.asdict(result)))
    return result
