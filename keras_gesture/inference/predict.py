"""Prediction on videos."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import batched, chain
from os import PathLike
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.catalog import UNTAGGED, Sample
from keras_gesture.data.readers.directories import ModalityFileResolver
from keras_gesture.data.recording import Clip, Recording
from keras_gesture.data.video import Source
from keras_gesture.graph.transforms import ensure_built
from keras_gesture.hand_files import HandsUnavailableError
from keras_gesture.inference.protocols import PROTOCOLS
from keras_gesture.layers.features import Abstain
from keras_gesture.metadata import class_names_of, clip_of, iterate_layers
from keras_gesture.modalities import CHANNELS
from keras_gesture.utils.concurrency import parallel_map
from keras_gesture.utils.logging import logger
from keras_gesture.utils.validation import check_choice, check_integer

VideoInput = Source | Mapping[str, Source] | Sample
_BATCH_PIXELS = 8 * 16 * 112 * 112
_MAX_BATCH_SIZE = 32
# A model that ends in one of these layers outputs features, not class scores.
_FEATURE_LAYER = re.compile(r"Pooling|Normalization|Flatten|Dropout|Concatenate|ReLU|LSTM|GRU")
_SCORE_ACTIVATIONS = "linear", "softmax", "log_softmax", "sigmoid"
_ABSTENTION_MARGIN = 0.15  # A fraction of the interval between the chance level and 1.


class Prediction(list[tuple[str, float]]):
    """A list of (label, score) pairs, sorted by descending score.

    Attributes:
        abstained: Whether the model recognized no gesture. All scores are then near chance level.
    """

    abstained = False

    def describe(self) -> str:
        """Formats the top label and its score for display."""
        return "no gesture recognized" if self.abstained else "{} ({:.0%})".format(*self[0])


def find_abstentions(model: keras.Model, scores: np.ndarray) -> np.ndarray:
    """Returns a mask of the rows of `scores` on which `model` abstains through `Abstain`."""
    chance = 1 / scores.shape[-1]
    can_abstain = any(isinstance(layer, Abstain) for layer in iterate_layers(model))
    return can_abstain & (scores.max(axis=-1) < chance + _ABSTENTION_MARGIN * (1 - chance))


def to_sample(video: VideoInput, resolver: ModalityFileResolver) -> Sample:
    """Converts `video` to a `Sample`. For a path, `resolver` finds the other modalities' files."""
    if isinstance(video, str | PathLike):
        return Sample(resolver.resolve(Path(video)))
    if not isinstance(video, Mapping):
        return video if isinstance(video, Sample) else Sample({UNTAGGED: video})
    if unknown := [key for key in video if key not in (UNTAGGED, *resolver.modalities, *CHANNELS)]:
        raise ValueError(f"`video` keys must be in {resolver.modalities}. Received: {unknown}")
    return Sample(video)


def open_recording(
    video: VideoInput, spec: ClipSpec, resolver: ModalityFileResolver | None = None
) -> Recording:
    """Opens the streams of `video`, and logs a warning if an optional one is missing."""
    sample = to_sample(video, resolver or ModalityFileResolver(spec.modalities))
    recording = Recording(sample, spec, allow_missing=spec.optional)
    if missing := " and ".join(recording.missing):
        logger.warning(f"{sample.name}: continuing without {missing}.")
    return recording


def stack_clips(model: keras.Model, clips: Sequence[Clip]) -> np.ndarray | Clip:
    """Stacks `clips` into the input structure of `model`: an array or a dict by modality."""
    batch = {name: np.stack([clip[name] for clip in clips]) for name in clips[0]}
    takes_dict = not isinstance(model, keras.Sequential) and isinstance(model.input, dict)
    return batch if takes_dict else next(iter(batch.values()))


def outputs_logits(model: keras.Model) -> bool:
    """Returns whether the outputs of `model` need a softmax to become probabilities."""
    activation = getattr(list(iterate_layers(model))[-1], "activation", None)
    return activation in (keras.activations.linear, keras.activations.log_softmax)


def check_model(model: Any) -> None:
    if not isinstance(model, keras.Model):
        raise TypeError(
            f"`model` must be a Keras model; see `kg.applications.load`. Received: model={model!r}"
        )


def get_labels(model: keras.Model) -> list[str]:
    """Returns the class names of a classifier, or the indices as strings if it has no names.

    Raises:
        TypeError: If `model` is not a Keras model.
        ValueError: If `model` outputs features instead of class scores.
    """
    check_model(model)
    if len(ensure_built(model).output_shape) != 2:
        raise ValueError(f"{model.name!r} has no classifier: output_shape={model.output_shape}.")
    *_, previous, last = iterate_layers(model)
    if getattr(previous, "activation", None) is keras.activations.softmax:
        last = previous  # Pooling after a softmax still gives class scores.
    activation = getattr(getattr(last, "activation", None), "__name__", "linear")
    if _FEATURE_LAYER.search(type(last).__name__) or activation not in _SCORE_ACTIVATIONS:
        raise ValueError(
            f"{model.name!r} has no classifier: its last layer, {last.name!r}, outputs features. "
            "Add a `Dense` layer, or end it with `kg.layers.Labels`."
        )
    return class_names_of(model) or [str(index) for index in range(model.output_shape[1])]


def score_videos(
    model: keras.Model, videos: Iterable[VideoInput], protocol: str
) -> Iterator[np.ndarray | Exception]:
    """Yields each video's scores averaged over its clips, or the error raised in reading it.

    Videos are prefetched in a thread pool, and clips are batched across videos.
    """
    check_choice("protocol", protocol, PROTOCOLS)
    spec = clip_of(model)
    resolver = ModalityFileResolver(spec.modalities)
    batch_size = _BATCH_PIXELS // (spec.frames * spec.size[0] * spec.size[1])

    def read_clips(video: VideoInput) -> Iterator[tuple[Clip | Exception, bool]]:
        """Yields (clip, is_last) for each clip of `video`, or (error, True) on failure."""
        try:
            recording = open_recording(video, spec, resolver)
            views = PROTOCOLS[protocol](spec, recording.length)
            for start in range(0, len(views), _MAX_BATCH_SIZE):
                clips = recording.read_clips(views[start : start + _MAX_BATCH_SIZE])
                yield from ((clip, n == len(views)) for n, clip in enumerate(clips, start + 1))
        except HandsUnavailableError:  # Not a per-video error.
            raise
        except (ValueError, OSError) as error:
            yield error, True

    prefetched = parallel_map(lambda items: chain([next(items)], items), map(read_clips, videos))
    clip_scores: list[np.ndarray] = []
    for batch in batched(chain.from_iterable(prefetched), min(max(batch_size, 1), _MAX_BATCH_SIZE)):
        outputs = iter(score_clips(model, [clip for clip, _ in batch if isinstance(clip, dict)]))
        for clip, is_last in batch:
            if isinstance(clip, dict):
                clip_scores.append(next(outputs))
            if is_last:
                yield clip if isinstance(clip, Exception) else np.mean(clip_scores, axis=0)
                clip_scores = []


def score_clips(model: keras.Model, clips: Sequence[Clip]) -> Iterable[np.ndarray]:
    """Returns the class probabilities of each clip. `clips` may be empty."""
    return score_batch(model, stack_clips(model, clips)) if clips else []


def score_batch(model: keras.Model, batch: Any) -> np.ndarray:
    """Returns class probabilities of shape `(batch, classes)`. Raises if any is not finite."""
    outputs = model.predict_on_batch(batch)
    if outputs_logits(model):
        outputs = keras.ops.convert_to_numpy(keras.ops.softmax(outputs))
    if not np.isfinite(outputs).all():
        raise ValueError(f"{model.name!r} outputs NaN or infinite scores: its training diverged.")
    return outputs


def predict_each(
    model: keras.Model, videos: Iterable[VideoInput], *, protocol: str = "center"
) -> Iterator[Prediction | Exception]:
    """Classifies many videos, with parallel decoding and batching across videos.

    Args:
        model: The classifier.
        videos: The videos, each in any format that `kg.predict` accepts.
        protocol: The clips whose scores are averaged for each video; see `kg.evaluate`.

    Yields:
        For each video in order, the result of `kg.predict`. For an unreadable video, the exception
        is yielded instead of raised.

    Example:

    >>> model = kg.applications.ResNet3D18(input_shape=(4, 32, 32, 3), classes=2)
    >>> videos = [np.zeros((9, 48, 64, 3), "uint8"), "missing.mp4"]
    >>> [type(result).__name__ for result in kg.training.predict_each(model, videos)]
    ['Prediction', 'FileNotFoundError']
    """
    labels = get_labels(model)
    for row in score_videos(model, videos, protocol):
        if isinstance(row, Exception):
            yield row
        else:
            order = np.argsort(-row, kind="stable")
            prediction = Prediction((labels[index], float(row[index])) for index in order)
            prediction.abstained = bool(find_abstentions(model, row))
            yield prediction


def predict(
    model: keras.Model, video: VideoInput, *, top: int | None = None, protocol: str = "center"
) -> Prediction:
    """Classifies one video.

    Args:
        model: The classifier. Its `ClipSpec` determines how the video is sampled.
        video: A video file, a directory of frames, or an array of shape
            `(frames, height, width, channels)`. For a fusion model, a dict of those by modality, or
            the path of any one of a sample's files.
        top: The number of labels to return. Defaults to all.
        protocol: The clips whose scores are averaged; see `kg.evaluate`.

    Returns:
        A list of (label, score) pairs, sorted by descending score. Its `abstained` attribute is
        true if the model recognized no gesture.

    Raises:
        ValueError: If `model` is not a classifier or `video` cannot be decoded.
        OSError: If `video` cannot be opened.

    Example:

    >>> model = kg.applications.ResNet3D18(input_shape=(4, 32, 32, 3), classes=["wave", "push"])
    >>> sorted(label for label, score in kg.predict(model, np.zeros((9, 48, 64, 3), "uint8")))
    ['push', 'wave']
    """
    (prediction,) = predict_each(model, [video], protocol=protocol)
    if isinstance(prediction, Exception):
        raise prediction
    if top is not None:
        del prediction[check_integer("top", top) :]
    return prediction
