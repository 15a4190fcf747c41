"""Dropout of whole modalities, for robustness to a missing sensor."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_gesture.layers.base import Float32Layer
from keras_gesture.utils.types import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_gesture")
class ModalityDropout(Float32Layer):
    """Randomly zeroes whole modalities during training, keeping at least one per sample.

    Takes a list of raw clips of shape `(batch, time, height, width, channels)`. Zeros are also what
    a model receives for a missing sensor. The layer always runs in float32, because depth in
    millimeters overflows float16.

    Args:
        rate: Probability of dropping each modality, in `[0, 1)`.
        seed: Random seed.
        **kwargs: Base layer arguments, such as `name`.

    Example:

    >>> clips = [np.ones((1, 2, 4, 4, 3), "float32"), np.ones((1, 2, 4, 4, 1), "float32")]
    >>> streams = kg.layers.ModalityDropout(0.999)(clips, training=True)
    >>> sorted(float(keras.ops.max(x)) for x in streams)
    [0.0, 1.0]
    """

    def __init__(self, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if not 0 <= rate < 1:
            raise ValueError(f"`rate` must be in [0, 1). Received: rate={rate}")
        self.rate, self.seed = rate, seed
        self.seed_generator = keras.random.SeedGenerator(seed)

    def call(self, inputs: Sequence[Tensor], training: bool | None = None) -> list[Tensor]:
        if not training:
            return list(inputs)
        shape = len(inputs), ops.shape(inputs[0])[0], 1, 1, 1, 1
        noise = keras.random.uniform(shape, seed=self.seed_generator)
        keep_mask = noise >= ops.minimum(self.rate, ops.max(noise, axis=0))
        return [x * ops.cast(keep_mask[n], x.dtype) for n, x in enumerate(inputs)]

    def compute_output_shape(self, input_shape: Sequence[Shape]) -> list[Shape]:
        return list(input_shape)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.rate, "seed": self.seed}
