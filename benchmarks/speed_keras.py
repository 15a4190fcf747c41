"""Whole-model jobs on Keras, and the serialization from which `torch_model` rebuilds a model."""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

import keras_gesture as kg
from benchmarks.harness import read_memory_mb, record_seconds
from benchmarks.zoo_keras import build_model

_IMPORT_MB = read_memory_mb("VmRSS")


def _generate_clips(model: keras.Model, batch_size: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [rng.integers(0, 256, (batch_size, *x.shape[1:]), "uint8") for x in model.inputs]


def _pack_inputs(model: keras.Model, batch_size: int, clips: Sequence[np.ndarray]) -> Any:
    return keras.tree.pack_sequence_as(model.input, [x[:batch_size] for x in clips])


def _calibrate_batch_norm(model: keras.Model, inputs: Any) -> None:
    """Sets the moving statistics from `inputs`. With the defaults, values explode or vanish."""
    norms = [x for x in model.layers if isinstance(x, keras.layers.BatchNormalization)]
    momenta = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = 0.0
    tf.function(lambda x: model(x, training=True), autograph=False)(inputs)
    for norm, momentum in zip(norms, momenta, strict=True):
        norm.momentum = momentum
        norm.moving_variance.assign(norm.moving_variance + 0.1 * np.mean(norm.moving_variance))


def _list_names(tensors: Any) -> list[str]:
    return [x.name for x in keras.tree.flatten(tensors)]


def write_model(directory: str, name: str, size: Sequence[int], batch_size: int) -> None:
    """Writes a model, its graph and weights for PyTorch, input clips, and the expected scores."""
    keras.utils.set_random_seed(0)
    model = build_model(name, size)
    clips = _generate_clips(model, batch_size)
    _calibrate_batch_norm(model, _pack_inputs(model, 1, clips))
    layers = [
        {
            "class_name": type(layer).__name__,
            "config": layer.get_config(),
            "inputs": _list_names(layer.input),
            "outputs": _list_names(layer.output),
            "shape": keras.tree.flatten(layer.input)[0].shape,
            "weights": [weight.path for weight in layer.weights],
        }
        for layer in model.layers
        if not isinstance(layer, keras.layers.InputLayer)
    ]
    graph = {"inputs": _list_names(model.inputs), "layers": layers}
    kg.weights.save_model(model, f"{directory}/model.keras")
    Path(directory, "graph.json").write_text(json.dumps(graph))
    np.savez(f"{directory}/weights.npz", **{weight.path: weight for weight in model.weights})
    np.savez(f"{directory}/clips.npz", *clips)
    np.save(f"{directory}/scores.npy", model.predict_on_batch(_pack_inputs(model, 1, clips)))


def _compile_model(model: keras.Model) -> None:
    model.compile(keras.optimizers.SGD(1e-5, momentum=0.9), "sparse_categorical_crossentropy")


@functools.cache
def _load_model(directory: str) -> keras.Model:
    return kg.applications.load(f"{directory}/model.keras")


def build_workload(directory: str, batch_size: int, training: bool) -> Callable[[], Any]:
    model = _load_model(directory)
    inputs = _pack_inputs(model, batch_size, list(np.load(f"{directory}/clips.npz").values()))
    if not training:
        return lambda: model.predict_on_batch(inputs)
    _compile_model(model)
    return lambda: model.train_on_batch(inputs, np.arange(batch_size))


def read_peak_mb() -> float:
    """Returns the peak resident memory since the last warm-up, excluding that of the imports."""
    return read_memory_mb("VmHWM") - _IMPORT_MB


def measure_first_calls(
    directory: str, name: str, size: Sequence[int], batch_size: int
) -> list[float]:
    """Returns the seconds to build, to predict and to train the first time, to save and to load."""
    seconds: list[float] = []
    with record_seconds(seconds):
        model = build_model(name, size)
    clips = _generate_clips(model, batch_size)
    with record_seconds(seconds):
        model.predict_on_batch(_pack_inputs(model, 1, clips))
    _compile_model(model)
    with record_seconds(seconds):
        model.train_on_batch(_pack_inputs(model, batch_size, clips), np.arange(batch_size))
    with record_seconds(seconds):
        kg.weights.save_model(model, f"{directory}/model.keras")
    with record_seconds(seconds):
        kg.applications.load(f"{directory}/model.keras")
    return seconds
