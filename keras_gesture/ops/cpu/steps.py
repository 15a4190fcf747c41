"""The steps of a native pipeline, and their encoding as op inputs and attributes."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from keras_gesture.ops.geometry import Window
from keras_gesture.utils.types import Tensor

_TRIPLES = "size", "strides", "dilations", "pads"
_WINDOW_ATTRIBUTES = "strides", "dilations", "pads", "same"


@dataclasses.dataclass(frozen=True)
class Step:
    """A convolution with its epilogue, or a max pool if `kernel` is None.

    Args:
        window: For a pool, `pads` pads with zeros, and `same` with negative infinity.
        norm: Batch normalization's gamma, beta, mean and variance. The last two get no gradient.
        activation: "linear", "relu" or "relu6", applied after any shortcut is added.
    """

    window: Window
    kernel: Tensor = None
    bias: Tensor = None
    norm: Sequence[Tensor] = ()
    epsilon: float = 0.0
    activation: str = "linear"

    @property
    def weights(self) -> list[Tensor]:
        return [x for x in (self.kernel, self.bias, *self.norm) if x is not None]


def to_op_attributes(window: Window) -> dict[str, Any]:
    return {name: getattr(window, name) for name in _WINDOW_ATTRIBUTES}


def get_window_attributes(op: Any) -> dict[str, Any]:
    return {name: op.get_attr(name) for name in _WINDOW_ATTRIBUTES}


def to_pipeline_arguments(steps: Sequence[Step]) -> dict[str, Any]:
    return {
        "weights": [x for step in steps for x in step.weights],
        "counts": [len(step.weights) for step in steps],
        "epsilon": [step.epsilon for step in steps],
        "activation": [step.activation for step in steps],
        "same": [int(step.window.same) for step in steps],
        **{name: [n for step in steps for n in getattr(step.window, name)] for name in _TRIPLES},
    }


def parse_pipeline_steps(op: Any, inputs: Sequence[Tensor]) -> list[Step]:
    """The inverse of `to_pipeline_arguments`."""
    steps, weights = [], iter(inputs[1:])
    for n, count in enumerate(op.get_attr("counts")):
        triples: Any = {name: tuple(op.get_attr(name)[3 * n : 3 * n + 3]) for name in _TRIPLES}
        window = Window(**triples, same=bool(op.get_attr("same")[n]))
        kernel = next(weights) if count else None
        bias = next(weights) if count in (2, 6) else None
        norm = [next(weights) for _ in range(4 * (count > 4))]
        activation = op.get_attr("activation")[n]
        name = activation.decode() if isinstance(activation, bytes) else activation
        steps.append(Step(window, kernel, bias, norm, op.get_attr("epsilon")[n], name))
    return steps
