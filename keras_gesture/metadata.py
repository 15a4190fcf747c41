"""Model metadata: the input specification, the class names and the origin of the weights.

It is stored in the configs of a model's first and last layers, and so saved with the model.
Training, prediction, streaming and export all read it from there.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from keras_gesture.clip_spec import ClipSpec

FORMAT_VERSION = 4
_ORIGIN_SEPARATOR = ", which started from "
_CHECKPOINT_MARKERS = ".pth (", ".pt (", ".tar (", ".safetensors ("


@dataclasses.dataclass(frozen=True)
class WeightsOrigin:
    """One source of a model's weights: a pretrained name, a Hub address, a file or a model."""

    description: str

    @property
    def repo_id(self) -> str | None:
        """The Hub repository, if the weights came from one."""
        _, scheme, address = self.description.partition("hf://")
        return address.partition("@")[0].rstrip("/)") if scheme else None

    def anonymize(self) -> "WeightsOrigin":
        """Removes the name of a local file or model, which may be private."""
        text = self.description
        is_public = text.startswith(("hf://", "ImageNet (", "GestureNet.", "HandNet.gestures"))
        if is_public and not text.endswith(".keras"):
            return self
        if text.startswith(("random weights", "pretraining on")):  # The bundled models' own origin.
            return WeightsOrigin("pretraining on synthetic hands")
        titles = (text.rpartition(marker)[2] for marker in _CHECKPOINT_MARKERS if marker in text)
        return WeightsOrigin(next((f"a checkpoint ({title}" for title in titles), "a local model"))


@dataclasses.dataclass(frozen=True)
class ModelMetadata:
    """A model's input specification, architecture and weight provenance.

    Args:
        clip: The specification of the input clips.
        network: Name of the non-deformable backbone, such as `"ResNet3D18"`.
        options: Keyword arguments of that backbone.
        pathway: Name of the composition, for a model that is more than one backbone and a head.
        origins: Sources of the initial weights, most recent first.
    """

    clip: ClipSpec
    network: str | None = None
    options: Mapping[str, Any] | None = None
    pathway: str | None = None
    origins: tuple[WeightsOrigin, ...] = ()

    def to_lineage(self) -> dict[str, Any]:
        """Serializes the fields other than `clip` under the keys of the model format."""
        options = None if self.options is None else dict(self.options)
        fields = {"network": self.network, "options": options, "pathway": self.pathway}
        fields["origin"] = format_origins(self.origins) or None
        return {key: value for key, value in fields.items() if value is not None}

    @classmethod
    def from_lineage(cls, clip: ClipSpec, lineage: Mapping[str, Any]) -> Self:
        descriptions = filter(None, lineage.get("origin", "").split(_ORIGIN_SEPARATOR))
        network, options, pathway = map(lineage.get, ("network", "options", "pathway"))
        return cls(clip, network, options, pathway, tuple(map(WeightsOrigin, descriptions)))

    def anonymize(self) -> Self:
        return dataclasses.replace(self, origins=tuple(x.anonymize() for x in self.origins))


def format_origins(origins: Sequence[WeightsOrigin]) -> str:
    return _ORIGIN_SEPARATOR.join(origin.description for origin in origins)


def iterate_layers(model: Any) -> Iterator[Any]:
    """Yields a model's layers in order, flattening nested models."""
    for layer in model.layers:
        yield from iterate_layers(layer) if hasattr(layer, "layers") else [layer]


def list_preprocessing_layers(model: Any) -> list[Any]:
    """Returns the layers that hold a model's metadata, one per input stream."""
    layers = iterate_layers(model)
    return [x for x in layers if isinstance(getattr(x, "metadata", None), ModelMetadata)]


def get_metadata(model: Any) -> ModelMetadata:
    for layer in list_preprocessing_layers(model):
        return layer.metadata
    raise ValueError(
        f"The model {model.name!r} has no `ClipSpec`. Build it with "
        "`kg.applications`, or begin it with `kg.layers.Preprocessing`."
    )


def replace_metadata(model: Any, **changes: Any) -> None:
    """Replaces the metadata of each input stream of `model` with a copy with `changes`."""
    for layer in list_preprocessing_layers(model):
        layer.metadata = dataclasses.replace(layer.metadata, **changes)


def clip_of(model: Any) -> ClipSpec:
    """Returns the `ClipSpec` of a model's input.

    Args:
        model: A model from `kg.applications`, or one that starts with `kg.layers.Preprocessing`.

    Raises:
        ValueError: If `model` has no `Preprocessing` layer.

    Example:

    >>> kg.clip_of(kg.applications.ResNet3D18(input_shape=(8, 64, 64, 3))).frames
    8
    """
    return get_metadata(model).clip


def get_poses(model: Any) -> list[str] | None:
    """Returns the labels of static poses, or None if the model does not store them."""
    poses = getattr(list(iterate_layers(model))[-1], "poses", None)
    return None if poses is None else list(poses)


def find_background_label(labels: Sequence[str]) -> str | None:
    """Returns the label of the no-gesture class, or None if there is none."""
    return next((label for label in labels if label.lower() == "background"), None)


def class_names_of(model: Any) -> list[str] | None:
    """Returns a model's class names in output order, or None if it has only a class count.

    Args:
        model: A model from `kg.applications`, or one that ends with `kg.layers.Labels`.

    Example:

    >>> kg.class_names_of(kg.applications.ResNet3D18(classes=["wave", "push"]))
    ['wave', 'push']
    """
    names = getattr(list(iterate_layers(model))[-1], "class_names", None)
    return None if names is None else list(names)
