"""Gesture recognition in continuous video streams, and its evaluation metrics.

The names that need Keras are imported lazily, so that an exported recognizer runs without it.
"""

import importlib
from typing import TYPE_CHECKING, Any

from keras_gesture.runtime.outputs import Event, TrackedHand
from keras_gesture.streaming.sources import open_source

if TYPE_CHECKING:
    from keras_gesture.streaming.evaluation import evaluate
    from keras_gesture.streaming.metrics import StreamReport
    from keras_gesture.streaming.recognizer import Recognizer
    from keras_gesture.streaming.step import set_thresholds

__all__ = [
    "Event",
    "Recognizer",
    "StreamReport",
    "TrackedHand",
    "evaluate",
    "open_source",
    "set_thresholds",
]
_LAZY_MODULES = {
    "Recognizer": "recognizer",
    "StreamReport": "metrics",
    "evaluate": "evaluation",
    "set_thresholds": "step",
}


def __getattr__(name: str) -> Any:
    if name in _LAZY_MODULES:
        return getattr(importlib.import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
