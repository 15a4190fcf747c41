"""A Keras 3 model zoo for gesture recognition in video.

Subpackages are imported lazily, so `import keras_gesture` loads neither Keras nor a backend.
"""

import importlib
from typing import TYPE_CHECKING, Any

import wrapt

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.metadata import class_names_of, clip_of

if TYPE_CHECKING:
    from keras_gesture import applications as applications
    from keras_gesture import data as data
    from keras_gesture import explain as explain
    from keras_gesture import hands as hands
    from keras_gesture import layers as layers
    from keras_gesture import ops as ops
    from keras_gesture import runtime as runtime
    from keras_gesture import streaming as streaming
    from keras_gesture import training as training
    from keras_gesture import weights as weights
    from keras_gesture.exporting import export as export
    from keras_gesture.inference.embedding import embed as embed
    from keras_gesture.inference.embedding import prepare_input as prepare_input
    from keras_gesture.inference.evaluate import evaluate as evaluate
    from keras_gesture.inference.predict import predict as predict
    from keras_gesture.training import finetune as finetune
    from keras_gesture.weights import push_to_hub as push_to_hub

__version__ = "0.5.0"

_PACKAGES = (
    "applications",
    "data",
    "explain",
    "hands",
    "layers",
    "ops",
    "runtime",
    "streaming",
    "training",
    "weights",
)
_FUNCTIONS = {
    "embed": "inference.embedding",
    "evaluate": "inference.evaluate",
    "export": "exporting",
    "finetune": "training",
    "predict": "inference.predict",
    "prepare_input": "inference.embedding",
    "push_to_hub": "weights",
}
__all__ = ["ClipSpec", "class_names_of", "clip_of", *_PACKAGES, *_FUNCTIONS]


def __getattr__(name: str) -> Any:
    if name in _PACKAGES:
        return importlib.import_module(f"{__name__}.{name}")
    if name in _FUNCTIONS:
        return getattr(importlib.import_module(f"{__name__}.{_FUNCTIONS[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)


# `keras.saving.load_model` needs the layers registered, in either import order.
wrapt.register_post_import_hook(lambda _: __getattr__("layers"), "keras")
