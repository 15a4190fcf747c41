"""Runs the matched layer patterns of a Functional graph as native ops."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from keras_gesture import compat
from keras_gesture.graph.patterns import ConvPattern, Graph, Pattern, PoolPattern
from keras_gesture.layers.convolution import GroupedConv3D
from keras_gesture.layers.preprocessing import MAX_SCALED_VALUE, Preprocessing
from keras_gesture.layers.reshaping import Halves, Interleave
from keras_gesture.modalities import get_modality_type
from keras_gesture.ops import cpu, dispatch
from keras_gesture.ops.cpu.steps import Step
from keras_gesture.ops.geometry import Window
from keras_gesture.utils.types import Shape, Tensor

FusedCalls = dict[keras.Layer, Callable[..., Tensor]]


def build_fused_calls(model: keras.Model) -> FusedCalls:
    """Returns the functions that replace some layers during one forward pass of `model`."""
    graph = Graph(model)
    calls: FusedCalls = {}
    for patterns in graph.find_pipelines():
        layers = [layer for pattern in patterns for layer in pattern.layers]
        calls |= _defer_to_last_layer(layers, _FusedPipeline(patterns))
    for interleave in filter(graph.has_two_equal_shapes, graph.find_layers(Interleave)):
        split = graph.get_sole_consumer(interleave, Halves)
        is_even = graph.get_inputs(interleave)[0].shape[-1] % 2 == 0
        layers = [interleave, split] if split and is_even else [interleave]
        op = partial(cpu.get_fused_ops().interleave, parts=len(layers))
        calls |= _defer_to_last_layer(layers, op)
    for layer in graph.find_layers(Preprocessing):
        if graph.get_inputs(layer)[0].shape[-1] in (1, 3):
            calls[layer] = partial(_preprocess, layer)
    return calls


def _defer_to_last_layer(layers: list[keras.Layer], run: Callable[..., Tensor]) -> FusedCalls:
    """Makes all but the last layer return None. The last calls `run` on their external inputs."""
    external_inputs: list[Tensor] = []

    def collect(is_last: bool, inputs: Any, **_: None) -> Tensor:
        tensors = (x for x in keras.tree.flatten(inputs) if x is not None)
        external_inputs.extend(keras.ops.cast(x, "float32") for x in tensors)
        return run(*external_inputs) if is_last else None

    return {layer: partial(collect, layer is layers[-1]) for layer in layers}


def _preprocess(layer: Preprocessing, inputs: Tensor) -> Tensor:
    """Bypasses the model's own cast from uint8: the op accepts uint8, which needs no gradient."""
    x, scope = inputs, tf.get_current_name_scope()
    is_autocast = scope and x.op.type == "Cast" and x.op.name.startswith(f"{scope}/")
    is_uint8 = is_autocast and x.op.inputs[0].dtype == tf.uint8
    is_rgb = get_modality_type(layer.modality) == "rgb"
    if not is_rgb:
        x = layer.levels(x)
    elif is_uint8:
        x = x.op.inputs[0]
    else:  # The first frame usually shows that a clip is unscaled, which saves three passes.
        is_unscaled = tf.reduce_all(tf.reduce_max(x[:, 0], (1, 2, 3)) > MAX_SCALED_VALUE)
        x = tf.cond(is_unscaled, lambda: tf.cast(inputs, "float32"), lambda: layer.levels(inputs))
    return cpu.get_fused_ops().normalize(x, layer.mean, [1 / std for std in layer.std])


class _FusedPipeline(keras.Layer):
    """Runs fused patterns. It is a layer so that Keras passes it the `training` argument."""

    def __init__(self, patterns: Sequence[Pattern]) -> None:
        super().__init__(name=patterns[0].layers[0].name, dtype="float32")
        self._get_patterns = lambda: patterns  # A closure, so Keras does not track the layers.

    @dispatch.disable_autograph
    def call(self, x: Tensor, shortcut: Tensor = None, training: Any = None) -> Tensor:
        patterns: Any = self._get_patterns()  # Only a `ConvPattern` has a shortcut.
        if shortcut is None or _compute_clip_shape(patterns, x) == tuple(shortcut.shape[1:]):
            return _run_pipeline(patterns, x, shortcut, training)
        # Dimensions that were unknown at build time may require broadcasting.
        *leading, last = patterns
        y = _run_pipeline([*leading, ConvPattern(last.conv, last.norm)], x, None, training)
        return last.relu(y + shortcut) if last.relu else y + shortcut


def _compute_clip_shape(patterns: Sequence[Pattern], x: Tensor) -> Shape | None:
    """Returns the output shape without the batch axis, or None if it is not static."""
    shape = tuple(x.shape)
    for layer in (layer for p in patterns for layer in p.layers if layer is not p.add):
        shape = layer.compute_output_shape(shape)
    return None if None in shape[1:] else shape[1:]


def _run_pipeline(patterns: list[Pattern], x: Tensor, shortcut: Tensor, training: bool) -> Tensor:
    *leading, last = patterns
    if last.is_streamable and not (training or compat.is_recording_gradients()):
        return cpu.get_fused_ops().run_pipeline(list(map(_to_step, patterns)), x, shortcut)
    for pattern in leading:
        x = _run_pattern(pattern, x, None, training)
    return _run_pattern(last, x, shortcut, training)


def _run_pattern(pattern: Pattern, x: Tensor, shortcut: Tensor, training: bool) -> Tensor:
    fused = cpu.get_fused_ops()
    if isinstance(pattern, PoolPattern):
        return fused.max_pool(pattern.window, x)
    conv, norm = pattern.conv, pattern.norm
    is_regular = type(conv) is GroupedConv3D
    if norm and training and norm.trainable:
        fuses_bias = is_regular and conv.use_bias
        x = fused.run_step(_to_step(ConvPattern(conv)), x) if fuses_bias else conv(x)
        options = norm.epsilon, norm.momentum, shortcut, pattern.activation
        y, mean, variance = fused.batch_norm(x, _get_norm_weights(norm), *options)
        norm.moving_mean.assign(mean)
        norm.moving_variance.assign(variance)
        return y
    if is_regular:
        return fused.run_step(_to_step(pattern), x, shortcut)
    # A deformable convolution's epilogue runs on an identity convolution.
    window, ones = Window.create(1, 1, "valid", 1), tf.ones((1, 1, 1, 1, conv.filters))
    epilogue = dataclasses.replace(_to_step(pattern), window=window, kernel=ones, bias=None)
    return fused.run_step(epilogue, conv(x), shortcut)


def _to_step(pattern: Pattern) -> Step:
    if isinstance(pattern, PoolPattern):
        return Step(pattern.window)
    conv, norm = pattern.conv, pattern.norm
    weights, epsilon = (_get_norm_weights(norm), norm.epsilon) if norm else ((), 0.0)
    return Step(conv.window, conv.kernel, conv.bias, weights, epsilon, pattern.activation)


def _get_norm_weights(norm: Any) -> list[Tensor]:
    return [norm.gamma, norm.beta, norm.moving_mean, norm.moving_variance]
