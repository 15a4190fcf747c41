"""Tests of the CUDA kernels that need no GPU."""

import importlib.util
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
import tensorflow as tf

import keras_gesture as kg
from keras_gesture.ops import cuda, dispatch
from keras_gesture.ops.build import toolchain
from keras_gesture.ops.cuda import convolution, cubin
from keras_gesture.ops.cuda.launcher import KernelLauncher
from keras_gesture.ops.geometry import Window
from tests.helpers import run_python

pytestmark = pytest.mark.toolchain

ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_89", "sm_90"]
KERNELS = [
    f"{step}_{dtype}"
    for step in ("sample", "depthwise", "link", "unsample", "undepthwise")
    for dtype in ("float32", "float16", "bfloat16")
]


@pytest.fixture(scope="module")
def nvrtc(require_dependency):
    libraries = [library for library in cubin._find_nvrtc_libraries() if Path(library).is_file()]
    require_dependency(libraries, "needs nvidia-cuda-nvrtc-cu12")
    return libraries[0]


@pytest.mark.parametrize("compiler", ["nvcc", "nvrtc"])
def test_every_kernel_compiles_for_every_architecture(compiler, request, require_dependency):
    if compiler == "nvcc":
        require_dependency(shutil.which("nvcc"), "needs nvcc")
        build = cubin.compile_with_nvcc
    else:
        build = partial(cubin.compile_with_nvrtc, request.getfixturevalue("nvrtc"))
    with ThreadPoolExecutor(2) as pool:
        for image in pool.map(build, ARCHITECTURES):
            assert image.startswith(b"\x7fELF")
            assert all(f".text.{name}\0".encode() in image for name in KERNELS)


def test_each_cuda_file_compiles_standalone(tmp_path, require_dependency):
    require_dependency(shutil.which("nvcc"), "needs nvcc")
    for source in toolchain.SOURCES.rglob("*.cu*"):
        command = ["nvcc", *cubin.FLAGS, "-x", "cu", "-c", source]
        subprocess.run([*command, "-o", tmp_path / "unit.o"], check=True)


def test_missing_compiler_error_has_install_hint(monkeypatch):
    monkeypatch.setattr(cubin, "_find_nvrtc_libraries", lambda: ["libnvrtc.so.0"])
    monkeypatch.setenv("PATH", "")
    with pytest.raises(toolchain.NativeOpError, match="pip install nvidia-cuda-nvrtc-cu12"):
        cubin.compile_cubin("sm_80")


def test_emulated_kernels_match_reference(tmp_path, require_dependency):
    require_dependency(
        importlib.util.find_spec("torch") and shutil.which("g++"), "needs torch and g++"
    )
    source, library = Path(__file__).with_name("cuda_on_host.cc"), tmp_path / "kernels.so"
    flags = [*cubin.FLAGS, "-O2", "-shared", "-fPIC", "-fsanitize=undefined,float-cast-overflow"]
    subprocess.run(["g++", *flags, "-fno-sanitize-recover=all", source, "-o", library], check=True)
    code = """
        import sys
        from tests.ops import cuda_checks, host_cupy
        host_cupy.install(sys.argv[1])
        cuda_checks.check_kernels(range(18))
        cuda_checks.check_edge_cases()
        print(*sorted(set(host_cupy.launches)))
        host_cupy.check_dispatch()
    """
    assert run_python(code, library, KERAS_BACKEND="torch")[0].split() == sorted(KERNELS)


def test_tensorflow_library_links_registers_and_traces(native, nvrtc, monkeypatch):
    from tensorflow.python.framework import kernels

    from keras_gesture.ops.cuda.tensorflow_launcher import TensorFlowLauncher

    launcher = TensorFlowLauncher("sm_80")  # It is linked with -z defs.
    (kernel,) = kernels.get_registered_kernels_for_op("KerasGestureLaunch").kernel
    assert kernel.device_type == "GPU"

    monkeypatch.setattr(dispatch, "is_on_gpu", lambda _=None: True)
    monkeypatch.setattr(cuda, "_get_device_status", lambda _: cuda.KernelStatus(launcher, None))
    layer = kg.layers.DeformableConv3D(64, 3, padding="same")
    spec = tf.TensorSpec((None, 8, 14, 14, 64))
    layer.build(spec.shape)

    def list_native_op_types(jit_compile):
        step = tf.function(lambda x: tf.gradients(layer(x), x), jit_compile=jit_compile)
        graph = step.get_concrete_function(spec).graph
        assert graph.outputs[0].shape == spec.shape
        return [op.type for op in graph.get_operations() if op.type.startswith("KerasGesture")]

    assert set(list_native_op_types(False)) == {"KerasGestureLaunch"}  # No CPU op.
    assert list_native_op_types(True) == []
    assert layer.supports_jit


def test_jax_uses_kernels_under_jit_but_not_on_cpu_or_in_export_scope(nvrtc, require_dependency):
    require_dependency(importlib.util.find_spec("jax"), "needs jax")
    code = """
        import jax
        import keras_gesture as kg
        from keras_gesture.ops import cuda, dispatch
        from keras_gesture.ops.cuda.jax_launcher import JaxLauncher
        from tests.ops.checks import check_against_reference, get_op_and_inputs
        from tests.ops.reference import make_random_case

        status = cuda.KernelStatus(JaxLauncher("sm_80"), None)
        cuda._get_device_status, dispatch.is_on_gpu = lambda _: status, lambda _=None: True
        op, arrays = get_op_and_inputs(make_random_case(11), True, "auto")
        step = lambda: jax.jit(jax.value_and_grad(lambda *t: op(*t).sum(), (0, 1, 2)))
        text = step().trace(*arrays).lower(lowering_platforms=("cuda",)).as_text()
        assert all(f'"{name}_float32"' in text for name in ("sample", "link", "unsample"))
        assert "stablehlo.while" not in text
        with kg.ops.export_scope():
            exported = jax.export.export(step(), platforms=["cuda"])(*arrays)
        assert "KerasGesture" not in exported.mlir_module()
        check_against_reference(make_random_case(11), True, "auto")
    """
    run_python(code, KERAS_BACKEND="jax")


def test_large_input_is_processed_in_slices():
    sizes = []

    class RecordingLauncher(KernelLauncher):
        def launch(self, function, conv, read, updated, new):
            sizes.append(conv.stop - conv.start)
            return [tf.zeros(*spec) for spec in new]

    shapes = (32, 16, 28, 28, 64), (3, 3, 3, 64, 64), (32, 16, 28, 28, 81)
    op = partial(convolution.deform_conv, RecordingLauncher(), Window.create(3, 1, 1, 1))
    tf.function(op, autograph=False).get_concrete_function(*map(tf.TensorSpec, shapes))
    assert sum(sizes) == 32 * 16 * 28 * 28
    assert max(sizes) < sum(sizes) / 20
