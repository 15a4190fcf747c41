"""The compiled TensorFlow CPU ops, which are built, verified and loaded on first use."""

import functools
import os
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import keras

from keras_gesture.ops.build.artifacts import build_cpu_library
from keras_gesture.ops.build.toolchain import NativeOpError
from keras_gesture.utils.logging import logger

if TYPE_CHECKING:
    from keras_gesture.ops.cpu.fused_ops import FusedOps
    from keras_gesture.ops.cpu.library import Library

_lock = threading.Lock()  # Each replica traces in its own thread.


def get_disabled_reason() -> str | None:
    is_disabled = os.environ.get("KERAS_GESTURE_NATIVE") == "0"
    return "KERAS_GESTURE_NATIVE=0 disables the native ops" if is_disabled else None


def create_unavailable_error(reason: str | None) -> NativeOpError:
    return NativeOpError(
        f"implementation='native' is not available: {reason}\n"
        "implementation='auto' works without it."
    )


@functools.cache
def _load_library() -> "Library | str":
    """Returns the library, or the reason why it is unavailable."""
    if keras.backend.backend() != "tensorflow":
        return f"the native CPU ops require the TensorFlow backend, not {keras.backend.backend()}"
    if reason := get_disabled_reason():
        return reason
    from keras_gesture.ops.cpu.library import Library

    try:
        return Library(build_cpu_library())
    except NativeOpError as error:
        logger.warning(f"Falling back to the slower, portable ops: {error}")
        return str(error)


def get_unavailable_reason() -> str | None:
    with _lock:
        library = _load_library()
    return library if isinstance(library, str) else None


def require_library() -> "Library":
    with _lock:
        library = _load_library()
    if isinstance(library, str):
        raise create_unavailable_error(library)
    return library


def get_fused_ops() -> "FusedOps":
    return require_library().fused_ops


def get_library_path() -> Path:
    return require_library().path
