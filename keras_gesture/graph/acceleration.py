"""Installs layer fusion, the native optimizer update and the input checks on one model."""

from functools import partial
from typing import Any

import keras

from keras_gesture import compat
from keras_gesture.graph.input_checks import install_input_checks
from keras_gesture.layers.convolution import GroupedConv3D
from keras_gesture.ops import dispatch
from keras_gesture.ops.optimizer_step import create_native_view
from keras_gesture.utils.types import Tensor


def accelerate(model: keras.Model) -> keras.Model:
    """Speeds up a model's training and inference on a CPU, in place.

    When TensorFlow traces a float32 model, each `GroupedConv3D` or `DeformableConv3D` is fused with
    its batch normalization, shortcut and ReLU into one or two native ops. The update of Keras's
    Adam or SGD becomes one native op. The model's class, layers, weights, optimizer and saved file
    are unchanged. On every backend, `fit`, `evaluate` and `predict` also validate their data
    against the model's class names, sampling and pixel range.

    Models that `kg.applications` builds or loads are already accelerated. Call this on a model
    that you compose from their layers, or load with `keras.saving.load_model`.

    Args:
        model: The model to accelerate. Only Functional and Sequential models are fused.

    Returns:
        `model` itself.

    Example:

    >>> base = kg.applications.ShuffleNet3DV2(include_top=False, pooling="avg")
    >>> model = keras.Model(base.input, keras.layers.Dense(2)(base.output))
    >>> kg.layers.accelerate(model) is model
    True
    """
    # Methods are set on the instance, because the saved file would name a subclass.
    install_input_checks(model)
    if keras.backend.backend() == "tensorflow":
        model.train_step = partial(_run_train_step, model)
        if graph := compat.get_functional(model):
            compat.set_graph_runner(graph, partial(_run_graph, graph))
    return model


def _list_implementations(model: keras.Model) -> set[str]:
    return {layer.implementation for layer in model.layers if isinstance(layer, GroupedConv3D)}


def _run_train_step(model: keras.Model, data: Any) -> Any:
    optimizer = model.optimizer
    if _list_implementations(model).isdisjoint({"gather", "portable"}):
        vars(model)["optimizer"] = create_native_view(optimizer)
    try:
        return type(model).train_step(model, data)
    finally:
        vars(model)["optimizer"] = optimizer


def _run_graph(model: keras.Model, inputs: Any) -> Any:
    from keras_gesture.graph.fusion import build_fused_calls  # It imports TensorFlow.

    calls = build_fused_calls(model) if _can_fuse(model, keras.tree.flatten(inputs)[0]) else {}
    return compat.run_graph(model, inputs, lambda layer: calls.get(layer, layer))


def _can_fuse(model: keras.Model, x: Tensor) -> bool:
    import tensorflow as tf

    return (
        not tf.executing_eagerly()  # The patterns would have to be matched at every call.
        and bool(implementations := _list_implementations(model))
        and all(layer.dtype_policy.name == "float32" for layer in (model, *model.layers))
        and not dispatch.is_on_gpu(x)
        and all(dispatch.should_use_native(name, "float32", x) for name in implementations)
    )
