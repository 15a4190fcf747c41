"""The feature pooling and output layers of the few-shot (linear probe) models."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gesture.layers.base import Float32Layer
from keras_gesture.utils.types import Shape, Tensor


def _concatenate_normalized(*vectors: Tensor) -> Tensor:
    """L2-normalizes each of `vectors` and concatenates them."""
    units = [x / ops.sqrt(ops.sum(ops.square(x), -1, keepdims=True) + 1e-12) for x in vectors]
    return ops.concatenate(units, axis=-1)


@keras.saving.register_keras_serializable(package="keras_gesture")
class EveryNth(keras.layers.Layer):
    """Subsamples time, keeping the middle frame of every `step` frames."""

    def __init__(self, step: int, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.step = step

    def call(self, x: Tensor) -> Tensor:
        return x[:, self.step // 2 :: self.step]

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "step": self.step}


@keras.saving.register_keras_serializable(package="keras_gesture")
class ChangePooling(Float32Layer):
    """Pools a feature map by its temporal variation, which suppresses the static background.

    Returns the concatenation of two L2-normalized vectors: each channel's standard deviation over
    time, and its mean over positions weighted by their variation (uniformly, for a static clip).
    """

    def call(self, x: Tensor) -> Tensor:
        x = ops.reshape(x, (-1, ops.shape(x)[1], x.shape[2] * x.shape[3], x.shape[4]))
        mean = ops.mean(x, axis=1)
        variance = ops.mean(ops.square(x - mean[:, None]), axis=1) + 1e-4
        weights = ops.square(ops.mean(ops.sqrt(variance), axis=-1, keepdims=True))
        parts = ops.sqrt(ops.mean(variance, axis=1)), ops.sum(mean * weights, axis=1)
        return _concatenate_normalized(*parts)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape[0], 2 * (shape[4] or 0)


@keras.saving.register_keras_serializable(package="keras_gesture")
class StepCovariance(Float32Layer):
    """Pools a feature map into the channel covariance of its frame-to-frame differences.

    This describes motion independently of its position and time. Returns the signed square root of
    the lower triangle of the covariance matrix, L2-normalized.
    """

    def call(self, x: Tensor) -> Tensor:
        positions, channels = math.prod(x.shape[2:4]), x.shape[4]
        x = ops.reshape(x, (-1, x.shape[1] * positions, channels))
        deltas = x[:, positions:] - x[:, :-positions]
        products = ops.reshape(ops.matmul(ops.swapaxes(deltas, 1, 2), deltas), (-1, channels**2))
        covariance = ops.take(products, np.flatnonzero(np.tri(channels)).astype("int32"), axis=1)
        # The epsilon avoids amplifying the rounding errors of a static clip.
        roots = covariance * ops.rsqrt(ops.abs(covariance) + 1e-3)
        return roots * ops.rsqrt(ops.sum(ops.square(roots), -1, keepdims=True) + 1)

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape[0], math.comb((shape[4] or 0) + 1, 2)


@keras.saving.register_keras_serializable(package="keras_gesture")
class QuarterPooling(Float32Layer):
    """Returns the channel means of each quarter of a clip and of the whole, L2-normalized."""

    def call(self, x: Tensor) -> Tensor:
        if x.shape[1] % 4:
            raise ValueError(f"The frame count must be a multiple of 4. Received: shape={x.shape}")
        channels = x.shape[4]
        quarters = ops.mean(ops.reshape(x, (-1, 4, math.prod(x.shape[1:4]) // 4, channels)), 2)
        flat = ops.reshape(quarters, (-1, 4 * channels))
        return _concatenate_normalized(flat, ops.mean(quarters, axis=1))

    def compute_output_shape(self, shape: Shape) -> Shape:
        return shape[0], 5 * (shape[4] or 0)


@keras.saving.register_keras_serializable(package="keras_gesture")
class Abstain(Float32Layer):
    """Distributes the probability of a background logit uniformly over the class logits.

    Takes `[logits, background_logit]`. The top class is unchanged, and an idle scene gets no high
    score. The background's margin is capped at 10, beyond which float32 would lose the differences
    between the classes.
    """

    def call(self, inputs: Sequence[Tensor]) -> Tensor:
        logits, background_logit = inputs
        max_logit = ops.max(logits, axis=-1, keepdims=True)
        log_share = ops.minimum(background_logit - math.log(logits.shape[-1]) - max_logit, 10.0)
        return ops.log(ops.exp(logits - max_logit) + ops.exp(log_share) + 1e-30)

    def compute_output_shape(self, shapes: Sequence[Any]) -> Shape:
        return shapes[0]
