"""Writes the hand networks as ONNX functions, layer by layer.

The networks treat an image as a clip of one frame. A converter would keep those five axes, and put
transposes around each convolution, so they are traced as placeholders that call these functions.
"""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, helper, numpy_helper

from keras_gesture.layers.convolution import GroupedConv3D
from keras_gesture.layers.palm import BilinearUpsampling, ChannelPReLU
from keras_gesture.layers.reshaping import PaddedShortcut

DOMAIN = "keras_gesture"


def iterate_graphs(graph: GraphProto) -> Iterator[GraphProto]:
    """Yields `graph`, and the bodies of its loops and conditionals at any depth."""
    yield graph
    for attribute in (attribute for node in graph.node for attribute in node.attribute):
        if attribute.HasField("g"):
            yield from iterate_graphs(attribute.g)


class _FunctionWriter:
    """Appends the channels-first ONNX nodes of each layer to `nodes`."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []

    def add_node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def add_constant(self, values: Any, dtype: str) -> str:
        return self.add_node("Constant", value=numpy_helper.from_array(np.asarray(values, dtype)))

    def add_weight(self, values: Any) -> str:
        """Stores `values` as float16, which is how they are published, so nothing is lost."""
        return self.add_node("Cast", self.add_constant(values, "float16"), to=TensorProto.FLOAT)

    def add_convolution(self, layer: Any, x: str) -> str:
        window, shape = layer.window, layer.input.shape
        (top, bottom), (left, right) = (window.get_padding(i, shape[1 + i]) for i in (1, 2))
        kernel = layer.kernel.numpy()[0].transpose(3, 2, 0, 1)
        options = {"group": shape[-1] // kernel.shape[1], "strides": window.strides[1:]}
        weights = self.add_weight(kernel), self.add_weight(layer.bias.numpy())
        return self.add_node("Conv", x, *weights, pads=(top, left, bottom, right), **options)

    def add_layer(self, layer: Any, *inputs: str) -> str:
        add, x = self.add_node, inputs[0]
        match layer:
            case GroupedConv3D():
                return self.add_convolution(layer, x)
            case ChannelPReLU():
                return add("PRelu", x, self.add_weight(layer.alpha.numpy()[:, None, None]))
            case keras.layers.ReLU():
                return add("Clip", x, self.add_weight(0), self.add_weight(layer.max_value))
            case keras.layers.Add():
                return add("Add", *inputs)
            case keras.layers.Concatenate():
                return add("Concat", *inputs, axis=layer.axis)
            case keras.layers.MaxPooling3D():
                return add(
                    "MaxPool", x, kernel_shape=layer.pool_size[1:], strides=layer.strides[1:]
                )
            case keras.layers.GlobalAveragePooling3D():
                return add("Flatten", add("GlobalAveragePool", x))
            case PaddedShortcut():
                pads = [0, 0, 0, 0, 0, layer.filters - layer.input.shape[-1], 0, 0]
                return add("Pad", x, self.add_constant(pads, "int64"))
            case BilinearUpsampling():
                scales = self.add_constant([1, 1, 2, 2], "float32")
                return add("Resize", x, "", scales, mode="linear")
            case keras.layers.Dense():
                y = add("Gemm", x, *(self.add_weight(weight) for weight in layer.get_weights()))
                return add("Sigmoid", y) if layer.activation is keras.activations.sigmoid else y
            case keras.layers.Reshape() if len(layer.output.shape) == 5:  # The input image.
                return add("Transpose", x, perm=(0, 3, 1, 2))
            case keras.layers.Reshape():
                shape = self.add_constant([1, *layer.output.shape[1:]], "int64")
                return add("Reshape", add("Transpose", x, perm=(0, 2, 3, 1)), shape)
        raise ValueError(f"Layer {layer.name!r} of a hand network has no ONNX form.")


def create_network_function(model: keras.Model, opset: int) -> FunctionProto:
    """Returns a function of a batch of one image. Its outputs are in the order of their keys."""
    writer, names = _FunctionWriter(), {model.inputs[0].name: "image"}
    for layer in model.layers[1:]:
        inputs = [names[tensor.name] for tensor in keras.tree.flatten(layer.input)]
        names[layer.output.name] = writer.add_layer(layer, *inputs)
    outputs = [names[tensor.name] for _, tensor in sorted(model.output.items())]
    opsets = [helper.make_opsetid("", opset)]
    return helper.make_function(DOMAIN, model.name, ["image"], outputs, writer.nodes, opsets)
