"""Modified copies of trained models."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import keras

from keras_gesture import layers
from keras_gesture.applications import registry
from keras_gesture.applications.builder import OFFSET_GAIN
from keras_gesture.applications.stream import Classes, parse_classes
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.graph.transforms import clone_with_replacements, ensure_built, remove_lora
from keras_gesture.metadata import class_names_of, clip_of, iterate_layers
from keras_gesture.weights.state_dict import find_head_columns


def make_deformable(
    model: keras.Model, which: int | Sequence[str] | None = None, *, offset_groups: int = 1
) -> keras.Model:
    """Copies a model, replacing selected `Conv3D` layers with `DeformableConv3D`.

    The offsets start at zero, so the copy has the same outputs as `model`.

    Args:
        model: A zoo model, or any Functional or Sequential model with `Conv3D` layers.
        which: Wildcard patterns for layer names, or a count. If the architecture declares
            deformable blocks, it counts the top blocks and defaults to those of the deformable
            variant. Otherwise it counts the last convolutions larger than 1x1x1. Without a
            deformable variant, the default is at most three.
        offset_groups: The number of offset groups in each deformable convolution.

    Returns:
        The new model. `model` is unchanged.

    Raises:
        ValueError: If a pattern matches no layer, or the count is out of range.

    Example:

    >>> plain = keras.Sequential([keras.Input((4, 8, 8, 3)), keras.layers.Conv3D(8, 3)])
    >>> type(kg.applications.make_deformable(plain).layers[0]).__name__
    'DeformableConv3D'
    """
    conv_types = keras.layers.Conv3D, layers.GroupedConv3D  # Subclasses may override `call`.
    convs = [layer for layer in iterate_layers(model) if type(layer) in conv_types]
    patterns = _resolve_patterns(model, convs, which)
    for pattern in patterns:
        if not any(fnmatchcase(layer.name, pattern) for layer in convs):
            raise ValueError(
                f"The `which` pattern {pattern!r} matches none of the plain 3D convolutions of "
                f"{model.name!r}: {[layer.name for layer in convs]}"
            )

    def replace_layer(layer: keras.Layer) -> keras.Layer | None:
        if layer not in convs or not any(fnmatchcase(layer.name, x) for x in patterns):
            return None
        changes = {"offset_groups": offset_groups, "offset_gain": OFFSET_GAIN}
        return layers.DeformableConv3D.from_config(remove_lora(layer.get_config()) | changes)

    return clone_with_replacements(model, replace_layer)


def _resolve_patterns(
    model: keras.Model, convs: Sequence[keras.Layer], which: int | Sequence[str] | None
) -> list[str]:
    if isinstance(which, Sequence):
        return [which] if isinstance(which, str) else list(which)
    if (network := registry.find_network(model)) and network.deformable:
        default_count = network.deformable_blocks or min(len(network.deformable), 3)
        block_count = default_count if which is None else which
        # Fused models prefix the modality to layer names.
        return [f"*{pattern}" for pattern in network.get_deformable_patterns(block_count)]
    names = [layer.name for layer in convs if max(layer.kernel_size) > 1]
    if not names or (which is not None and not 0 < which <= len(names)):
        raise ValueError(
            f"`which` must be from 1 to the number of plain 3D convolutions larger than 1x1x1, "
            f"and {model.name!r} has {len(names)}. Received: {which=}"
        )
    return names[-(which or 3) :]


def with_classes(
    model: keras.Model, classes: Classes, *, clip: ClipSpec | None = None
) -> keras.Model:
    """Copies a zoo model with its backbone weights and a head for other classes.

    If the model already has all of the class names, their columns of its head are kept. Otherwise
    the head is reinitialized.

    Args:
        model: A single-stream or fused model with a `logits` layer.
        classes: The class names, or their count.
        clip: How clips of the new classes are sampled. Defaults to the model's `ClipSpec`.

    Returns:
        The new model. `model` is unchanged.

    Raises:
        ValueError: If the model has no head, or `clip` changes its input shape or modalities.

    Example:

    >>> model = kg.applications.ShuffleNet3DV2(classes=["wave", "push", "pull"])
    >>> kg.applications.with_classes(model, ["snap", "clap"]).output_shape
    (None, 2)
    """
    old_clip, (count, names) = clip_of(ensure_built(model)), parse_classes(classes)
    heads = [layer for layer in iterate_layers(model) if layer.name.split("_")[-1] == "logits"]
    if not heads:
        raise ValueError(f"{model.name!r} has no layer named 'logits' to replace.")
    columns = find_head_columns(class_names_of(model), model.output_shape[-1], names or count)
    clip = clip.replace(optional=old_clip.optional) if clip else old_clip
    shape_fields = "frames", "size", "modalities", "hand_frames"
    if any(getattr(clip, x) != getattr(old_clip, x) for x in shape_fields):
        raise ValueError(f"`clip` must have the input shapes of {old_clip}. Received: {clip=}")
    label_changes = {"class_names": names} | ({} if columns else {"poses": None})

    def replace_layer(layer: keras.Layer) -> keras.Layer | None:
        config = layer.get_config()
        if isinstance(layer, layers.Preprocessing):
            return layers.Preprocessing.from_config(config | {"clip": clip.to_dict()})
        if isinstance(layer, layers.Labels):
            return layers.Labels.from_config(config | label_changes)
        if layer in heads:
            key = "units" if "units" in config else "filters"
            return type(layer).from_config(remove_lora(config) | {key: count, "trainable": True})
        return None

    result = clone_with_replacements(model, replace_layer, new_weights=heads)
    if columns:
        new_layers = {layer.name: layer for layer in iterate_layers(result)}
        for head in heads:
            weights = [x for x in (head.kernel, head.bias) if x is not None]
            arrays = [keras.ops.convert_to_numpy(x)[..., columns] for x in weights]
            new_layers[head.name].set_weights(arrays)
    return result
