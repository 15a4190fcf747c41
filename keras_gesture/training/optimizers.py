"""Keras optimizers that apply each CPU update step as one fused native op, for any model."""

from typing import Any

import keras

from keras_gesture import compat
from keras_gesture.ops.optimizer_step import NativeUpdateMixin
from keras_gesture.utils.types import Tensor


@keras.saving.register_keras_serializable(package="keras_gesture")
class Adam(NativeUpdateMixin, keras.optimizers.Adam):
    """`keras.optimizers.Adam` with a fused update step on the CPU.

    It takes the same arguments and gives the same results. Without the native ops, on a GPU, or
    under a `tf.distribute` strategy, it runs Keras's update step.

    Example:

    >>> kg.applications.ResNet3D18().compile(kg.training.Adam(1e-3), "categorical_crossentropy")
    """


@keras.saving.register_keras_serializable(package="keras_gesture")
class SGD(NativeUpdateMixin, keras.optimizers.SGD):
    """`keras.optimizers.SGD` with coupled L2 weight decay and a fused update step on the CPU.

    It cancels the `offset_gain` of `DeformableConv3D`, so offsets train as with a gain of 1.

    Args:
        *args: Passed to `keras.optimizers.SGD`.
        l2: The L2 coefficient: `l2 * weight` is added to each gradient, as in the papers' recipes.
            Keras's decoupled `weight_decay` bypasses the momentum, so at a momentum of 0.9 it is
            about ten times weaker.
        **kwargs: Passed to `keras.optimizers.SGD`.

    Example:

    >>> optimizer = kg.training.SGD(1e-3, momentum=0.9, nesterov=True, l2=5e-4)
    """

    def __init__(self, *args: Any, l2: float = 0.0, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.l2 = l2

    def has_supported_rule(self) -> bool:
        return compat.has_update_rule(self, SGD)

    def adjust_gradient(self, gradient: Tensor, variable: Any) -> Tensor:
        gradient = keras.ops.cast(gradient, variable.dtype)
        if (gain := getattr(compat.get_keras_variable(self, variable), "gain", 1)) != 1:
            gradient = gradient / gain
        return gradient + self.l2 * variable if self.l2 else gradient

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        super().update_step(self.adjust_gradient(gradient, variable), variable, learning_rate)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "l2": self.l2}
