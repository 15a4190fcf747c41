"""Runs a function of `keras.ops` with control flow on NumPy arrays, on any backend."""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

Signature = tuple[tuple[int | None, ...], str]  # A shape and a dtype.
FRAME_SIGNATURE: Signature = (None, None, 3), "uint8"


def compile_function(function: Callable[..., Any], *signatures: Signature) -> Callable[..., Any]:
    """Returns a thread-safe form of `function` that takes and returns NumPy arrays.

    TensorFlow traces it once, now, for the CPU. The other backends run it eagerly, because JAX
    would compile it again for each frame size.
    """
    if keras.backend.backend() == "tensorflow":
        return _compile_for_tensorflow(function, signatures)

    def run(*arrays: np.ndarray) -> Any:
        with _create_eager_scope():
            pairs = zip(arrays, signatures, strict=True)
            outputs = function(*(keras.ops.convert_to_tensor(x, dtype) for x, (_, dtype) in pairs))
        return keras.tree.map_structure(keras.ops.convert_to_numpy, outputs)

    return run


def _create_eager_scope() -> Any:
    if keras.backend.backend() == "jax":
        import jax

        return jax.disable_jit()
    import torch

    return torch.no_grad()


def _compile_for_tensorflow(
    function: Callable[..., Any], signatures: tuple[Signature, ...]
) -> Callable[..., Any]:
    import tensorflow as tf

    def call_on_cpu(*tensors: Any) -> Any:
        with tf.device("CPU:0"):
            return function(*tensors)

    specs = [tf.TensorSpec(*signature) for signature in signatures]
    with tf.device("CPU:0"):
        traced = tf.function(call_on_cpu, autograph=False).get_concrete_function(*specs)

    def run(*arrays: np.ndarray) -> Any:
        with tf.device("CPU:0"):
            pairs = zip(arrays, specs, strict=True)
            outputs = traced(*(tf.constant(array, spec.dtype) for array, spec in pairs))
        return tf.nest.map_structure(lambda tensor: tensor.numpy(), outputs)

    return run
