"""Keras layers, written in `keras.ops` so that they run on every backend, and `accelerate`."""

import importlib
from typing import Any

from keras_gesture.layers import (  # noqa: F401
    features,
    hand_descriptors,
    hand_geometry,
    palm,
    pooling,
    reshaping,
    sequences,
    tracking,
)
from keras_gesture.layers.attention import CTFB, ECSA
from keras_gesture.layers.convolution import DeformableConv3D, GroupedConv3D
from keras_gesture.layers.labels import Labels
from keras_gesture.layers.modality_dropout import ModalityDropout
from keras_gesture.layers.preprocessing import Preprocessing

__all__ = [
    "CTFB",
    "ECSA",
    "DeformableConv3D",
    "GroupedConv3D",
    "Labels",
    "ModalityDropout",
    "Preprocessing",
    "accelerate",
]


def __getattr__(name: str) -> Any:
    """Imports `accelerate` lazily, because `graph` imports this package."""
    if name == "accelerate":
        return importlib.import_module("keras_gesture.graph.acceleration").accelerate
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
