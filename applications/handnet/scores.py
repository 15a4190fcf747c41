"""Evaluates HandNet on held-out synthetic clips."""

from typing import Any

import keras

from keras_gesture.data.synthetic.landmarks import VOCABULARY, generate_batch
from keras_gesture.training import Report

_TEST_SEED = 2**40


def evaluate_on_synthetic_clips(model: keras.Model, clip_count: int) -> dict[str, Any]:
    """Returns `Report.to_dict()` for clips with the class frequencies of the training data."""
    batch = generate_batch(clip_count, _TEST_SEED)
    scores = model.predict(batch.clips, batch_size=128, verbose=0)
    return Report(VOCABULARY, scores, batch.attributes.label).to_dict()
