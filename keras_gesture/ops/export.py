"""Signals that ops are being traced for export, so only standard ops may be used."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from typing import Any

import keras
import wrapt

from keras_gesture import compat

_is_active = ContextVar("is_export_scope_active", default=False)
# These trace a model before `tf.saved_model.save` starts, or without it, and set no flag.
_EXPORT_FUNCTIONS = {
    "keras": ["Model.export"],
    "keras.export": ["ExportArchive.add_endpoint", "ExportArchive.write_out"],
    "tf2onnx.convert": ["from_function", "from_keras"],
}


@contextmanager
def export_scope() -> Iterator[None]:
    """Restricts the functions traced in this context to standard ops, for any exporter.

    The exporters of Keras and tf2onnx, and `tf.saved_model.save`, enter this scope automatically.
    Enter it explicitly to call `jax.export`, or to trace a concrete `tf.function` that will be
    saved later.

    Example:

    >>> import tensorflow as tf
    >>> layer = kg.layers.GroupedConv3D(4, 3)
    >>> layer.build((1, 4, 8, 8, 2))
    >>> with kg.ops.export_scope():
    ...     function = tf.function(layer).get_concrete_function(tf.TensorSpec((1, 4, 8, 8, 2)))
    >>> tf.saved_model.save(layer, "layer", signatures=function)
    """
    token = _is_active.set(True)
    try:
        yield
    finally:
        _is_active.reset(token)


def is_exporting() -> bool:
    return _is_active.get() or (keras.backend.backend() == "tensorflow" and compat.is_saving())


def _call_in_scope(function: Callable[..., Any], _instance: Any, args: Any, kwargs: Any) -> Any:
    with export_scope():
        return function(*args, **kwargs)


def _wrap_functions(names: list[str], module: Any) -> None:
    for name in names:
        with suppress(AttributeError):  # Each backend has its own set of exporters.
            wrapt.wrap_function_wrapper(module, name, _call_in_scope)


for _module_name, _names in _EXPORT_FUNCTIONS.items():
    wrapt.register_post_import_hook(partial(_wrap_functions, _names), _module_name)
