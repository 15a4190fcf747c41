"""Visualizes the sampling locations of deformable convolutions, and attention maps."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_gesture import layers
from keras_gesture.explain import coordinates
from keras_gesture.explain.explanation import Explanation, classify_video
from keras_gesture.graph.transforms import flatten_model
from keras_gesture.inference.predict import VideoInput, stack_clips


def _select_layers(model: keras.Model, cls: type, name: str | None, clip: Any) -> dict[str, Any]:
    """Returns a layer of type `cls` by modality: the one named `name`, or else the last.

    Pointwise layers rank lowest, followed by layers whose input has a singleton axis.
    """
    if not (candidates := [layer for layer in model.layers if isinstance(layer, cls)]):
        raise ValueError(f"{model.name!r} has no {cls.__name__} layer.")

    def get_rank(layer: Any) -> tuple[bool, bool]:
        pointwise = getattr(layer, "kernel_size", None) == (1, 1, 1)
        return not pointwise, not coordinates.has_singleton_axis(keras.tree.flatten(layer.input)[0])

    candidates = candidates if name is None else [coordinates.find_layer(name, candidates)]
    candidates.sort(key=get_rank)
    return {m: layer for layer in candidates for m in coordinates.get_layer_modalities(layer, clip)}


def _compute_activations(model: keras.Model, tensors: Any, result: Explanation) -> Any:
    return keras.Model(model.input, tensors)(stack_clips(model, [result.clip]))


def _unbatch_to_numpy(tensor: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(keras.ops.cast(tensor[0], "float32"))


def _find_interior_argmax(values: np.ndarray) -> tuple[int, ...]:
    """Excludes the border, where taps sample the padding and cannot be drawn."""
    margins = [int(size > 2) for size in values.shape]
    interior = values[tuple(slice(1, -1) if margin else slice(None) for margin in margins)]
    return tuple(np.add(np.unravel_index(interior.argmax(), interior.shape), margins).tolist())


def taps(
    model: keras.Model,
    video: VideoInput,
    *,
    layer: str | None = None,
    at: Sequence[int] | None = None,
) -> Explanation:
    """Computes the sampling locations of a deformable kernel at one output position.

    The rendering follows Figure 7 of Zhang et al. (2020): red dots are the taps of the first offset
    group, and white rings are those of a regular kernel.

    Args:
        model: A keras_gesture model with a classifier and a `DeformableConv3D` layer.
        video: A video, as for `kg.predict`.
        layer: The name of a `DeformableConv3D` layer. Defaults to the last.
        at: A `(time, row, column)` index into the layer's output. Defaults to the interior position
            with the largest activation norm.

    Returns:
        An `Explanation` whose `points` and `regular_points` have a `(taps, 3)` array per modality.

    Raises:
        ValueError: If the model has no such layer, or `at` is out of bounds.

    Example:

    >>> model = kg.applications.DeformableResNet3D18(input_shape=(8, 64, 64, 3), classes=2)
    >>> kg.explain.taps(model, np.zeros((9, 48, 64, 3), "uint8")).points["rgb"].shape
    (27, 3)
    """
    model = flatten_model(model)
    result = classify_video(model, video, None)
    points, regular_points = {}, {}
    for m, conv in _select_layers(model, layers.DeformableConv3D, layer, result.clip).items():
        x, y = _compute_activations(model, [conv.input, conv.output], result)
        norms, window = np.linalg.norm(_unbatch_to_numpy(y), axis=-1), conv.window
        position = _find_interior_argmax(norms) if at is None else tuple(at)
        if position not in set(np.ndindex(norms.shape)):
            raise ValueError(f"`at` must be an index into shape {norms.shape}. Received: at={at}")
        padding = [window.get_padding(axis, x.shape[axis + 1])[0] for axis in range(3)]
        cells = np.array(list(np.ndindex(window.size))) * window.dilations
        cells += np.multiply(position, window.strides) - padding
        offsets = _unbatch_to_numpy(conv.offsets(x))[position].reshape(-1, window.tap_count, 3)[0]
        grid = coordinates.FeatureGrid.from_tensor(model, conv.input)
        points[m], regular_points[m] = map(grid.to_clip_coordinates, (cells + offsets, cells))
    method = "Deformable taps"
    return dataclasses.replace(result, method=method, points=points, regular_points=regular_points)


def attention(model: keras.Model, video: VideoInput, *, layer: str | None = None) -> Explanation:
    """Computes the ECSA attention map of each stream, averaged over the heads.

    Args:
        model: A keras_gesture model with a classifier and a `CTFB` layer.
        video: A video, as for `kg.predict`.
        layer: The name of a `CTFB` layer. Defaults to the last. An earlier one has a higher
            resolution.

    Returns:
        An `Explanation` whose `heat` has a `(frames, height, width)` array for each modality.

    Raises:
        ValueError: If the model has no such layer.

    Example:

    >>> model = kg.applications.Fusion("ShuffleNet3DV2", ("rgb", "flow"), classes=2)
    >>> list(kg.explain.attention(model, np.zeros((9, 48, 64, 3), "uint8")).heat)
    ['rgb', 'flow']
    """
    model = flatten_model(model)
    result, heat = classify_video(model, video, None), {}
    for modality, block in _select_layers(model, layers.CTFB, layer, result.clip).items():
        index = coordinates.get_layer_modalities(block, result.clip).index(modality)
        tensor = keras.tree.flatten(block.input)[index]
        maps = block.attentions[index].attention_maps(_compute_activations(model, tensor, result))
        mean_map = _unbatch_to_numpy(maps).mean(axis=-1)
        grid = coordinates.FeatureGrid.from_tensor(model, tensor)
        heat[modality] = grid.upsample(mean_map - mean_map.min(), result.clip[modality].shape)
    return dataclasses.replace(result, method="Attention", heat=heat)
