"""The update of Keras's Adam or SGD as one native op over all of a model's weights.

Keras uses a dozen ops per weight, and each op allocates a copy. On a CPU, that can take longer to
run than the backward pass, and longer to trace than the model.
"""

import functools
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_gesture import compat
from keras_gesture.ops import cpu, dispatch
from keras_gesture.utils.types import Tensor

_BASE_CLASSES = keras.optimizers.Adam, keras.optimizers.SGD


def _is_supported(gradients: Sequence[Tensor], variables: Sequence[Any]) -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    pairs = zip(gradients, variables, strict=True)
    return (
        0 < len(variables) == len(set(map(id, variables)))
        and all(isinstance(x, tf.Tensor) and x.shape == variable.shape for x, variable in pairs)
        and all(tensor.dtype == "float32" for tensor in (*gradients, *variables))
        and not (tf.distribute.has_strategy() or dispatch.is_on_gpu())
        and dispatch.should_use_native("auto", "float32", None)
    )


class NativeUpdateMixin(compat.UpdateAllMixin):
    """Gives a subclass of Adam or SGD the native update, unless it overrides the update rule."""

    def has_supported_rule(self) -> bool:
        return any(compat.has_update_rule(self, rule) for rule in _BASE_CLASSES)

    def adjust_gradient(self, gradient: Tensor, variable: Any) -> Tensor:
        return gradient

    def try_update_all(
        self: Any, gradients: Sequence[Tensor], variables: Sequence[Any], learning_rate: Tensor
    ) -> bool:
        """Applies one step. Returns False, with no side effect, if the native op cannot."""
        is_adam = isinstance(self, keras.optimizers.Adam)
        if not (
            (not self.amsgrad if is_adam else self.momentum != 0)
            and self.has_supported_rule()
            and _is_supported(gradients, variables)
            and (slots := compat.get_slots(self, variables, is_adam))
        ):
            return False
        step_size = ops.cast(learning_rate, "float32")
        if is_adam:
            step, betas = ops.cast(self.iterations + 1, "float32"), (self.beta_1, self.beta_2)
            corrections = [1 - ops.power(ops.cast(beta, "float32"), step) for beta in betas]
            step_size *= ops.sqrt(corrections[1]) / corrections[0]
            rule, scalars = "adam", [step_size, 1 - self.beta_1, 1 - self.beta_2, self.epsilon]
        else:
            rule, scalars = "nesterov" if self.nesterov else "sgd", [step_size, self.momentum]
        cpu.require_library().raw_ops.keras_gesture_update(
            [ops.cast(scalar, "float32") for scalar in scalars],
            list(map(self.adjust_gradient, gradients, variables)),
            [variable.handle for variable in (*variables, *slots)],
            rule,
        )
        return True


@functools.cache
def _add_native_update(optimizer_class: type) -> type:
    return type(optimizer_class.__name__, (NativeUpdateMixin, optimizer_class), {})


def create_native_view(optimizer: Any) -> Any:
    """Returns an optimizer that shares the state of `optimizer` and uses the native update."""
    is_plain = isinstance(optimizer, _BASE_CLASSES) and not isinstance(optimizer, NativeUpdateMixin)
    if not (is_plain and any(compat.has_update_rule(optimizer, base) for base in _BASE_CLASSES)):
        return optimizer
    view: Any = object.__new__(_add_native_update(optimizer.__class__))
    object.__setattr__(view, "__dict__", vars(optimizer))
    return view
