"""Traces a step function with standard ops, and writes it as ONNX or LiteRT."""

from pathlib import Path
from typing import Any
from unittest import mock

import keras
import tensorflow as tf

from keras_gesture.exporting.formats import save_litert, save_onnx
from keras_gesture.ops import export_scope
from keras_gesture.utils.types import Tensor


def _find_max_index(x: Tensor, axis: int | None = None) -> Tensor:
    """`keras.ops.argmax` without its check for -0.0, whose bitwise ops neither converter has."""
    return tf.argmax(tf.reshape(x, (-1,)) if axis is None else x, axis, output_type="int32")


def write_step(step: Any, path: Path, precision: str, metadata: str) -> None:
    """Writes a model with the inputs `rgb`, `step` and `state`, in the format of `path`."""
    signature = [
        tf.TensorSpec((None, None, 3), "uint8", "rgb"),
        tf.TensorSpec((1,), "float32", "step"),
        tf.TensorSpec((step.state_size,), "float32", "state"),
    ]
    function = tf.function(lambda *inputs: step(*inputs), signature, autograph=False)
    with (
        tf.device("CPU:0"),
        export_scope(),
        mock.patch.object(keras.ops, "argmax", _find_max_index),
    ):
        if path.suffix.lower() == ".onnx":
            from keras_gesture.exporting.onnx_step import convert_step  # It imports `onnx`.

            save_onnx(convert_step(function), path, precision, metadata)
        else:
            module, traced = tf.Module(), function.get_concrete_function()
            module.weights = list(traced.variables)
            converter = tf.lite.TFLiteConverter.from_concrete_functions([traced], module)
            save_litert(converter, path, precision, metadata)
