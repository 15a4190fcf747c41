"""Evaluates GestureNet on held-out synthetic clips."""

from typing import Any

import keras
import numpy as np

import keras_gesture as kg
from applications.gesturenet import data
from keras_gesture.applications.registry import get_endpoint
from keras_gesture.data.synthetic import VOCABULARY
from keras_gesture.inference.predict import stack_clips
from keras_gesture.layers.tracking import X_COLUMNS, Y_COLUMNS
from keras_gesture.training import Report

_TEST_SEED = 2**40


def evaluate_on_synthetic_clips(model: keras.Model, clips_per_class: int) -> dict[str, Any]:
    """Returns `Report.to_dict()`, plus the median `fingertip_error` as a fraction of the frame."""
    probe = keras.Model(model.input, (model.output, get_endpoint(model, "track").output))
    spec, rng, scores, errors = kg.clip_of(model), np.random.default_rng(_TEST_SEED), [], []
    for _ in range(clips_per_class):
        scenes = [data.sample_scene(name, spec.modalities, rng) for name in VOCABULARY]
        examples = [data.render_example(x, spec.frames, spec.modalities, rng) for x in scenes]
        inputs = stack_clips(model, [example.streams for example in examples])
        batch_scores, predicted = probe.predict_on_batch(inputs)
        expected = np.stack([example.track for example in examples])
        offsets = (predicted - expected)[..., [X_COLUMNS.start, Y_COLUMNS.start]]
        scores.append(batch_scores)
        errors.append(np.linalg.norm(offsets, axis=-1)[expected[..., 0] > 0])
    labels = np.tile(range(len(VOCABULARY)), clips_per_class)
    report = Report(VOCABULARY, np.concatenate(scores), labels)
    return report.to_dict() | {"fingertip_error": float(np.median(np.concatenate(errors)))}
