"""Trains GestureNet's last stage, the classifier, which maps a hand track to a gesture.

Most inputs are ground-truth tracks with simulated tracking errors, since those need no rendering.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np
from numpy.random import Generator

import keras_gesture as kg
from applications.gesturenet import data, loop
from applications.gesturenet.parallel import generate_in_processes
from keras_gesture.applications.builder import Builder
from keras_gesture.applications.gesturenet import CLIP, encode_trajectory
from keras_gesture.applications.registry import get_endpoint
from keras_gesture.data.synthetic.gestures import BACKGROUND, VOCABULARY
from keras_gesture.layers.tracking import CURL_COLUMNS, SIZE_COLUMNS, TRACK_WIDTH, X_COLUMNS
from keras_gesture.utils.filesystem import atomic_path
from keras_gesture.utils.logging import track_progress

_BATCH_SIZE, _CHUNK_SIZE = 256, 32
# Procedural gestures are labeled as background, with a low weight: a few resemble named gestures.
_PROCEDURAL_WEIGHT = 0.25


class TrackSet(NamedTuple):
    """Tracks `(count, frames, TRACK_WIDTH)`, and their class indices from `data.sample_class`."""

    tracks: np.ndarray
    labels: np.ndarray


def load_or_generate_tracks(
    path: Path, count: int, seed: int, model: keras.Model | None = None
) -> TrackSet:
    """Returns ground-truth tracks, or those that `model` predicts. They are cached in `path`."""
    if not path.exists():
        modalities = kg.clip_of(model).modalities if model else ("rgb",)
        tracker = model and keras.Model(model.input, get_endpoint(model, "track").output)
        chunk_size, tracks, labels = min(count, _CHUNK_SIZE), [], []
        generate = partial(data.generate_gesture_batch, chunk_size, modalities, model is not None)
        seeds = [[seed, 1, index] for index in range(-(-count // chunk_size))]
        batches = generate_in_processes(generate, seeds)
        for batch in track_progress(batches, "Generating tracks", len(seeds)):
            if tracker:
                batch["track"] = tracker.predict_on_batch(data.select_inputs(batch, modalities))
            tracks.append(batch["track"])
            labels.append(batch["label"])
        with atomic_path(path) as temporary_path:
            np.savez(temporary_path, tracks=np.concatenate(tracks), numbers=np.concatenate(labels))
    with np.load(path) as saved:
        return TrackSet(saved["tracks"], saved["numbers"])


def add_tracking_errors(tracks: np.ndarray, rng: Generator) -> np.ndarray:
    """Returns `tracks` with simulated noise, missed detections, outliers and bias."""
    count, frames = tracks.shape[:2]
    visible, xy, curls, size = np.split(
        tracks, [X_COLUMNS.start, CURL_COLUMNS.start, SIZE_COLUMNS.start], axis=-1
    )

    def log_uniform(low: float, high: float) -> np.ndarray:
        return np.exp(rng.uniform(np.log(low), np.log(high), (count, 1, 1)))

    def sample_noise(columns: int) -> np.ndarray:
        """Returns Gaussian noise that is correlated between adjacent frames."""
        white = rng.standard_normal((count, frames + 2, columns), "float32")
        return 0.75 * white[:, 1:-1] + 0.45 * (white[:, 2:] + white[:, :-2])

    def sample_frame_mask(max_rate: float) -> np.ndarray:
        return rng.random((count, frames, 1)) < max_rate * rng.random((count, 1, 1)) ** 4

    logit_noise = log_uniform(0.3, 3) * (0.7 * sample_noise(1) + 0.7 * sample_noise(3))
    logits = (2 * visible - 1) * log_uniform(2, 7) - logit_noise
    visible = 1 / (1 + np.exp(4 * visible * sample_frame_mask(0.4) - logits))
    jitter = log_uniform(0.002, 0.02) * (sample_noise(6) + sample_noise(2).repeat(3, -1))
    xy = xy.clip(-0.05, 1.05) + jitter
    outliers = rng.random((count, 1, 2)).repeat(3, -1) + 0.04 * sample_noise(6)
    xy += sample_frame_mask(0.2) * rng.random((count, frames, 1)) * (outliers - xy)
    curls = 0.5 + (curls - 0.5) * log_uniform(0.35, 1)
    curls += log_uniform(0.02, 0.15) * (sample_noise(5) + sample_noise(1))
    mean_size = size.mean(axis=1, keepdims=True)
    size = mean_size + (size - mean_size) * log_uniform(0.6, 1.1)
    size += log_uniform(0.01, 0.07) * sample_noise(1)
    size += rng.normal(0, 0.15, (count, 1, 1))
    return np.concatenate([visible, xy, curls, size], axis=-1, dtype="float32")


def equalize_class_priors(model: keras.Model, labels: np.ndarray) -> None:
    """Subtracts the log class frequencies, which favor the background, from the logits' bias."""
    counts = np.bincount(labels, minlength=len(VOCABULARY)) + 1.0
    named, procedural = np.split(counts, [len(VOCABULARY)])
    named[VOCABULARY.index(BACKGROUND)] += _PROCEDURAL_WEIGHT * procedural.sum()
    bias = model.get_layer("logits").bias
    bias.assign(bias - np.log(named / named.mean()).astype("float32"))


def build_classifier() -> keras.Model:
    """Builds the last stage and its head, with an auxiliary head over all gestures.

    The auxiliary head includes the procedural gestures. It takes L2-normalized features, which
    keeps similar gestures close by cosine distance, as few-shot learning requires.
    """
    track = keras.Input((CLIP.frames, TRACK_WIDTH))
    features = keras.layers.Flatten()(encode_trajectory(Builder(same_padding=True), track))
    logits = keras.layers.Dense(len(VOCABULARY), name="logits")(features)
    normalized = keras.layers.Rescaling(10.0)(keras.layers.UnitNormalization()(features))
    class_count = len(VOCABULARY) + data.PROCEDURAL_GESTURE_COUNT
    return keras.Model(track, (logits, keras.layers.Dense(class_count, name="every")(normalized)))


def train_classifier(
    model: keras.Model, truth: TrackSet, predicted: TrackSet | None, *, seed: int, **options: Any
) -> None:
    """Trains a model from `build_classifier`. `predicted` tracks fill a quarter of each batch."""

    def sample_batch(step: int) -> tuple[Any, ...]:
        rng = np.random.default_rng([seed, 2, step])
        rows = rng.integers(len(truth.tracks), size=_BATCH_SIZE)
        tracks, labels = add_tracking_errors(truth.tracks[rows], rng), truth.labels[rows]
        if predicted:
            rows = rng.integers(len(predicted.tracks), size=_BATCH_SIZE // 4)
            tracks[: len(rows)] = predicted.tracks[rows]
            labels[: len(rows)] = predicted.labels[rows]
        is_procedural = labels >= len(VOCABULARY)
        named_labels = np.where(is_procedural, VOCABULARY.index(BACKGROUND), labels)
        sample_weights = np.where(is_procedural, _PROCEDURAL_WEIGHT, 1), np.ones(_BATCH_SIZE)
        return tracks, (named_labels, labels), sample_weights

    def iterate_batches(initial_step: int) -> Iterator[tuple[Any, ...]]:
        return (sample_batch(step) for step in itertools.count(initial_step))

    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    loop.train(model, (loss, loss), iterate_batches, **options)
