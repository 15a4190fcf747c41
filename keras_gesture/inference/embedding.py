"""From one video to a model's input, and to its pooled features."""

import weakref

import keras
import numpy as np

from keras_gesture.data.recording import Clip
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.graph.transforms import ensure_built, flatten_model
from keras_gesture.inference import predict
from keras_gesture.metadata import clip_of
from keras_gesture.utils.types import Tensor

# A feature model shares its layers with its key, so it stays current when the weights change.
_feature_models = weakref.WeakKeyDictionary[keras.Model, keras.Model]()


def prepare_input(model: keras.Model, video: predict.VideoInput) -> np.ndarray | Clip:
    """Decodes and samples one video into the input of a model, as `kg.predict` does.

    Args:
        model: A classifier or a backbone. Its `ClipSpec` determines how the video is sampled.
        video: A video in any format that `kg.predict` accepts.

    Returns:
        A batch of one clip, with raw values of shape `(1, frames, height, width, channels)`. For a
        model with several modalities, a dict of those by modality.

    Raises:
        TypeError: If `model` is not a Keras model.
        ValueError: If `model` has no `ClipSpec`, or `video` cannot be decoded.
        OSError: If `video` cannot be opened.

    Example:

    >>> model = kg.applications.load("gesturenet")
    >>> batch = kg.prepare_input(model, np.zeros((9, 48, 64, 3), "uint8"))
    >>> batch.shape, tuple(model(batch).shape)
    ((1, 16, 64, 64, 3), (1, 12))
    """
    predict.check_model(model)
    recording = predict.open_recording(video, clip_of(ensure_built(model)))
    return predict.stack_clips(model, [recording.read_center_clip()])


def embed(model: keras.Model, video: predict.VideoInput) -> np.ndarray:
    """Returns the pooled features of one video.

    The features of a classifier are the input of its `logits` layer, or else of its last `Dense`
    layer. With one head per stream, as in late fusion, they are concatenated. The features of a
    backbone are its output. A feature map is averaged over time and space.

    Args:
        model: A classifier or a backbone, either Functional or Sequential.
        video: A video in any format that `kg.predict` accepts.

    Returns:
        A float32 vector, which is not normalized.

    Raises:
        TypeError: If `model` is not a Keras model.
        ValueError: If the features of `model` cannot be located, or `video` cannot be decoded.
        OSError: If `video` cannot be opened.

    Example:

    >>> model = kg.applications.load("gesturenet")
    >>> kg.embed(model, np.zeros((9, 48, 64, 3), "uint8")).shape
    (256,)
    """
    batch = prepare_input(model, video)
    if model not in _feature_models:
        _feature_models[model] = _build_feature_model(model)
    maps = keras.tree.flatten(_feature_models[model].predict_on_batch(batch))
    return np.concatenate([x.astype("float32").reshape(-1, x.shape[-1]).mean(0) for x in maps])


def _build_feature_model(model: keras.Model) -> keras.Model:
    graph = flatten_model(model)
    features = _find_head_inputs(graph) if _is_classifier(model) else graph.output
    return accelerate(keras.Model(graph.input, features))


def _is_classifier(model: keras.Model) -> bool:
    try:
        return bool(predict.get_labels(model))
    except ValueError:
        return False


def _find_head_inputs(model: keras.Model) -> list[Tensor]:
    """Returns the inputs of the layers that compute the logits."""
    heads = [x for x in model.layers if x.name.split("_")[-1] == "logits"]
    heads = heads or [x for x in model.layers if isinstance(x, keras.layers.Dense)][-1:]
    if not heads:
        raise ValueError(f"{model.name!r} has no `Dense` layer and no layer named 'logits'.")
    return [head.input for head in heads]
