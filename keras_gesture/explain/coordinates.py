"""Maps feature map coordinates to clip coordinates."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import keras
import numpy as np

from keras_gesture import compat
from keras_gesture.layers.features import EveryNth
from keras_gesture.layers.reshaping import Enlarge
from keras_gesture.layers.tracking import Contrast
from keras_gesture.ops.geometry import Window
from keras_gesture.utils.types import Tensor
from keras_gesture.utils.validation import check_choice


def find_layer(name: str, candidates: list[keras.Layer]) -> keras.Layer:
    check_choice("layer", name, layers_by_name := {layer.name: layer for layer in candidates})
    return layers_by_name[name]


def has_singleton_axis(tensor: Tensor) -> bool:
    """Returns whether time, height or width has size 1, which prevents localization along it."""
    return 1 in tensor.shape[1:4]


def get_layer_modalities(layer: keras.Layer, modalities: Iterable[str]) -> list[str]:
    """Returns the modality that prefixes or suffixes the layer's name, or all if it is shared."""
    name = layer.name
    matches = [m for m in modalities if name.startswith(f"{m}_") or name.endswith(f"_{m}")]
    return [max(matches, key=len)] if matches else list(modalities)


@dataclasses.dataclass
class FeatureGrid:
    """Along each axis, cell `n` is centered on input frame or pixel `n * stride + offset`."""

    stride: np.ndarray
    offset: np.ndarray

    @classmethod
    def from_tensor(cls, model: keras.Model, tensor: Tensor) -> "FeatureGrid":
        """Accumulates the strides and padding of the layers from `tensor` back to the input."""
        nodes = {id(x): node for node in compat.list_nodes(model) for x in node.outputs}
        stride, offset = np.ones(3), np.zeros(3)
        while not (node := nodes[id(tensor)]).is_input:
            tensor = node.input_tensors[0]
            layer_stride, layer_offset = _get_stride_and_offset(node.operation, tensor.shape)
            stride, offset = stride * layer_stride, offset * layer_stride + layer_offset
        return cls(stride, offset)

    def to_clip_coordinates(self, cells: np.ndarray) -> np.ndarray:
        return cells * self.stride + self.offset

    def upsample(self, values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Interpolates a `(time, height, width)` map to `shape`, and scales its maximum to 1."""
        for axis, (size, count) in enumerate(zip(shape, values.shape, strict=False)):
            cells = np.clip((np.arange(size) - self.offset[axis]) / self.stride[axis], 0, count - 1)
            weights = np.maximum(0, 1 - abs(cells[:, None] - np.arange(count)))
            values = np.moveaxis(np.tensordot(weights, values, (1, axis)), 0, axis)
        return (values / (values.max() or 1)).astype("float32")


def _get_stride_and_offset(layer: Any, input_shape: Any) -> tuple[Any, Any]:
    """Returns a layer's stride, and the input coordinate on which its first output is centered."""
    if isinstance(layer, keras.layers.ZeroPadding3D):
        return 1, -np.array(layer.padding)[:, 0]
    if isinstance(layer, EveryNth):
        return np.array([layer.step, 1, 1]), np.array([layer.step // 2, 0, 0])
    if isinstance(layer, Contrast | Enlarge):  # These resize each frame.
        scale = np.array([1, *np.divide(input_shape[2:4], layer.output.shape[2:4])])
        return scale, (scale - 1) / 2
    size = getattr(layer, "kernel_size", None) or getattr(layer, "pool_size", None)
    if size is None:
        return getattr(layer, "stride", 1), 0
    window = Window.create(size, layer.strides, layer.padding, getattr(layer, "dilation_rate", 1))
    sizes = [size or stride for size, stride in zip(input_shape[1:4], window.strides, strict=True)]
    centers = [
        (window.get_extent(a) - 1) / 2 - window.get_padding(a, sizes[a])[0] for a in range(3)
    ]
    return np.array(window.strides), np.array(centers)
