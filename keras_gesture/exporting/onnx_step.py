"""Converts a step function that tracks hands to an ONNX model of standard ops."""

from typing import Any

import keras
import onnx
import tensorflow as tf
import tf2onnx
from onnx import inliner

from keras_gesture import compat
from keras_gesture.exporting.formats import OPSET
from keras_gesture.exporting.hand_networks import DOMAIN, create_network_function, iterate_graphs
from keras_gesture.hands.detection import replace_networks
from keras_gesture.utils.types import Tensor


def convert_step(function: Any) -> onnx.ModelProto:
    """Converts a `tf.function` that has an input signature and has not been traced yet."""
    networks = {}

    def create_placeholder(model: keras.Model, images: Tensor) -> dict[str, Tensor]:
        networks[model.name] = model
        shapes = {key: (1, *tensor.shape[1:]) for key, tensor in sorted(model.output.items())}
        dtypes = ["float32"] * len(shapes)
        outputs = tf.numpy_function(model, [images], dtypes, stateful=False, name=model.name)
        return dict(zip(shapes, map(tf.ensure_shape, outputs, shapes.values()), strict=True))

    def bind_placeholder(_graph: Any, node: Any, *_: Any, **__: Any) -> None:
        node.attr.clear()
        node.type = next(name for name in networks if name in node.name)

    with replace_networks(create_placeholder), compat.avoid_quadratic_tf2onnx_steps(0):
        proto, _ = tf2onnx.convert.from_function(
            function,
            function.input_signature,
            OPSET,
            custom_op_handlers={"PyFuncStateless": (bind_placeholder, [])},
            extra_opset=[onnx.helper.make_opsetid(DOMAIN, 1)],
        )
    for node in (node for graph in iterate_graphs(proto.graph) for node in graph.node):
        node.domain = DOMAIN if node.op_type in networks else node.domain
        if node.op_type == "Loop":  # tf2onnx omits the shape of the iteration number.
            node.attribute[0].g.input[0].type.tensor_type.shape.SetInParent()
    proto.functions.extend(create_network_function(model, OPSET) for model in networks.values())
    proto = inliner.inline_local_functions(proto)
    del proto.opset_import[:]
    proto.opset_import.append(onnx.helper.make_opsetid("", OPSET))
    _shorten_names(proto.graph)
    return proto


def _shorten_names(root: onnx.GraphProto) -> None:
    """Numbers the intermediate values. Their nested scope names would take a megabyte."""
    names = {value.name: value.name for value in (*root.input, *root.output)} | {"": ""}

    def shorten_name(name: str) -> str:
        return names.setdefault(name, f"v{len(names)}")

    for graph in iterate_graphs(root):
        for value in (*graph.input, *graph.output, *graph.initializer, *graph.value_info):
            value.name = shorten_name(value.name)
        for node in graph.node:
            node.input[:], node.output[:] = (
                list(map(shorten_name, side)) for side in (node.input, node.output)
            )
            node.ClearField("name")
