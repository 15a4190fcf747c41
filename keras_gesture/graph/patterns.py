"""Finds the sequences of layers in a Functional graph that one op can replace."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import keras

from keras_gesture import compat
from keras_gesture.layers.convolution import DeformableConv3D, GroupedConv3D
from keras_gesture.layers.pooling import MaxPooling3D
from keras_gesture.ops.geometry import Window
from keras_gesture.utils.types import Tensor


@dataclasses.dataclass(frozen=True)
class ConvPattern:
    """A convolution, optionally followed by a batch norm, an addition and a ReLU, in that order."""

    conv: Any
    norm: Any = None
    add: Any = None
    relu: Any = None

    @property
    def layers(self) -> list[Any]:
        return [layer for layer in (self.conv, self.norm, self.add, self.relu) if layer]

    @property
    def activation(self) -> str:
        return "linear" if not self.relu else "relu6" if self.relu.max_value else "relu"

    @property
    def is_streamable(self) -> bool:
        """Whether it is equally fast on a few frames at a time, unlike a Winograd convolution."""
        if type(self.conv) is not GroupedConv3D:
            return False
        _, height, width, channels, _ = self.conv.kernel.shape
        return self.conv.groups > 1 or height * width == 1 or height * width * channels <= 27


@dataclasses.dataclass(frozen=True)
class PoolPattern:
    """A max pool, optionally preceded by zero padding."""

    layers: list[Any]
    window: Window
    add = None
    is_streamable = True


Pattern = ConvPattern | PoolPattern


class Graph:
    """The layers of a model that are called once, with only tensors, and have no side effects.

    Keras has no public API for a layer's calls within one model, so this reads the model's nodes.
    """

    def __init__(self, model: keras.Model) -> None:
        nodes = compat.list_nodes(compat.get_functional(model))
        call_counts = Counter(node.operation for node in nodes)
        self._nodes = {
            node.operation: node
            for node in nodes
            if call_counts[node.operation] == 1
            and isinstance(node.operation, keras.Layer)
            and node.operation.activity_regularizer is None
            and getattr(node.operation, "data_format", None) != "channels_first"
            and len(node.arguments.args) == 1
            and all(value is None for value in node.arguments.kwargs.values())
        }
        self._consumers = defaultdict(list, {id(x): [model] for x in model.outputs})
        for node in nodes:
            for x in node.input_tensors:
                self._consumers[id(x)].append(node.operation)

    def find_layers(self, *classes: type) -> list[Any]:
        """Returns the layers of exactly these classes, since a subclass may override `call`."""
        return [layer for layer in self._nodes if type(layer) in classes]

    def get_inputs(self, layer: keras.Layer) -> list[Tensor]:
        return self._nodes[layer].input_tensors

    def get_sole_consumer(self, layer: keras.Layer, layer_class: type) -> Any:
        """Returns the only consumer of the output of `layer`, if it is a `layer_class`."""
        consumer = self._get_consumer(layer)
        return consumer if type(consumer) is layer_class else None

    def _get_consumer(self, layer: keras.Layer) -> Any:
        first, *others = self._consumers[id(self._nodes[layer].outputs[0])]
        return first if not others and first in self._nodes else None

    def find_pipelines(self) -> Iterator[list[Pattern]]:
        """Yields every pattern, grouped into streamable sequences of sole consumers."""
        patterns: list[Pattern] = [*self.find_conv_patterns(), *self._find_pool_patterns()]
        eligible = {pattern.layers[0]: pattern for pattern in patterns if pattern.is_streamable}
        successors = {
            first: eligible[consumer]
            for first, pattern in eligible.items()
            if not pattern.add and (consumer := self._get_consumer(pattern.layers[-1])) in eligible
        }
        non_heads = {pattern.layers[0] for pattern in successors.values()}
        for pipeline in ([x] for x in patterns if x.layers[0] not in non_heads):
            while pattern := successors.get(pipeline[-1].layers[0]):
                pipeline.append(pattern)
            yield pipeline

    def find_conv_patterns(self) -> Iterator[ConvPattern]:
        matched = set()  # Both inputs of an addition may end a pattern.
        for conv in self.find_layers(GroupedConv3D, DeformableConv3D):
            if conv.activation is not keras.activations.linear:
                continue
            norm = self.get_sole_consumer(conv, keras.layers.BatchNormalization)
            norm = norm if norm and _is_fusable_norm(norm) else None
            add = self.get_sole_consumer(norm or conv, keras.layers.Add)
            add = add if add and add not in matched and self.has_two_equal_shapes(add) else None
            matched.add(add)
            relu = self.get_sole_consumer(add or norm or conv, keras.layers.ReLU)
            yield ConvPattern(conv, norm, add, relu if relu and _is_fusable_relu(relu) else None)

    def _find_pool_patterns(self) -> Iterator[PoolPattern]:
        pads = self.find_layers(keras.layers.ZeroPadding3D)
        symmetric = {self._get_consumer(x): x for x in pads if all(a == b for a, b in x.padding)}
        for pool in self.find_layers(keras.layers.MaxPooling3D, MaxPooling3D):
            layers, padding = [pool], pool.padding
            if (pad := symmetric.get(pool)) and padding == "valid":
                layers, padding = [pad, pool], [before for before, _ in pad.padding]
            yield PoolPattern(layers, Window.create(pool.pool_size, pool.strides, padding, 1))

    def has_two_equal_shapes(self, layer: keras.Layer) -> bool:
        shapes = [x.shape for x in self.get_inputs(layer)]
        return len(shapes) == 2 and shapes[0] == shapes[1]


def _is_fusable_norm(norm: Any) -> bool:
    is_standard = not (norm.renorm or norm.synchronized)
    return is_standard and len(norm.weights) == 4 and norm.axis in (-1, 4)


def _is_fusable_relu(relu: Any) -> bool:
    return relu.max_value in (None, 6) and not (relu.negative_slope or relu.threshold)
