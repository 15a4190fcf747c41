"""Trains the live detector of HandNet's vocabulary on streams of synthetic landmarks."""

from collections.abc import Iterator

import keras
import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic.gestures import BACKGROUND
from keras_gesture.data.synthetic.landmarks import POSE_LABELS, VOCABULARY, generate_batch
from keras_gesture.data.synthetic.landmarks.motions import FINGER_CIRCLES, MOTIONS, SWIPES
from keras_gesture.layers.detector_record import DetectorRecord, attach_detector
from keras_gesture.training import detector_network
from keras_gesture.training.detector_calibration import select_thresholds
from keras_gesture.training.detector_clips import NO_GESTURE, ObservedClip
from keras_gesture.training.detector_examples import observe_sequences
from keras_gesture.training.detector_streams import StreamBuilder
from keras_gesture.utils.logging import track_progress

IS_POSE = np.isin(VOCABULARY, POSE_LABELS)
_CLIPS_PER_ROUND, _STREAMS_PER_ROUND, _STEPS_PER_ROUND = 3000, 768, 1500
_REPLAYED_ROUND_COUNT, _CALIBRATION_STREAM_COUNT = 3, 128
_PEAK_LEARNING_RATE = 4e-3
_MIN_STROKE_EXTENT = 1.4  # In palm sizes. A smaller motion is too like a fidget.
_SUSTAINED_MOTIONS = "hold", "wave", *FINGER_CIRCLES
# The range of seconds that a motion lasts, before the stream varies its speed.
_SECONDS = dict.fromkeys(SWIPES, (0.4, 2.4)) | {"hold": (0.7, 2.2), "wander": (1, 3)}
_DEFAULT_SECONDS = 1, 4


def _generate_clips(count: int, rng: Generator) -> Iterator[ObservedClip]:
    batch = generate_batch(count, int(rng.integers(2**31)))
    for index, observations in enumerate(observe_sequences(list(batch.clips))):
        name, motion = VOCABULARY[batch.attributes.label[index]], batch.attributes.motion[index]
        label = NO_GESTURE if name == BACKGROUND else VOCABULARY.index(name)
        fractions = (np.arange(len(observations)) + 0.5) / len(observations)
        rows = (fractions * batch.timing.tracked_counts[index]).astype(int)
        activity, progress = batch.timing.activity[index, rows], batch.timing.progress[index, rows]
        is_sustained = MOTIONS[motion] in _SUSTAINED_MOTIONS
        span = np.interp([0.03, 0.96], progress + 1e-6 * fractions, fractions)
        share = (activity > 0.9).mean() if is_sustained else span[1] - span[0]
        limits = np.log(_SECONDS.get(MOTIONS[motion], _DEFAULT_SECONDS))
        seconds = np.exp(rng.uniform(*limits)) / max(share, 0.3)
        if label == NO_GESTURE:
            yield ObservedClip(observations, seconds, label, (0, seconds))
        elif is_sustained:
            is_moving = (progress > 0.02) & (progress < 0.98) | IS_POSE[label]
            yield ObservedClip(
                observations, seconds, label, key_weights=activity**2 * is_moving, allowed=IS_POSE
            )
        else:
            clip = ObservedClip(
                observations, seconds, label, tuple(span * seconds), allowed=IS_POSE
            )
            path = clip.get_path()[(fractions >= span[0]) & (fractions <= span[1])]
            if len(path) and np.ptp(path, axis=0).max() >= _MIN_STROKE_EXTENT:
                yield clip


def create_stream_builder(clip_count: int, rng: Generator) -> StreamBuilder:
    """Returns a builder of streams from new clips. Labels that idle hands resemble are frequent."""
    clips = list(_generate_clips(clip_count, rng))
    frequencies = np.where(np.isin(VOCABULARY, [*SWIPES, "fist"]), 3, 1)
    return StreamBuilder(clips, IS_POSE, rng, frequencies)


def _train_network(round_count: int, seed: int) -> list[np.ndarray]:
    """Returns the network's weights. Each round trains on new streams and on recent ones."""
    rng, rounds = np.random.default_rng(seed), []
    weights = detector_network.initialize_weights(len(VOCABULARY), rng)
    trainer = detector_network.NetworkTrainer(weights)
    schedule = detector_network.schedule_rates(_PEAK_LEARNING_RATE, round_count * _STEPS_PER_ROUND)
    for rates in track_progress(np.split(schedule, round_count), "Training the detector"):
        builder = create_stream_builder(_CLIPS_PER_ROUND, rng)
        rounds.append(detector_network.sample_frames(builder, _STREAMS_PER_ROUND, rng))
        rounds = rounds[-_REPLAYED_ROUND_COUNT:]
        weights = trainer.train(detector_network.Frames.concatenate(rounds), rates, rng)
    return weights


def add_pretrained_detector(model: keras.Model, round_count: int, seed: int) -> None:
    """Trains a detector, and stores it in `model`."""
    weights = tuple(_train_network(round_count, seed))
    rng = np.random.default_rng([seed, 1])
    builder = create_stream_builder(_CLIPS_PER_ROUND, rng)
    streams = detector_network.sample_streams(builder, _CALIBRATION_STREAM_COUNT)
    thresholds = select_thresholds(weights, IS_POSE, streams)
    attach_detector(model, DetectorRecord(weights, thresholds, IS_POSE))
