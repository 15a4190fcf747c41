"""A model's input layer, which normalizes raw pixels and stores the model's metadata."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.hand_files import HAND_FILES, LICENSE_NOTICE
from keras_gesture.metadata import FORMAT_VERSION, ModelMetadata
from keras_gesture.modalities import get_modality_type, is_hands
from keras_gesture.utils.types import Shape, Tensor
from keras_gesture.utils.validation import check_choice

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
MAX_SCALED_VALUE = 2  # Of a clip that was divided by 255. Resizing and augmentation overshoot 1.


@keras.saving.register_keras_serializable(package="keras_gesture")
class Preprocessing(keras.layers.Layer):
    """Normalizes the raw pixels of one modality, and stores the model's `ClipSpec`.

    RGB values are in `[0, 255]`, as is optical flow, where 128 means no motion. Depth and infrared
    are in sensor units, and are rescaled by `clip.ranges`, or else by each clip's own range. Depth
    is inverted so that near is bright, and 0 (no measurement) is treated as far. A single channel
    is repeated three times to fit an RGB stem. A float clip that was divided by 255 is detected by
    its fractional values between 0 and 1, and is scaled back. Hand landmarks pass unchanged.

    If the clips need hand tracking, the saved model also holds the weights of the hand networks and
    their license notice, provided that they are on this machine.

    Args:
        clip: The `ClipSpec` that the model's clips are sampled with, or its full `ModelMetadata`.
        modality: The entry of `clip.modalities` that this layer takes. Defaults to the first.
        mean: RGB mean to subtract, on the scale of 0 to 255. Defaults to ImageNet's.
        std: RGB standard deviation to divide by, on the same scale. Defaults to ImageNet's.
        **kwargs: Base layer arguments, such as `name` and `dtype`.

    Example:

    >>> layer = kg.layers.Preprocessing(kg.ClipSpec(modalities=["depth"]))
    >>> tuple(layer(np.full((1, 2, 4, 4, 1), 900, "uint16")).shape)
    (1, 2, 4, 4, 3)
    """

    def __init__(
        self,
        clip: ClipSpec | ModelMetadata,
        modality: str | None = None,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{**kwargs, "autocast": False})  # Millimeters overflow float16.
        self.metadata = clip if isinstance(clip, ModelMetadata) else ModelMetadata(clip)
        self.modality = modality or self.clip.modalities[0]
        check_choice("modality", self.modality, self.clip.modalities)
        self.saves_hand_networks = True
        self.mean, self.std = tuple(map(float, mean)), tuple(map(float, std))

    @property
    def clip(self) -> ClipSpec:
        return self.metadata.clip

    def levels(self, inputs: Tensor) -> Tensor:
        """Returns `inputs` in float32, on the scale of 0 to 255."""
        x, modality_type = ops.cast(inputs, "float32"), get_modality_type(self.modality)
        if modality_type in ("depth", "infrared"):
            return self._scale_sensor_values(x, modality_type == "depth")
        is_float = keras.backend.is_float_dtype(inputs.dtype)
        return x * self._compute_gain(x) if is_float and len(x.shape) == 5 else x

    def _compute_gain(self, x: Tensor) -> Tensor:
        """Returns 255 for each clip on the scale of 0 to 1, and 1 for the others."""
        options = {"axis": (1, 2, 3, 4), "keepdims": True}
        is_scaled = ops.max(x, **options) <= MAX_SCALED_VALUE
        if get_modality_type(self.modality) != "mask":
            rows = x[:, :, ::8]  # A nearly black raw clip holds only integers.
            is_scaled = ops.logical_and(is_scaled, ops.max(rows * (1 - rows), **options) > 0)
        return 1 + 254 * ops.cast(is_scaled, "float32")

    def call(self, inputs: Tensor) -> Tensor:
        if is_hands(self.modality):
            return ops.cast(inputs, "float32")
        x, is_flow = self.levels(inputs), get_modality_type(self.modality) == "flow"
        if x.shape[-1] == 1:
            x = ops.tile(x, (*[1] * (len(x.shape) - 1), 3))
        mean, std = np.array([self.mean, self.std], "float32")
        if x.shape[-1] != 3:
            mean, std = np.float32(128) if is_flow else mean.mean(), std.mean()
        elif isinstance(width := x.shape[-2], int):
            # Broadcasting three values at a time is many times slower than a row at a time.
            mean, std = np.tile([mean, std], width).reshape(2, width, 3)
        return ops.cast((x - ops.array(mean)) * ops.array(1 / std), self.compute_dtype)

    def _scale_sensor_values(self, x: Tensor, is_depth: bool) -> Tensor:
        if self.modality in self.clip.ranges:
            low, high = self.clip.ranges[self.modality]
            span = high - low
        else:
            high = ops.max(x, axis=(1, 2, 3, 4), keepdims=True)
            valid = ops.where(x > 0, x, high) if is_depth else x
            low = ops.min(valid, axis=(1, 2, 3, 4), keepdims=True)
            span = ops.maximum(high - low, 1e-6)
        scaled = ops.clip((x - low) / span, 0.0, 1.0)
        return 255 * (ops.where(x > 0, 1 - scaled, 0.0) if is_depth else scaled)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return (*input_shape[:-1], 3 if input_shape[-1] == 1 else input_shape[-1])

    def save_own_variables(self, store: Any) -> None:
        is_first = self.modality == self.clip.modalities[0]
        if self.saves_hand_networks and self.clip.uses_hands and is_first:
            contents = {file.name: file.read_local() or b"" for file in HAND_FILES}
            if all(contents.values()):
                for name, content in (contents | {"license": LICENSE_NOTICE.encode()}).items():
                    store[name] = np.frombuffer(content, "uint8")

    def load_own_variables(self, store: Any) -> None:
        for file in HAND_FILES:
            if file.name in store.keys() and store[file.name].shape == (file.size,):  # noqa: SIM118
                file.register(np.asarray(store[file.name], "uint8").tobytes())

    def get_config(self) -> dict[str, Any]:
        return {
            **super().get_config(),
            "format_version": FORMAT_VERSION,
            "clip": self.clip.to_dict(),
            "modality": self.modality,
            "mean": list(self.mean),
            "std": list(self.std),
            "lineage": self.metadata.to_lineage(),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "Preprocessing":
        config = keras.saving.deserialize_keras_object(dict(config))
        if (version := config.pop("format_version")) > FORMAT_VERSION:
            raise ValueError(
                f"This model has format version {version}, but the latest supported version is "
                f"{FORMAT_VERSION}. Upgrade keras_gesture."
            )
        clip, lineage = ClipSpec(**config.pop("clip")), config.pop("lineage")
        return cls(ModelMetadata.from_lineage(clip, lineage), **config)
