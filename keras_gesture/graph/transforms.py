"""Creates copies of a model with modified layers or structure."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_gesture import compat
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.metadata import clip_of


def clone_with_replacements(
    model: keras.Model,
    replace_layer: Callable[[keras.Layer], keras.Layer | None],
    new_weights: Sequence[keras.Layer] = (),
) -> keras.Model:
    """Returns an accelerated copy of `model`, with some layers replaced.

    Args:
        model: A Functional or Sequential model.
        replace_layer: Returns a layer's replacement, or None to clone it. The layer's weights are
            copied to the leading weights of its replacement.
        new_weights: The layers of `model` whose weights are not copied.
    """
    pairs = []

    def clone_layer(layer: keras.Layer) -> keras.Layer:
        if not isinstance(layer, keras.Layer):  # An operation such as `x * 2` has no state.
            return layer
        pairs.append((layer, replace_layer(layer) or type(layer).from_config(layer.get_config())))
        return pairs[-1][1]

    result = keras.models.clone_model(model, clone_function=clone_layer, recursive=True)
    for old, new in pairs:
        if old not in new_weights:
            _copy_weights(old, new)
    return accelerate(result)


def _copy_weights(source: keras.Layer, target: keras.Layer) -> None:
    """Copies weights in order, merging a LoRA adapter into the kernel if `target` has none."""
    values = source.weights
    if getattr(source, "lora_enabled", False) and not getattr(target, "lora_enabled", False):
        values = [x for x in values if not x.name.startswith("lora_")]
        values[0] = source.kernel if "kernel" in values[0].name else values[0]
    for value, variable in zip(values, target.weights, strict=False):
        variable.assign(value)


def remove_lora(config: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if not key.startswith("lora_")}


def ensure_built(model: keras.Model) -> keras.Model:
    """Builds a Sequential model that has no `Input`, using the shape in its `ClipSpec`."""
    if isinstance(model, keras.Sequential) and not model.built:
        clip = clip_of(model)
        model.build((None, *clip.shape(clip.modalities[0])))
    return model


def flatten_model(model: keras.Model) -> keras.Model:
    """Returns `model` as a Functional model for inference, in which each layer is called once.

    The result shares its weights with `model`. Repeated layer names get a numeric suffix.
    """
    graph, counts = compat.get_functional(ensure_built(model)), Counter[str]()
    is_flat = not any(compat.get_functional(x) or compat.count_calls(x) > 1 for x in model.layers)
    if graph is None or (is_flat and graph is model):
        return model

    def inline(operation: Any) -> Any:
        if nested := compat.get_functional(operation):
            return lambda inputs, **_: compat.run_graph(nested, inputs, inline)
        counts[name := operation.name] += 1
        return compat.alias_operation(operation, f"{name}_{n}" if (n := counts[name]) > 1 else name)

    inputs = keras.tree.map_structure(
        lambda x: keras.Input(batch_shape=x.shape, dtype=x.dtype, name=x.name), graph.input
    )
    return accelerate(keras.Model(inputs, inline(model)(inputs), name=model.name))


def cast_to_float32(model: keras.Model) -> keras.Model:
    """Returns a flat model that computes in float32; `model` itself if it already is one."""
    model = flatten_model(model)
    if all(layer.compute_dtype == "float32" for layer in model.layers):
        return model
    return clone_with_replacements(
        model, lambda x: type(x).from_config(x.get_config() | {"dtype": "float32"})
    )
