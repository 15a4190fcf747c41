"""Wraps a `Network` in a model constructor in the style of `keras.applications`."""

import inspect
import re
from collections.abc import Sequence
from typing import Any

import keras

from keras_gesture import layers
from keras_gesture.applications.network import Network
from keras_gesture.applications.stream import BackboneStream, Classes, parse_classes, resize_clip
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.modalities import infer_modality
from keras_gesture.utils.types import Shape, Tensor
from keras_gesture.weights.pretrained import Weights, describe_weights, resolve_weights


class Application:
    """A model constructor, such as `kg.applications.ResNet3D18`.

    Calling an instance builds a flat Functional model that maps raw pixels to class scores. Each
    instance has its own docstring and signature, which add the architecture, pretrained weights
    and options of its network to the arguments of `__call__`.

    Args:
        network: The architecture.
        deformable: Whether the top `network.deformable_blocks` blocks are deformable by default.

    Example:

    >>> model = kg.applications.DeformableResNet3D18(classes=["wave", "push"])
    >>> model.input_shape, model.output_shape
    ((None, 16, 112, 112, 3), (None, 2))
    """

    def __init__(self, network: Network, deformable: bool = False) -> None:
        self.network = network
        self.__name__ = "Deformable" * deformable + network.name
        self.deformable_blocks = network.deformable_blocks if deformable else 0
        signature = inspect.signature(self.__call__)
        *common, _ = signature.parameters.values()
        options = (option.replace(kind=option.KEYWORD_ONLY) for option in network.options.values())
        self.__signature__ = signature.replace(parameters=[*common, *options])
        self.__doc__ = _format_docstring(self)

    def __repr__(self) -> str:
        return f"<application {self.__name__}>"

    def get_backbone_argument_names(self) -> set[str]:
        """Returns the names of the backbone arguments, which `Fusion` also accepts."""
        return {"deformable", "offset_groups", "implementation", *self.network.options}

    def __call__(
        self,
        include_top: bool = True,
        weights: Weights = None,
        input_shape: Shape | None = None,
        pooling: str | None = None,
        classes: Classes | None = None,
        *,
        input_tensor: Tensor | None = None,
        clip: ClipSpec | None = None,
        dropout: float | None = None,
        deformable: int | Sequence[str] | None = None,
        offset_groups: int = 1,
        implementation: str = "auto",
        inflation: str = "auto",
        classifier_activation: str | None = "softmax",
        name: str | None = None,
        **options: Any,
    ) -> keras.Model:
        """Builds the model.

        Args:
            include_top: Whether to include the classification head.
            weights: `None` (random initialization), the tag of the model's pretrained weights,
                a model, a `.keras` file, `"hf://owner/repo"`, or a checkpoint that
                `kg.weights.convert` reads. A network's plain weights also fit its deformable form.
            input_shape: `(frames, height, width, channels)`; all but `channels` may be `None`.
                One channel implies depth, and two imply optical flow. For hand landmarks it is
                `(frames, 2, 21, 4)`. Defaults to the shape of `clip`.
            pooling: With `include_top=False`: `None` outputs the 5D feature map, and `"avg"` or
                `"max"` outputs a globally pooled vector.
            classes: The class names, which are saved with the model, or their count. Defaults to
                the classes of `weights`, or 1000. The head is reinitialized unless `weights` has
                all of these classes.
            input_tensor: A Keras tensor of raw values to build on, such as the output of
                `keras.Input` or of augmentation layers. It replaces `input_shape`. The model
                starts at the `keras.Input` that it derives from.
            clip: The `ClipSpec` that describes how clips are sampled, such as a dataset's `.clip`.
                It is saved with the model. Defaults to that of `weights`, or of the model.
            dropout: The dropout rate of the head. `None` selects the model's default.
            deformable: The number of top blocks to make deformable, or wildcard patterns for
                convolution names. `None` selects the model's default.
            offset_groups: The number of offset groups in each deformable convolution.
            implementation: `"auto"`, `"native"` or `"gather"`, for the deformable and grouped
                convolutions.
            inflation: How the 2D kernels of ImageNet weights are inflated: `"auto"`, `"center"` or
                `"mean"`; see `kg.weights.inflate`. It has no effect on other weights.
            classifier_activation: `"softmax"`, or `None` to output logits.
            name: The model name. Defaults to the name of the constructor.
            **options: Architecture options; see the docstring of each model.

        Returns:
            A Functional model that takes raw values of shape
            `(batch, frames, height, width, channels)` and normalizes them internally. With
            `include_top=True`, its output has shape `(batch, classes)`.

        Raises:
            TypeError: If an argument is unknown, or `input_tensor` is not a Keras tensor.
            ValueError: If an argument is invalid.
            WeightsError: If `weights` cannot be loaded or do not match the architecture.
        """
        network, pretrained = self.network, resolve_weights(weights, self.network.name, inflation)
        names: Sequence[str] | None
        count, names = (None, None) if classes is None else parse_classes(classes)
        if pretrained and include_top:
            pretrained = pretrained.select_classes(names or count)
            count, names = count or pretrained.classes, names or pretrained.class_names
        elif pretrained:
            pretrained = pretrained.remove_head()
        default_clip = (pretrained and pretrained.clip) or network.clip
        inputs, x, clip = _create_inputs(input_tensor, input_shape, clip, default_clip)
        blocks = self.deformable_blocks if deformable is None else deformable
        stream = BackboneStream(network, pretrained, options, blocks, offset_groups, implementation)
        x = stream.apply_stages(stream.normalize(x, clip, clip.modalities[0]), stream.stages)
        if include_top:
            dropout = network.dropout if dropout is None else dropout
            x = network.head(stream.net, x, count or 1000, dropout)
            x = layers.Labels(names, classifier_activation, name="labels")(x)
        else:
            x = stream.net.global_pool(x, pooling)
        stream.finalize()
        return accelerate(keras.Model(inputs, x, name=name or self.__name__))


def _format_docstring(application: Application) -> str:
    """Combines the docstrings of `Network.stages` and `Application.__call__` with the defaults."""
    network, block_count = application.network, application.deformable_blocks
    stages = getattr(network.stages, "func", network.stages)  # Unwraps a `functools.partial`.
    architecture, _, options = (inspect.getdoc(stages) or "").partition("\n\nArgs:")
    _, _, arguments = (inspect.getdoc(application.__call__) or "").partition("\n\n")
    shape = network.clip.shape(network.clip.modalities[0])
    deformable_summary = f"`{network.name}` with deformable 3D convolutions (Zhang et al., 2020)."
    limit = f", of at most {len(network.deformable)} blocks"
    sections = [
        deformable_summary if block_count else "",
        network.summary,
        architecture,
        "Defaults:\n\n"
        f"- Input: {network.clip.modalities[0]} clips of shape `{shape}`.\n"
        f"- `dropout`: {network.dropout}.\n"
        f"- `deformable`: {block_count}{limit if network.deformable else ''}.\n"
        f"- `places` in `Fusion`: {', '.join(network.places) or 'none'}.",
        describe_weights(network.name),
        options.join(re.split(r"\n +\*\*options:.*", arguments)),
        f'Example:\n\n>>> model = kg.applications.{application.__name__}(classes=["wave", "push"])'
        f"\n>>> model.input_shape, model.output_shape\n({(None, *shape)}, (None, 2))",
    ]
    return "\n\n".join(filter(None, sections))


def _create_inputs(
    input_tensor: Tensor | None,
    input_shape: Shape | None,
    explicit: ClipSpec | None,
    default: ClipSpec,
) -> tuple[Any, Tensor, ClipSpec]:
    """Returns the inputs of the model, the input of its backbone, and its clip spec."""
    if input_tensor is None:
        clip, shape = _resolve_input(explicit, input_shape, default)
        inputs = keras.Input(shape, dtype="float32", name=clip.modalities[0])
        return inputs, inputs, clip
    if not keras.backend.is_keras_tensor(input_tensor):
        raise TypeError(
            "`input_tensor` must derive from `keras.Input`. To run a model on data, call the "
            f"model. Received: type(input_tensor)={type(input_tensor).__name__}"
        )
    shape = input_tensor.shape[1:]
    if len(shape) != 4 or not shape[3] or tuple(input_shape or shape) != shape:
        raise ValueError(
            "`input_tensor` must have the shape (batch, frames, height, width, channels), and "
            f"match `input_shape` if that is set. Received: {input_tensor.shape=}, {input_shape=}"
        )
    inputs = keras.utils.get_source_inputs(input_tensor)
    if len(inputs) == 1:
        (inputs,) = inputs
        if inputs.shape[4:] == shape[3:]:  # Clips are sampled for the layers that crop or resize.
            shape = inputs.shape[1:]
    return inputs, input_tensor, _resolve_input(explicit, shape, default)[0]


def _resolve_input(
    explicit: ClipSpec | None, input_shape: Shape | None, default: ClipSpec
) -> tuple[ClipSpec, Shape]:
    """Returns a consistent clip spec and input shape, from the `clip` and `input_shape` passed."""
    clip = explicit or default
    if len(clip.modalities) > 1:
        raise ValueError(
            "`clip` must have one modality. Use `kg.applications.Fusion`, or select one with "
            f"`modalities={clip.modalities[:1]}`. Received: modalities={clip.modalities}"
        )
    clip_shape = clip.shape(clip.modalities[0])
    if input_shape is None:
        return clip, clip_shape
    clip = resize_clip(clip, input_shape, explicit is not None, check_channels=True)
    if (channels := input_shape[3]) and channels != clip_shape[3]:
        clip = clip.replace(modalities=[infer_modality(channels)])
    return clip, tuple(input_shape)
