"""Folds batch normalization into the preceding convolution, for inference."""

import keras
import numpy as np

from keras_gesture.graph.patterns import Graph
from keras_gesture.graph.transforms import clone_with_replacements
from keras_gesture.layers.pooling import POOLING_OVERRIDES


def fold_batch_norm(
    kernel: np.ndarray, bias: np.ndarray | float, norm: list[np.ndarray], epsilon: float
) -> list[np.ndarray]:
    """Returns the folded kernel and bias. `norm` holds gamma, beta, mean and variance."""
    gamma, beta, mean, variance = norm
    scale = gamma / np.sqrt(variance + epsilon)
    return [kernel * scale, beta + (bias - mean) * scale]


def clone_for_inference(model: keras.Model) -> keras.Model:
    """Returns a float32 copy, with each batch norm folded into a convolution that only it reads."""
    patterns = Graph(model).find_conv_patterns()
    norms = {x.conv: x.norm for x in patterns if x.norm and not x.conv.lora_enabled}

    def replace_layer(layer: keras.Layer) -> keras.Layer:
        if layer in norms.values():
            return keras.layers.Identity(name=layer.name, dtype="float32")
        config = layer.get_config() | {"dtype": "float32"}
        config |= {"use_bias": True} if layer in norms else {}
        config |= {"unroll": True} if isinstance(layer, keras.layers.RNN) else {}
        if type(layer) in (keras.layers.MaxPooling3D, keras.layers.AveragePooling3D):
            return POOLING_OVERRIDES[type(layer).__name__].from_config(config)
        return type(layer).from_config(config)

    clone = clone_with_replacements(model, replace_layer, new_weights=list(norms))
    for conv, norm in norms.items():
        kernel, *other_weights = conv.get_weights()
        bias = other_weights.pop(0) if conv.use_bias else 0
        weights = fold_batch_norm(kernel, bias, norm.get_weights(), norm.epsilon)
        clone.get_layer(conv.name).set_weights([*weights, *other_weights])
    return clone
