"""Tests the C++ kernels without TensorFlow: under sanitizers, and for each instruction set."""

import functools
import io
import os
import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from keras_gesture.ops.build import toolchain
from tests.helpers import assert_close
from tests.ops.checks import get_op_and_inputs
from tests.ops.reference import (
    CHANNELS,
    FIVE_TAPS,
    STEMS,
    WIDE,
    WINOGRAD,
    make_case,
    make_random_case,
)

pytestmark = pytest.mark.toolchain

SANITIZE = ["-Og", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]
ARM = ["aarch64-linux-gnu-g++", "-O2", "-static"]
# The compiler command, and the emulator for its output. AddressSanitizer does not instrument masked
# loads, so only the build without them checks every access.
BUILDS = {
    "sanitized": (["g++", *SANITIZE], []),
    "sanitized, this CPU": (["g++", *SANITIZE, *toolchain.ISA_FLAGS], []),
    "avx2": (["g++", "-O2", "-mavx2", "-mfma"], []),
    "clang": (["clang++", *toolchain.KERNEL_FLAGS], []),
    "neon": (ARM, ["qemu-aarch64"]),
}


@pytest.fixture(scope="module")
def build(tmp_path_factory, require_dependency):
    @functools.cache
    def build(name):
        compiler, runner = BUILDS[name]
        if name in ("avx2", "neon") and platform.machine() != "x86_64":
            pytest.skip("a build for x86 hosts")
        for tool in (compiler[0], *runner):
            require_dependency(shutil.which(tool), f"needs {tool}")
        directory = tmp_path_factory.mktemp("harness")
        command = [
            *compiler,
            "-std=c++17",
            "-Wall",
            "-Werror",
            "-pthread",
            f"-I{toolchain.SOURCES}",
        ]
        sources = [*toolchain.SOURCES.glob("cpu/*.cc"), Path(__file__).with_name("harness.cc")]
        run_command = functools.partial(subprocess.run, cwd=directory, check=True)
        # The common headers take longer to parse than most sources, so they are precompiled.
        (directory / "common.h").write_text('#include "cpu/epilogue.h"\n')
        run_command([*command, "-x", "c++-header", "common.h", "-o", "common.h.gch"])
        commands = [[*command, "-include", "common.h", "-c", source] for source in sources]
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(run_command, commands))
        (directory / "common.h.gch").unlink()
        run_command([*command, *directory.glob("*.o"), "-o", "harness"])
        return [*runner, directory / "harness"]

    return build


def make_dy(case):
    shape = (*case.offsets.shape[:4], case.kernel.shape[4])
    return np.random.default_rng(0).standard_normal(shape, "float32")


def run_harness(program, cases):
    request = io.BytesIO()
    for case in cases:
        padding = case.options["padding"]
        pads = [0] * 3 if isinstance(padding, str) else padding
        numbers = [*case.x.shape, *case.kernel.shape, *case.offsets.shape, *case.options["strides"]]
        numbers += [*case.options["dilation_rate"], *pads, padding == "same"]
        for array in (np.int64(numbers), case.x, case.kernel, case.offsets, make_dy(case)):
            request.write(array.tobytes())
    result = subprocess.run(program, input=request.getvalue(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return io.BytesIO(result.stdout)


def run_convolutions(program, cases):
    """Yields each case's peak scratch size in floats, and its seven result arrays."""
    output = run_harness(program, cases)
    for case in cases:
        scratch = int.from_bytes(output.read(8), "little")
        templates = (
            make_dy(case),
            case.x,
            case.kernel,
            make_dy(case),
            case.x,
            case.offsets,
            case.kernel,
        )
        yield (
            scratch,
            [np.frombuffer(output.read(a.nbytes), "f4").reshape(a.shape) for a in templates],
        )


def make_square_case(batch, frames, side, channels, groups, stride=1):
    kernel = 3, 3, 3, channels // groups, channels
    return make_case((batch, frames, side, side, channels), kernel, stride, "same")


def run_portable(case, deformable):
    """Returns the output and the gradients of the gather implementation."""
    op, arrays = get_op_and_inputs(case, deformable, "gather")

    def compute_results(inputs, dy):
        with tf.GradientTape() as tape:
            tape.watch(inputs)
            y = op(*inputs)
        return [y, *tape.gradient(y, inputs, dy)]

    if deformable and np.prod(case.kernel.shape[:3]) > 20:  # Tracing one tap is then faster.
        compute_results = tf.function(compute_results, autograph=False)
    results = compute_results(list(map(tf.constant, arrays)), tf.constant(make_dy(case)))
    return [tensor.numpy() for tensor in results]


@pytest.fixture(scope="module")
def expectations():
    cases = [
        make_random_case(seed, [None, 0, 33][seed // len(CHANNELS)])
        for seed in range(3 * len(CHANNELS))
    ]
    cases += [make_square_case(2, 5, 15, 20, 5), make_square_case(1, 3, 10, 19, 1)]
    for width in (1, 2, 4, 8, 16):
        cases += [make_square_case(1, 3, side, 3 * width, 3, 1 + side % 2) for side in (8, 13)]
    cases += [make_case(*row) for row in (*WINOGRAD[::2], *STEMS[:3], *FIVE_TAPS, WIDE[0])]
    rng = np.random.default_rng(0)
    extremes = np.float32([np.nan, np.inf, -np.inf, 3e38, -3e38, 2**31, -(2**31), 2**63, -1, 9])
    for case in cases:
        mask = rng.random(case.offsets.shape) < 0.1
        case.offsets[mask] = rng.choice(extremes, mask.sum())

    return cases, [run_portable(case, False) + run_portable(case, True) for case in cases]


@pytest.mark.parametrize("name", BUILDS)
def test_convolutions_are_correct_and_in_bounds(name, build, expectations):
    cases, expected_results = expectations
    for (_, results), expected_arrays in zip(
        run_convolutions(build(name), cases), expected_results, strict=True
    ):
        for actual, expected in zip(results, expected_arrays, strict=True):
            assert_close(actual, expected)


def compute_fused_results(case):
    """Computes the expected outputs of the harness's `run_fused` with TensorFlow's ops."""
    op, inputs = get_op_and_inputs(case, False, "gather")
    x, gamma, beta = tf.constant(case.x), *(tf.fill(case.x.shape[4:], 2.0) for _ in range(2))
    with tf.GradientTape(persistent=True) as tape:
        tape.watch([x, gamma, beta])
        moments = tf.nn.moments(x, (0, 1, 2, 3))
        y = tf.nn.relu(tf.nn.batch_normalization(x, *moments, beta, gamma, 0.5))
        pooled = tf.nn.max_pool3d(x, (2, 3, 3), (1, 2, 2), "SAME")
        values = tf.nn.moments(x, (1, 2, 3, 4), keepdims=True)
        standardized = tf.nn.batch_normalization(x, *values, None, None, 0.5)
    intermediate = tf.nn.relu6(op(tf.nn.max_pool3d(x, (2, 3, 3), 1, "SAME"), inputs[1]) + 0.5)
    return [
        tf.nn.relu6(op(*inputs) + 0.5 + make_dy(case)),
        *(y, *moments, *tape.gradient(y, [x, gamma, beta], x)),
        *(pooled, tape.gradient(pooled, x, pooled)),
        *(tf.stack([x, y], -1), x, y),
        *(standardized, tape.gradient(standardized, x, y)),
        (x[..., None] - [1, 2, 3]) * [1, 2, 3],
        tf.nn.max_pool3d(intermediate, (2, 3, 3), (1, 2, 2), "SAME"),
        x - 0.5 * (0.75 * x + 0.25 * y) / (tf.sqrt(0.5 + 0.5 * y * y) + 0.125),
    ]


@pytest.mark.parametrize("name", BUILDS)
def test_fused_kernels_are_correct_and_in_bounds(name, build):
    shapes = (
        (2, 3, 7, 3, 1),
        (1, 3, 13, 19, 19),
        (2, 5, 9, 88, 11),
        (1, 2, 5, 70, 1),
        (1, 6, 11, 37, 1),
    )
    cases = [make_square_case(*shape) for shape in shapes]
    output = run_harness([*build(name), "fused"], cases)
    for expected in (values.numpy() for case in cases for values in compute_fused_results(case)):
        assert_close(
            np.frombuffer(output.read(expected.nbytes), "f4").reshape(expected.shape), expected
        )


def measure_scratch_sizes(build, channels, groups):
    sizes = (1, 32), (10, 32), (1, 320)
    cases = [make_square_case(batch, frames, 24, channels, groups) for batch, frames in sizes]
    return [scratch for scratch, _ in run_convolutions(build("clang"), cases)]


def test_scratch_size_is_independent_of_batch_and_frame_count(build):
    baseline, *larger = measure_scratch_sizes(build, 8, 2)
    assert larger == [baseline, baseline]
    assert 4 * baseline < 4 * 2**20


def test_winograd_scratch_size_does_not_grow_with_input(build):
    baseline, *larger = measure_scratch_sizes(build, 24, 1)
    assert max(larger) <= baseline
    assert 4 * baseline < 5 * 2**20
