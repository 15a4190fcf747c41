"""Selects an op's native or portable implementation each time the op is traced or run."""

from collections.abc import Callable

import keras

from keras_gesture import compat
from keras_gesture.ops import cpu, cuda
from keras_gesture.ops.export import is_exporting
from keras_gesture.ops.geometry import check_implementation
from keras_gesture.utils.types import Tensor

_UNSAVEABLE_REASON = (
    "it was traced with keras_gesture's native ops, which other programs cannot load. Create "
    "and trace the `tf.function` inside `with kg.ops.export_scope():`, or use `kg.export`."
)


def disable_autograph[F: Callable[..., Tensor]](op: F) -> F:
    """Excludes an op from TensorFlow's AutoGraph, which would spend seconds rewriting it."""
    if keras.backend.backend() != "tensorflow":
        return op
    import tensorflow as tf

    return tf.autograph.experimental.do_not_convert(op)


def convert_with_float_dtype(x: Tensor) -> tuple[Tensor, str]:
    """Returns `x` as a tensor, and the float dtype that results computed from it should have."""
    x = keras.ops.convert_to_tensor(x)
    dtype = keras.backend.standardize_dtype(x.dtype)
    return x, dtype if keras.backend.is_float_dtype(dtype) else keras.config.floatx()


def is_on_gpu(x: Tensor = None) -> bool:
    """Whether an op created now runs on an accelerator. Only PyTorch uses the device of `x`."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if all(device.device_type == "CPU" for device in tf.config.get_visible_devices()):
            return False
        device = tf.identity(0.0).device
        if not device:  # A traced function does not inherit the caller's device scope.
            with tf.init_scope():
                device = tf.identity(0.0).device
        return not ("CPU" in device or is_exporting() or compat.is_tracing_dataset_function())
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    if keras.backend.backend() == "torch":
        return (keras.ops.zeros(()) if x is None else x).device.type not in ("cpu", "meta")
    return False


def is_gpu_unused() -> bool:
    """Whether TensorFlow has a GPU but computes on the CPU, with the native ops available."""
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    has_gpu = any(device.device_type != "CPU" for device in tf.config.list_physical_devices())
    return has_gpu and not is_on_gpu() and cpu.get_unavailable_reason() is None


def get_fallback_reason(x: Tensor = None) -> str | None:
    """Returns why `"auto"` selects the portable implementation, or None if it does not."""
    return cuda.get_status(x).reason if is_on_gpu(x) else cpu.get_unavailable_reason()


def _needs_standard_ops(x: Tensor) -> bool:
    if keras.backend.backend() == "torch":
        import torch

        # Meta tensors have no data, and tracers cannot record a kernel launch.
        return bool(x.is_meta or torch.jit.is_tracing() or torch.compiler.is_exporting())
    if keras.backend.backend() != "tensorflow":
        return is_exporting()
    import tensorflow as tf

    return not tf.executing_eagerly() and (compat.is_tracing_for_xla() or is_exporting())


def should_use_native(implementation: str, dtype: str, x: Tensor) -> bool:
    """Whether to run the native op. XLA takes precedence: it speeds up the rest of the model."""
    if check_implementation(implementation) in ("gather", "portable") or _needs_standard_ops(x):
        return False
    if implementation == "auto" and (dtype == "float64" or get_fallback_reason(x)):
        return False
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        if tf.inside_function():
            compat.mark_unsaveable(_UNSAVEABLE_REASON)
    return True
