"""Compiles the CUDA kernels for one GPU architecture, with NVRTC or else with nvcc."""

import ctypes
import importlib.util
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from keras_gesture.ops.build import artifacts, toolchain
from keras_gesture.ops.build.toolchain import SOURCES, NativeOpError

SOURCE = SOURCES / "cuda" / "deform_conv.cu"
FLAGS = ("-std=c++17", f"-I{SOURCES}")


def _find_nvrtc_libraries() -> Iterator[str]:
    """Yields pip's and the system's NVRTC libraries. CUDA 12 supports more drivers, so is first."""
    packages = importlib.util.find_spec("nvidia")
    roots = (packages.submodule_search_locations or []) if packages else []
    for name in ("libnvrtc.so.12", "libnvrtc.so.13"):
        yield from (str(path) for root in roots for path in Path(root).glob(f"*/lib/{name}"))
        yield name


def compile_with_nvrtc(library: str, architecture: str) -> bytes:
    # NVRTC loads its builtins by name, and pip installs them outside the loader's search path.
    for builtins in Path(library).parent.glob("libnvrtc-builtins.so.*") if "/" in library else ():
        ctypes.CDLL(str(builtins))
    nvrtc, program = ctypes.CDLL(library), ctypes.c_void_p()

    def read_output(name: str) -> bytes:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{name}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{name}")(program, buffer)
        return buffer.raw

    options = [os.fsencode(flag) for flag in (*FLAGS, f"-arch={architecture}")]
    source, argv = SOURCE.read_bytes(), (ctypes.c_char_p * len(options))(*options)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernels.cu", 0, None, None)
    try:
        if nvrtc.nvrtcCompileProgram(program, len(argv), argv):
            log = read_output("ProgramLog").decode(errors="replace").strip("\0\n")
            raise NativeOpError(f"{library} could not compile for {architecture}: {log}")
        return read_output("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def compile_with_nvcc(architecture: str) -> bytes:
    with tempfile.TemporaryDirectory() as directory:
        target = Path(directory, "kernels.cubin")
        command = ["nvcc", *FLAGS, f"-arch={architecture}", "-cubin", SOURCE, "-o", target]
        toolchain.run_build_step(command, f"nvcc could not compile for {architecture}")
        return target.read_bytes()


def compile_cubin(architecture: str) -> bytes:
    """Returns the cubin for an architecture such as `"sm_90"`."""
    failures = []
    for library in _find_nvrtc_libraries():
        try:
            return compile_with_nvrtc(library, architecture)
        except OSError:
            continue  # The library is not installed.
        except NativeOpError as error:
            failures.append(str(error))
    if shutil.which("nvcc"):
        return compile_with_nvcc(architecture)
    hint = "Run `pip install nvidia-cuda-nvrtc-cu12`, which needs no CUDA toolkit."
    raise NativeOpError("\n".join(failures) or f"neither NVRTC nor nvcc was found. {hint}")


def build_cubin(architecture: str) -> Path:
    """Returns the cached cubin's path. It is rebuilt when the installed compilers change."""

    def build(scratch: Path) -> Path:
        (path := scratch / "kernels.cubin").write_bytes(compile_cubin(architecture))
        return path

    key = artifacts.compute_cache_key(list(_find_nvrtc_libraries()), shutil.which("nvcc"))
    return artifacts.get_or_build(f"{architecture}-{key}", build)
