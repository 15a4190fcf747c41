"""Helpers for step functions whose state is one float32 vector per stream."""

import math
from collections.abc import Mapping

from keras import ops

from keras_gesture.utils.types import Tensor

State = dict[str, Tensor]


class StateLayout:
    """Converts between named tensors and their concatenation, of shape `(batch, size)`."""

    def __init__(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self._shapes = shapes
        self.size = sum(map(math.prod, shapes.values()))

    def unpack(self, vectors: Tensor) -> State:
        state, start = {}, 0
        for name, shape in self._shapes.items():
            stop = start + math.prod(shape)
            state[name], start = ops.reshape(vectors[:, start:stop], (-1, *shape)), stop
        return state

    def pack(self, state: State) -> Tensor:
        sizes = {name: math.prod(shape) for name, shape in self._shapes.items()}
        return ops.concatenate([ops.reshape(state[x], (-1, n)) for x, n in sizes.items()], 1)


def to_mask(condition: Tensor) -> Tensor:
    return ops.cast(condition, "float32")


def blend(old: Tensor, new: Tensor, weight: Tensor) -> Tensor:
    return old + (new - old) * weight


def compute_gain(elapsed: Tensor) -> Tensor:
    """Returns the weight of a new value in a moving average, after `elapsed` time constants."""
    return 1 - ops.exp(-elapsed)


def compute_length(vectors: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(vectors * vectors, -1, keepdims=True) + 1e-10)
