"""GPU training jobs, on the active Keras backend."""

import functools
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

import keras_gesture as kg


@functools.cache
def _get_model(name: str) -> keras.Model:
    model = kg.applications.get(name)(input_shape=(32, 112, 112, 3), classes=27)
    model.compile(keras.optimizers.SGD(1e-4, 0.9), "sparse_categorical_crossentropy")
    return model


def build_workload(name: str, steps: int) -> Callable[[], Any]:
    clips = np.random.default_rng(0).integers(0, 256, (8 * steps, 32, 112, 112, 3), "uint8")
    labels = np.arange(len(clips)) % 27
    return lambda: _get_model(name).fit(clips, labels, batch_size=8, verbose=0)


def describe_implementation() -> str:
    return kg.ops.dispatch.get_fallback_reason() or "native"
