"""Pretrained tensors keyed by layer name, and their strict assignment to a model."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import keras
import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.layers.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from keras_gesture.layers.reshaping import PadToEvenFrames
from keras_gesture.metadata import (
    WeightsOrigin,
    class_names_of,
    format_origins,
    get_metadata,
    iterate_layers,
    list_preprocessing_layers,
)
from keras_gesture.weights.inflation import adapt_stem, inflate

STEM, HEAD = "stem/kernel", "logits/"
_HEAD_LAYERS = (HEAD, "fc6/", "fc7/")  # C3D's dense layers depend on the size of its input.


class WeightsError(ValueError):
    """Weights cannot be loaded, or do not match the model.

    The message names the source and the cause.

    Example:

    >>> try:
    ...     kg.applications.I3D(weights=kg.applications.load("gesturenet"))
    ... except kg.weights.WeightsError as error:
    ...     str(error).endswith("are for GestureNet, not I3D.")
    True
    """


def get_variables_by_name(layers: Iterable[keras.Layer], prefix: str = "") -> dict[str, Any]:
    """Returns variables under keys such as `"conv5_1_a/offsets/bias"`, with `prefix` removed."""
    return {
        f"{layer.name.removeprefix(prefix)}/{x.path.rpartition(layer.name + '/')[2]}": x
        for layer in layers
        for x in layer.weights
    }


def get_strided_frames(layers: Iterable[keras.Layer], prefix: str = "") -> dict[str, int | None]:
    """Returns the input frame count of each kernel with a temporal size over 1 and stride of 2."""
    return {
        f"{x.name.removeprefix(prefix)}/kernel": x.input.shape[1]
        for x in layers
        if isinstance(x, keras.layers.Conv3D) and x.strides[0] == 2 and x.kernel_size[0] > 1
    }


def find_head_columns(
    names: Sequence[str] | None, count: int | None, classes: int | Sequence[str]
) -> list[int] | None:
    """Returns the indices of `classes` in a head of `count` `names`, or `None` if any is absent."""
    if not isinstance(classes, Sequence):
        return list(range(classes)) if classes == count else None
    return [names.index(name) for name in classes] if names and {*classes} <= {*names} else None


@dataclasses.dataclass(frozen=True)
class PretrainedWeights:
    """Pretrained tensors, with the settings that they were trained with.

    An instance can be passed as the `weights` argument of a model.

    Args:
        origins: The provenance of the tensors, for messages and model cards.
        network: The name of the plain network, such as `"ResNet3D18"`.
        tensors: Arrays under keys such as `"stem/kernel"`. 2D kernels are inflated on assignment.
        options: The architecture options.
        mean: The per-channel input mean, on a scale of 0 to 255.
        std: The per-channel input standard deviation, on the same scale.
        class_names: The labels of the head, if known.
        clip: The `ClipSpec` used in training, if known.
        inflation: How 2D kernels are inflated; see `inflate`.
        was_padded: Whether the source model padded odd frame counts; see `pads_frames`.

    Example:

    >>> weights = kg.weights.PretrainedWeights.from_model(kg.applications.load("gesturenet"))
    >>> weights.network, weights.classes
    ('GestureNet', 12)
    """

    origins: tuple[WeightsOrigin, ...]
    network: str
    tensors: Mapping[str, np.ndarray]
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD
    class_names: Sequence[str] | None = None
    clip: ClipSpec | None = None
    inflation: str = "auto"
    was_padded: bool = False

    @classmethod
    def from_model(cls, model: keras.Model, name: str | None = None) -> "PretrainedWeights":
        """Copies the current weights of a single-stream zoo model, with LoRA adapters merged.

        Args:
            model: The source model.
            name: The file or address that it was loaded from, recorded in `origins`.

        Raises:
            WeightsError: If the model is more than one backbone with its head.
        """
        metadata, layers = get_metadata(model), list(iterate_layers(model))
        if metadata.pathway:
            raise WeightsError(
                f"{name or model.name} is not a single backbone, so it cannot be passed as "
                "`weights`. Use `kg.applications.with_classes` to change its classes, or "
                "fine-tune again on all of the clips."
            )
        variables = {k: v for k, v in get_variables_by_name(layers).items() if "/lora_" not in k}
        for layer in layers:
            if getattr(layer, "lora_enabled", False):
                variables[f"{layer.name}/kernel"] = layer.kernel  # Includes the adapter.
        strided = get_strided_frames(layers)
        is_padded = any(isinstance(layer, PadToEvenFrames) for layer in layers) or (
            any(origin.description.startswith("ImageNet") for origin in metadata.origins)
            and all(frames and (frames == 1 or frames % 2 == 0) for frames in strided.values())
        )
        for key, frames in strided.items():
            if is_padded and frames == 1:  # Only the center slice was used.
                variables[key] = variables[key][variables[key].shape[0] // 2]
        preprocessing = list_preprocessing_layers(model)[0]
        return cls(
            (WeightsOrigin(name or f"a trained {model.name}"), *metadata.origins),
            metadata.network or model.name,
            {key: keras.ops.convert_to_numpy(variable) for key, variable in variables.items()},
            metadata.options or {},
            preprocessing.mean,
            preprocessing.std,
            class_names_of(model),
            metadata.clip,
            was_padded=is_padded,
        )

    @property
    def origin(self) -> str:
        """The provenance as one string."""
        return format_origins(self.origins)

    @property
    def pads_frames(self) -> bool:
        """Whether the kernels require an even frame count at each temporal stride."""
        is_2d = STEM in self.tensors and self.tensors[STEM].ndim == 4
        return self.was_padded or (is_2d and self.inflation == "auto")

    @property
    def classes(self) -> int | None:
        """The number of classes, or `None` if there is no head."""
        bias = self.tensors.get(HEAD + "bias")
        return None if bias is None else len(bias)

    def remove_head(self) -> "PretrainedWeights":
        """Returns a copy without the head, and with default sampling, as for a new dataset."""
        tensors = {key: x for key, x in self.tensors.items() if not key.startswith(_HEAD_LAYERS)}
        clip = self.clip and self.clip.with_default_sampling()
        return dataclasses.replace(self, tensors=tensors, class_names=None, clip=clip)

    def select_classes(self, classes: int | Sequence[str] | None) -> "PretrainedWeights":
        """Returns weights with the head's columns for `classes`, or no head if any is absent.

        A class count drops the names, since it may refer to other classes. `None` keeps all.
        """
        if classes is None:
            return self
        if not (columns := find_head_columns(self.class_names, self.classes, classes)):
            return self.remove_head()
        tensors = {k: x[..., columns] if k.startswith(HEAD) else x for k, x in self.tensors.items()}
        names = classes if isinstance(classes, Sequence) else None
        return dataclasses.replace(self, tensors=tensors, class_names=names)

    def assign(
        self,
        variables: Mapping[str, Any],
        allow_unexpected: bool = False,
        strided_frames: Mapping[str, int | None] | None = None,
    ) -> None:
        """Assigns the tensors to `variables`, either all of them or none.

        Only offset convolutions and a new head may lack a tensor.

        Args:
            variables: The model's variables, under the keys of `tensors`.
            allow_unexpected: Whether to allow tensors that match no variable.
            strided_frames: The input frame count of each kernel with a temporal stride of 2.

        Raises:
            WeightsError: If a tensor is missing or unexpected, or has the wrong shape.
        """
        values, errors = {}, []
        for name, variable in variables.items():
            shape = tuple(variable.shape)
            if name in self.tensors:
                values[name] = self._adapt_tensor(name, shape, strided_frames or {})
                if values[name].shape != shape:
                    errors.append(f"{name} has shape {self.tensors[name].shape}, not {shape}")
            elif "/offsets/" not in name and (self.classes or not name.startswith(_HEAD_LAYERS)):
                errors.append(f"{name} is missing")
        if not allow_unexpected:
            errors += [f"{name} is unexpected" for name in sorted(self.tensors.keys() - variables)]
        if errors:
            rest = [f"and {len(errors) - 5} more"] if len(errors) > 5 else []
            details = "; ".join(errors[:5] + rest)
            raise WeightsError(f"The weights from {self.origin} do not match the model: {details}.")
        for name, value in values.items():
            variables[name].assign(value)

    def _adapt_tensor(
        self, name: str, shape: tuple[int, ...], strided_frames: Mapping[str, int | None]
    ) -> np.ndarray:
        value = self.tensors[name]
        if value.ndim == 5 and len(shape) == 2:  # The source's head was a 1x1x1 convolution.
            value = value[0, 0, 0]
        if value.ndim == 4 and len(shape) == 5:
            time_stride = 1 if strided_frames.get(name, 1) == 1 else 2
            value = inflate(value, shape[0], self.inflation, time_stride)
        elif self.was_padded and strided_frames.get(name) == 1:  # Equals repeating the one frame.
            value = inflate(value[len(value) // 2 :].sum(axis=0), len(value))
        return adapt_stem(value, shape[3]) if name == STEM and value.ndim == 5 else value
