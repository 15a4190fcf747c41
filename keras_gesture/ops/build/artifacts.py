"""Compiles the native ops against the installed framework, and caches the binaries."""

import atexit
import hashlib
import os
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path

import filelock
import keras

from keras_gesture.ops.build import toolchain
from keras_gesture.ops.build.toolchain import SOURCES, BuildError, NativeOpError
from keras_gesture.utils.filesystem import get_cache_directory, scratch_directory
from keras_gesture.utils.logging import logger

Builder = Callable[[Path], Path]  # Builds a file in the given scratch directory.
_RETRY_SECONDS = 24 * 3600


def build_cpu_library() -> Path:
    """Returns the path of the CPU library, verified against the portable ops when it was built.

    The self-test runs in a child process, so a crash is only a nonzero exit status.
    """

    def build(scratch: Path) -> Path:
        library = _compile_for_tensorflow("cpu", scratch)
        toolchain.run_build_step(
            [sys.executable, "-P", "-m", "keras_gesture.ops.cpu.self_test", library],
            "the compiled library failed its self-test. Set CXX to another compiler",
            get_child_environment() | {"CUDA_VISIBLE_DEVICES": "-1"},
        )
        return library

    return get_or_build(f"cpu-{_compute_tensorflow_key()}", build)


def build_gpu_library() -> Path:
    """Returns the path of the CUDA launcher library, which only a GPU can verify."""
    if keras.backend.backend() == "tensorflow":
        name = f"gpu-{_compute_tensorflow_key()}"
        return get_or_build(name, partial(_compile_for_tensorflow, "gpu"))
    import jax
    import jaxlib

    job = SOURCES / "jax" / "gpu_ops.cc", [f"-I{jax.ffi.include_dir()}"]
    name = f"gpu-jax-{jaxlib.__version__}-{compute_cache_key(toolchain.get_cpu_identity())}"
    return get_or_build(name, partial(_compile, [job], []))


def compute_cache_key(*values: object) -> str:
    """Returns a hash of `values` and of the C++ and CUDA sources."""
    return hashlib.sha256(repr((values, toolchain.compute_source_hash())).encode()).hexdigest()[:16]


def get_or_build(name: str, build: Builder) -> Path:
    """Returns the file cached under `name` by any process, calling `build` on a cache miss."""
    directory = get_cache_directory() / "ops" / name
    if found := _find_valid_file(directory):
        return found
    try:
        directory.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(directory / "lock"):
            return _find_valid_file(directory) or _build_in(directory, build)
    except OSError as error:
        logger.warning(
            f"Cannot write to {directory} ({error.strerror}), so the native ops are compiled for "
            "this process only. Set KERAS_GESTURE_CACHE to a writable directory to cache them."
        )
    try:
        temporary_directory = tempfile.mkdtemp(prefix="keras_gesture-")
        atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
        return _build_in(Path(temporary_directory), build)
    except OSError as error:
        raise NativeOpError(f"no writable build directory was found ({error}).") from error


def is_recent_failure(path: Path) -> bool:
    return path.exists() and time.time() - path.stat().st_mtime < _RETRY_SECONDS


def clear_failures() -> None:
    """Deletes cached build failures and GPU self-test results, so that they are retried."""
    for pattern in ("*/failure-*", "self-test-*.json"):
        for path in (get_cache_directory() / "ops").glob(pattern):
            with suppress(OSError):
                path.unlink()


def _build_in(directory: Path, build: Builder) -> Path:
    """Builds into `directory`. Failures are cached too, so that other processes fail fast."""
    failure_path = directory / f"failure-{compute_cache_key(toolchain.identify_compilers())}"
    if is_recent_failure(failure_path):
        message = failure_path.read_text("utf-8")
        raise BuildError(f"{message}\n`keras-gesture doctor` retries this build.")
    with scratch_directory(directory) as scratch:
        try:
            path = build(scratch)
        except BuildError as error:
            failure_path.write_text(str(error), "utf-8")
            raise
        return path.replace(directory / _get_checksum_name(path))


def _compute_tensorflow_key() -> str:
    import tensorflow as tf

    flags = [flag for flag in tf.sysconfig.get_compile_flags() if not flag.startswith("-I")]
    flags += [*toolchain.COMMON_FLAGS, *toolchain.KERNEL_FLAGS, *toolchain.GLUE_FLAGS]
    build = tf.version.GIT_VERSION, sorted(tf.sysconfig.get_build_info().items())
    key = compute_cache_key(build, flags, toolchain.get_cpu_identity())
    return f"tensorflow-{tf.__version__}-{key}"


def _get_checksum_name(path: Path) -> str:
    """Files are named by checksum, because loading a corrupted library can crash the process."""
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16] + path.suffix


def _find_valid_file(directory: Path) -> Path | None:
    with suppress(OSError):
        for path in directory.glob("[!.]*.*"):
            if path.name == _get_checksum_name(path):
                return path
    return None


def _compile_for_tensorflow(device: str, scratch: Path) -> Path:
    import tensorflow as tf

    glue_flags = [*toolchain.GLUE_FLAGS, *tf.sysconfig.get_compile_flags()]
    jobs = [(SOURCES / "tensorflow" / f"{device}_ops.cc", glue_flags)]
    jobs += [(path, [*toolchain.KERNEL_FLAGS]) for path in sorted(SOURCES.glob(f"{device}/*.cc"))]
    return _compile(jobs, tf.sysconfig.get_link_flags(), scratch)


def _compile(jobs: list[tuple[Path, list[str]]], link_flags: list[str], scratch: Path) -> Path:
    """Compiles each `(source, flags)` job, and links the objects into a shared library."""
    compiler = toolchain.find_compiler()
    logger.info("Compiling the native ops. This runs once and takes under a minute.")
    error = f"{compiler[0]} failed to compile. Set CXX to a C++17 compiler (GCC 9 or later)"

    def compile_source(source: Path, flags: list[str]) -> Path:
        target = scratch / f"{source.stem}.o"
        options = [*toolchain.COMMON_FLAGS, *flags, f"-I{SOURCES}"]
        toolchain.run_build_step([*compiler, *options, "-c", source, "-o", target], error)
        return target

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(lambda job: compile_source(*job), jobs))
    library, flags = scratch / "ops.so", [*toolchain.LINK_FLAGS, *link_flags, "-ldl"]
    toolchain.run_build_step([*compiler, *objects, *flags, "-o", library], error)
    return library


def get_child_environment() -> dict[str, str]:
    """Returns the environment for a child process with this process's packages and backend."""
    python_path = os.pathsep.join(sys.path)
    return os.environ | {"KERAS_BACKEND": keras.backend.backend(), "PYTHONPATH": python_path}
