"""Reads the float16 weights of a `.tflite` file into layers that match its operators."""

from collections.abc import Iterator, Sequence

import flatbuffers
import keras
import numpy as np
from flatbuffers.table import Table

from keras_gesture.weights.state_dict import WeightsError

# The vtable offsets of the fields that are read, from the TensorFlow Lite schema.
_MODEL_SUBGRAPHS, _MODEL_BUFFERS = 8, 12
_SUBGRAPH_TENSORS, _SUBGRAPH_OPERATORS = 4, 10
_TENSOR_SHAPE, _TENSOR_TYPE, _TENSOR_BUFFER = 4, 6, 8
_OPERATOR_INPUTS, _OPERATOR_OUTPUTS = 6, 8
_BUFFER_DATA = 4
_FLOAT16 = 1
_TYPES = flatbuffers.number_types


def _list_tables(table: Table, field: int) -> list[Table]:
    start, count = table.Vector(table.Offset(field)), table.VectorLen(table.Offset(field))
    return [Table(table.Bytes, table.Indirect(start + 4 * index)) for index in range(count)]


def _read_integers(table: Table, field: int) -> list[int]:
    return table.GetVectorAsNumpy(_TYPES.Int32Flags, table.Offset(field)).tolist()


def _iterate_weights(content: bytes) -> Iterator[list[np.ndarray]]:
    """Yields the weights of each operator that has any, in execution order.

    A weight is a float16 constant, which reaches its operator through a dequantize operator.
    """
    model = Table(content, int.from_bytes(content[:4], "little"))
    graph, buffers = _list_tables(model, _MODEL_SUBGRAPHS)[0], _list_tables(model, _MODEL_BUFFERS)
    tensors, dequantized = _list_tables(graph, _SUBGRAPH_TENSORS), {}
    for operator in _list_tables(graph, _SUBGRAPH_OPERATORS):
        inputs = _read_integers(operator, _OPERATOR_INPUTS)
        tensor = tensors[inputs[0]]
        if tensor.GetSlot(_TENSOR_TYPE, 0, _TYPES.Int8Flags) == _FLOAT16:
            buffer = buffers[tensor.GetSlot(_TENSOR_BUFFER, 0, _TYPES.Uint32Flags)]
            values = buffer.GetVectorAsNumpy(_TYPES.Uint8Flags, buffer.Offset(_BUFFER_DATA))
            (output,) = _read_integers(operator, _OPERATOR_OUTPUTS)
            dequantized[output] = values.view("<f2").reshape(_read_integers(tensor, _TENSOR_SHAPE))
        elif weights := [dequantized[index] for index in inputs if index in dequantized]:
            yield weights


def _convert_layout(layer: keras.Layer, weight: np.ndarray) -> np.ndarray:
    if weight.ndim == 4:  # Depthwise kernels are (1, h, w, out), and others (out, h, w, in).
        is_depthwise = getattr(layer, "groups", 1) > 1
        return weight[:, :, :, None] if is_depthwise else weight.transpose(1, 2, 3, 0)[None]
    return weight.T if weight.ndim == 2 else weight.ravel()


def load_tflite_weights(layers: Sequence[keras.Layer], content: bytes, name: str) -> None:
    """Assigns every weight of `content` to `layers`, which are in the order of its operators.

    Raises:
        WeightsError: If the number of weights or any shape differs.
    """
    layers, operators = [x for x in layers if x.weights], list(_iterate_weights(content))
    if len(layers) != len(operators):
        raise WeightsError(f"{name}: expected {len(layers)} layers. Received: {len(operators)}")
    for layer, weights in zip(layers, operators, strict=True):
        values = [_convert_layout(layer, weight).astype("float32") for weight in weights]
        expected, actual = ([tuple(x.shape) for x in xs] for xs in (layer.weights, values))
        if expected != actual:
            raise WeightsError(f"{name}: {layer.name} has shapes {expected}. Received: {actual}")
        layer.set_weights(values)
