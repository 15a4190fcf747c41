"""The backbone of one modality, which single-stream and fused models share."""

from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import Any

import keras

from keras_gesture import layers
from keras_gesture.applications.builder import Builder
from keras_gesture.applications.network import Network
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.metadata import ModelMetadata
from keras_gesture.modalities import HAND_FRAME_SHAPE, is_hands
from keras_gesture.ops.geometry import check_implementation
from keras_gesture.utils.types import Shape, Tensor
from keras_gesture.utils.validation import check_integer
from keras_gesture.weights import state_dict

Classes = int | Sequence[str]


class BackboneStream:
    """Builds one instance of a network, stage by stage, and loads its pretrained weights.

    Args:
        network: The architecture.
        pretrained: The initial weights, or `None` for random initialization.
        options: Architecture options. They override those that `pretrained` was trained with.
        deformable: A number of top blocks, or patterns for convolution names.
        offset_groups: See `Builder`.
        implementation: See `Builder`.
        prefix: Prepended to every layer name.
    """

    def __init__(
        self,
        network: Network,
        pretrained: state_dict.PretrainedWeights | None,
        options: Mapping[str, Any],
        deformable: int | Sequence[str],
        offset_groups: int = 1,
        implementation: str = "auto",
        prefix: str = "",
    ) -> None:
        self.network, self.pretrained = network, pretrained
        self.options = {**(pretrained.options if pretrained else {}), **options}
        self.stages = network.create_stages(self.options)
        self._unused_stages = set(self.stages)
        patterns = network.get_deformable_patterns(deformable)
        self.net = Builder(prefix, network.epsilon, network.same_padding, patterns, offset_groups)
        self.net.implementation = check_implementation(implementation)
        self.net.pads_frames = bool(pretrained and pretrained.pads_frames)

    def normalize(
        self, x: Tensor, clip: ClipSpec, modality: str, pathway: str | None = None
    ) -> Tensor:
        """Adds the `Preprocessing` layer, which also stores the model's metadata."""
        if is_hands(modality) and not self.network.takes_hands:
            raise ValueError(
                f"{self.network.name} takes pixels, but {modality!r} holds hand landmarks. Use "
                "`kg.applications.HandNet`, or `kg.applications.Fusion` with both kinds of stream."
            )
        if self.network.takes_hands and not is_hands(modality):
            raise ValueError(
                f"{self.network.name} takes hand landmarks, so load the data with "
                f"`modalities='hands'`. Received: modalities={clip.modalities}"
            )
        weights = self.pretrained
        origins = weights.origins if weights else ()
        metadata = ModelMetadata(clip, self.network.name, self.options, pathway, origins)
        stats = {"mean": weights.mean, "std": weights.std} if weights else {}
        return self.net.add(layers.Preprocessing, x, "preprocessing", metadata, modality, **stats)

    def apply_stages(self, x: Tensor, names: Iterable[str]) -> Tensor:
        for name in names:
            x = self.stages[name](self.net, x)
            self._unused_stages.discard(name)
        return x

    def finalize(self) -> None:
        """Checks that each `deformable` pattern matched a convolution, and loads the weights.

        A stream that merged into another before its last stage skips the check, and loads only
        the weights of the layers that it has.
        """
        prefix, is_truncated = self.net.prefix, bool(self._unused_stages)
        convs = (layer for layer in self.net.layers if isinstance(layer, keras.layers.Conv3D))
        names = [layer.name.removeprefix(prefix) for layer in convs]
        for pattern in () if is_truncated else self.net.deformable:
            if not any(fnmatchcase(name, pattern) for name in names):
                raise ValueError(
                    f"The `deformable` pattern {pattern!r} matches none of the convolutions of "
                    f"{self.network.name}: {', '.join(names)}"
                )
        if self.pretrained:
            variables = state_dict.get_variables_by_name(self.net.layers, prefix)
            strided_frames = state_dict.get_strided_frames(self.net.layers, prefix)
            try:
                self.pretrained.assign(variables, is_truncated, strided_frames)
            except state_dict.WeightsError as error:
                if self.options == self.pretrained.options:
                    raise
                raise state_dict.WeightsError(
                    f"{error} The model has the options {self.options}, and the weights have "
                    f"{self.pretrained.options or 'the default options'}."
                ) from None


def parse_classes(classes: Classes) -> tuple[int, list[str] | None]:
    """Returns the class count, and the class names or `None`."""
    if isinstance(classes, str):
        raise ValueError(f"`classes` must be a count or a list of names. Received: {classes=}")
    if not hasattr(classes, "__len__"):
        return check_integer("classes", classes), None
    names = [str(name) for name in classes]  # type: ignore[union-attr]
    return check_integer("classes", len(names)), names


def resize_clip(
    clip: ClipSpec, input_shape: Shape, is_explicit: bool, check_channels: bool = False
) -> ClipSpec:
    """Returns `clip` with the frame count and frame size of `input_shape`.

    Args:
        clip: Supplies the dimensions that are `None` in `input_shape`.
        input_shape: `(frames, height, width)` or `(frames, height, width, channels)`.
        is_explicit: Whether the user passed `clip`, which must then match `input_shape`.
        check_channels: Whether `channels` is required, and compared with an explicit `clip`.
    """
    has_channels = len(input_shape) == 4 and input_shape[3]
    if len(input_shape) not in (3, 4) or (check_channels and not has_channels):
        raise ValueError(
            f"`input_shape` must be (frames, height, width, channels). Received: {input_shape=}"
        )
    modality = min(clip.modalities, key=is_hands)  # The first pixel stream, if there is one.
    expected = clip.shape(modality)[: 4 if check_channels else 3]
    shape = [old if new is None else new for new, old in zip(input_shape, expected, strict=False)]
    if is_explicit and shape != list(expected):
        raise ValueError(
            f"`input_shape` must be omitted or match `clip`, {expected}. Received: {input_shape=}"
        )
    if not is_hands(modality):
        return clip.replace(frames=shape[0], size=shape[1:3])
    if tuple(input_shape[1:]) != HAND_FRAME_SHAPE[: len(input_shape) - 1]:
        raise ValueError(
            f"`input_shape` must be (frames, 2, 21, 4) for hand landmarks. Received: {input_shape=}"
        )
    return clip if is_explicit else clip.replace(frames=shape[0], hand_frames=None)
