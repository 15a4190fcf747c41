"""Custom gradients, and numerical comparison of two implementations, on any backend."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_gesture.utils.types import Tensor

Op = Callable[..., Tensor]


def attach_gradient(forward: Op, backward: Callable[..., tuple[Tensor, ...]]) -> Op:
    """Returns an op that computes `forward(*inputs)`, with gradients `backward(dy, *inputs)`."""

    @ops.custom_gradient
    def op(*inputs: Tensor) -> tuple[Tensor, Callable[..., Any]]:
        def compute_gradients(*args: Tensor, upstream: Tensor = None) -> tuple[Tensor, ...]:
            dy = args[0] if upstream is None else upstream  # PyTorch passes it by name.
            return backward(dy, *inputs)

        return forward(*inputs), compute_gradients

    return op


def add_test_gradients(op: Op) -> Op:
    """Wraps `op` to return its output and the gradients of a nonlinear loss, in float32."""

    def compute_loss(*tensors: Tensor) -> Tensor:
        return ops.sum(ops.sin(ops.cast(op(*tensors), "float32") / 8))

    def compute_results(*inputs: Tensor) -> list[Tensor]:
        gradients = ops.grad(compute_loss, tuple(range(len(inputs))))(*inputs)
        return [ops.cast(tensor, "float32") for tensor in (op(*inputs), *gradients)]

    return compute_results


def compute_max_relative_error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    """Returns the largest error in any pair, relative to the expected tensor's largest value."""
    pairs = zip(map(ops.convert_to_numpy, actual), map(ops.convert_to_numpy, expected), strict=True)
    return float(np.max([abs(a - b).max() / abs(b).max() for a, b in pairs]))
