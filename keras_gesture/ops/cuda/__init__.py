"""The CUDA kernels, which are built on first use and self-tested on the device."""

import dataclasses
import functools
import os
import re
import threading

import keras

from keras_gesture import compat
from keras_gesture.ops.build.toolchain import NativeOpError
from keras_gesture.ops.cpu import create_unavailable_error, get_disabled_reason
from keras_gesture.ops.cuda import convolution, self_test
from keras_gesture.ops.cuda.launcher import KernelLauncher, create_launcher
from keras_gesture.ops.geometry import Window
from keras_gesture.ops.gradients import Op
from keras_gesture.ops.portable import gather
from keras_gesture.utils.logging import logger
from keras_gesture.utils.types import Tensor

_XLA_DETERMINISM = re.compile(r"gpu_(deterministic|exclude_nondeterministic)_ops(?!=[fF0])")
_SLOWER_REASON = "the gather implementation is faster on this GPU"
_lock = threading.Lock()


@dataclasses.dataclass(frozen=True)
class KernelStatus:
    """`launcher` is None if the kernels are unusable. `reason` is why `"auto"` avoids them."""

    launcher: KernelLauncher | None
    reason: str | None


@functools.cache
def _get_device_status(device: str | None) -> KernelStatus:
    if reason := get_disabled_reason():
        return KernelStatus(None, reason)

    try:
        launcher = create_launcher()  # First, so that a missing compiler or CuPy is never cached.
        if (result := self_test.get_result(device)).error:
            raise NativeOpError(result.error)
        return KernelStatus(launcher, None if result.is_faster else _SLOWER_REASON)
    except Exception as error:  # Driver and compiler errors share no base class.
        logger.warning(f"Falling back from the CUDA kernels to the gather implementation: {error}")
        return KernelStatus(None, str(error))


def get_status(x: Tensor = None) -> KernelStatus:
    """Returns the status for the device of `x`. Mutable settings are read on every call."""
    backend = keras.backend.backend()
    if _is_determinism_enabled():
        return KernelStatus(None, "determinism is enabled, but the CUDA gradients use atomics")
    if backend == "jax" and keras.distribution.distribution():
        return KernelStatus(None, "XLA cannot partition the CUDA kernels across devices")
    with _lock:
        return _get_device_status(str(x.device) if x is not None and backend == "torch" else None)


def _is_determinism_enabled() -> bool:
    if keras.backend.backend() == "torch":
        import torch

        return torch.are_deterministic_algorithms_enabled()
    if keras.backend.backend() == "tensorflow":
        return compat.is_determinism_enabled()
    return bool(_XLA_DETERMINISM.search(os.environ.get("XLA_FLAGS", "")))


@functools.lru_cache(256)  # So that JAX compiles the op once, even in eager mode.
def _build_op(launcher: KernelLauncher, window: Window, dtype: str) -> Op:
    return launcher.select_by_platform(
        lambda *inputs: convolution.deform_conv(launcher, window, *inputs),
        lambda *inputs: keras.ops.cast(gather.deform_conv(window, *inputs), dtype),
    )


def deform_conv(window: Window, x: Tensor, kernel: Tensor, offsets: Tensor, dtype: str) -> Tensor:
    if (launcher := (status := get_status(x)).launcher) is None:
        raise create_unavailable_error(status.reason)
    dtype = dtype if dtype in self_test.TOLERANCES else "float32"
    x, kernel = keras.ops.cast(x, dtype), keras.ops.cast(kernel, dtype)
    return _build_op(launcher, window, dtype)(x, kernel, keras.ops.cast(offsets, "float32"))
