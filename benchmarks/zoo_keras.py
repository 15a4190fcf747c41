"""Keras jobs for whole models and for the fusion block."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_gesture as kg


def build_model(name: str, size: Sequence[int]) -> keras.Model:
    """Builds a model by name, or a fusion named `backbone/pathway`. C3D takes at most 16 frames.

    Offsets are uniform in [-1, 1], so that sampling positions are fractional, as after training.
    """
    backbone, _, pathway = name.partition("/")
    shape = (min(size[0], 16) if name == "C3D" else size[0], *size[1:], 3)
    if pathway:
        model = kg.applications.Fusion(backbone, pathway=pathway, input_shape=shape, classes=249)
    else:
        model = kg.applications.get(name)(input_shape=shape, classes=249)
    for layer in model.layers:
        if isinstance(layer, kg.layers.DeformableConv3D):
            bias = layer.offset_conv.bias
            bias.assign(np.random.default_rng(0).uniform(-1, 1, bias.shape))
    return model


_get_model = functools.lru_cache(2)(build_model)


def build_predict_workload(name: str, size: Sequence[int]) -> Callable[[], Any]:
    model = _get_model(name, tuple(size))
    clip = np.random.default_rng(0).integers(0, 256, (1, *model.input_shape[1:]), "uint8")
    return lambda: model.predict_on_batch(clip)


def count_cost(name: str, size: Sequence[int]) -> tuple[int, int]:
    """Returns trainable parameters, and FLOPs (2 x multiply-adds) of conv and dense layers."""
    model = _get_model(name, tuple(size))
    flops = sum(
        2 * math.prod(layer.output.shape[1:-1]) * math.prod(weight.shape)
        for layer in model.layers
        for weight in layer.weights
        if weight.name == "kernel"
    )
    return sum(math.prod(weight.shape) for weight in model.trainable_weights), flops


def build_ctfb_workload(shape: Sequence[int], heads: int) -> Callable[[], Any]:
    layer, inputs = kg.layers.CTFB(heads), [tf.random.normal(shape) for _ in range(2)]
    dy = tf.random.normal(layer(inputs).shape)

    @tf.function(autograph=False)
    def step(inputs: Any, dy: Any) -> Any:
        sources = [*inputs, *(weight.value for weight in layer.trainable_weights)]
        return tf.gradients(layer(inputs, training=True), sources, dy)

    traced = step.get_concrete_function(inputs, dy)
    return lambda: traced(inputs, dy)


def build_ecsa_workload(shape: Sequence[int], heads: int) -> Callable[[], Any]:
    layer, x = kg.layers.ECSA(heads), tf.random.normal(shape)
    layer.build(shape)
    step = tf.function(lambda x: tf.gradients(layer(x), x, x)).get_concrete_function(x)
    return lambda: step(x)
