"""Trains the live detector of a probe model, from the same videos as its classifier."""

import dataclasses
from collections.abc import Sequence

import keras
import numpy as np
from numpy.random import Generator

from keras_gesture.applications.registry import load
from keras_gesture.detector.network import get_detector
from keras_gesture.layers.detector_record import DetectorRecord, attach_detector
from keras_gesture.training import detector_examples, detector_inputs, detector_network
from keras_gesture.training.detector_calibration import (
    StreamScores,
    score_streams,
    select_thresholds,
)
from keras_gesture.training.detector_clips import NO_GESTURE, ObservedClip
from keras_gesture.training.detector_examples import LandmarkClip
from keras_gesture.training.detector_network import Frames, sample_frames, sample_streams
from keras_gesture.training.detector_streams import StreamBuilder
from keras_gesture.training.hand_examples import find_lateral_pose_names
from keras_gesture.training.video_set import VideoSet
from keras_gesture.training.view_sampler import AugmentedViewSampler
from keras_gesture.utils.logging import logger
from keras_gesture.utils.progress import notify_progress

_STAGE = "Training the live detector"
_MAX_VIDEOS_PER_CLASS = 60
_GESTURES_PER_CLASS, _MIN_STREAM_COUNT, _MAX_STREAM_COUNT = 220, 128, 768
_STEPS_PER_STREAM, _HELD_OUT_STREAM_COUNT = 2.5, 32
_GESTURE_SECONDS_PER_STREAM, _PEAK_LEARNING_RATE = 18, 4e-3
_MIN_ACCURACY_WITHOUT_LANDMARKS = 0.75  # Below it, classifying whole segments does better.


def _load_pretrained_weights(class_count: int, rng: Generator) -> list[np.ndarray]:
    """Returns the weights of the bundled detector, with new outputs for the classes."""
    weights = detector_network.initialize_weights(class_count, rng)
    *hidden, kernel, bias = get_detector(load("HandNet")).weights
    shared = slice(class_count - len(weights[-1]), None)  # No gesture, and the times.
    weights[-2][:, shared], weights[-1][shared] = kernel[:, shared], bias[shared]
    weights[-1][:class_count] = -2
    return [*hidden, *weights[-2:]]


def _select_held_out(labels: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Returns a mask of one fold's videos, without those of classes that only it has."""
    is_held_out = folds == folds.min()
    return is_held_out & np.isin(labels, labels[~is_held_out])


def fit_detector(
    clips: Sequence[LandmarkClip],
    folds: np.ndarray,
    class_names: Sequence[str],
    pose_labels: set[int],
    flipped_labels: np.ndarray | None,
    rng: Generator,
) -> tuple[DetectorRecord, StreamScores | None]:
    """Trains without one fold, sets the thresholds on that fold, and then trains on all clips.

    Args:
        clips: The videos, each of which shows a hand.
        folds: Each clip's fold.
        class_names: The labels.
        pose_labels: Classes that are known to be static poses.
        flipped_labels: Each class's index in a mirrored video, if mirroring is allowed.
        rng: The source of randomness.

    Returns:
        The detector, and its scores on the held-out fold if there is one.
    """
    class_count, labels = len(class_names), np.array([clip.label for clip in clips])
    annotated, is_pose = detector_examples.annotate_clips(clips, class_count, pose_labels)
    if flipped_labels is not None:
        is_pose[flipped_labels[is_pose]] = True
    lateral = detector_examples.find_lateral_labels(clips, annotated)
    lateral |= find_lateral_pose_names(class_names, set(np.flatnonzero(is_pose).tolist()))
    views = detector_examples.create_views(clips, annotated, lateral, flipped_labels, rng)
    all_views = [view for group in views for view in group]
    negatives = detector_examples.create_negatives(all_views, class_count, rng)
    is_held_out = _select_held_out(labels, folds)
    has_held_out = bool((labels[is_held_out] != NO_GESTURE).any())

    def create_builder(mask: np.ndarray, others: Sequence[ObservedClip]) -> StreamBuilder:
        selected = [view for index in np.flatnonzero(mask) for view in views[index]]
        return StreamBuilder([*selected, *others], is_pose, rng)

    seconds = np.mean([clip.seconds for clip in annotated if clip.label != NO_GESTURE])
    total_seconds = class_count * _GESTURES_PER_CLASS * (seconds + 2)
    stream_count = int(
        np.clip(total_seconds / _GESTURE_SECONDS_PER_STREAM, _MIN_STREAM_COUNT, _MAX_STREAM_COUNT)
    )
    step_count = int(_STEPS_PER_STREAM * stream_count)
    trainer = detector_network.NetworkTrainer(_load_pretrained_weights(class_count, rng))
    frames = sample_frames(create_builder(~is_held_out, negatives), stream_count * 2 // 3, rng)
    notify_progress(_STAGE, 1, 4)
    rates = detector_network.schedule_rates(_PEAK_LEARNING_RATE, step_count * 2 // 3)
    weights = trainer.train(frames, rates, rng)
    notify_progress(_STAGE, 2, 4)

    unambiguous = [clip for clip in negatives if not np.any(clip.allowed)] or negatives
    builder = create_builder(is_held_out if has_held_out else ~is_held_out, unambiguous)
    streams = [sample_streams(builder, _HELD_OUT_STREAM_COUNT) for _ in range(2)]
    thresholds = select_thresholds(weights, is_pose, streams[0])
    scores = score_streams(weights, thresholds, is_pose, streams[1]) if has_held_out else None
    notify_progress(_STAGE, 3, 4)

    # The held-out videos appear in these streams only, so they are repeated.
    repeated = [view for index in np.flatnonzero(is_held_out) for view in views[index]] * 2
    builder = create_builder(np.ones(len(clips), bool), [*negatives, *repeated])
    frames = Frames.concatenate([frames, sample_frames(builder, stream_count // 3, rng)])
    rates = detector_network.schedule_rates(_PEAK_LEARNING_RATE / 2, step_count // 2)
    weights = trainer.train(frames, rates, rng)
    return DetectorRecord(tuple(weights), thresholds, is_pose), scores


def _read_clips(
    videos: VideoSet, reader: detector_inputs.KeypointReader | None
) -> list[LandmarkClip]:
    """Returns a clip for each video, followed by further clips without a gesture."""
    video_sets = [videos]
    if gaps := detector_inputs.list_gaps(videos.catalog):
        video_sets.append(VideoSet(videos.catalog.with_samples(gaps), videos.clip, True, False))
    if reader is None:
        return [clip for x in video_sets for clip in detector_inputs.list_landmark_clips(x)]
    return [clip for x in video_sets for clip in reader.read(x)] + reader.read_idle_scenes()


def add_detector(model: keras.Model, sampler: AugmentedViewSampler) -> StreamScores | None:
    """Trains a detector and attaches it to `model`, if the videos allow one. Returns its scores."""
    videos, rng = sampler.videos, np.random.default_rng([sampler.seed, 2])
    if not videos.clip.uses_hands and len(videos.clip.modalities) > 1:
        return None
    notify_progress(_STAGE, 0, 4)
    needs_keypoints = detector_inputs.needs_keypoints(videos)
    reader = detector_inputs.KeypointReader(videos.clip) if needs_keypoints else None
    clips = _read_clips(videos, reader)
    folds = np.append(sampler.folds, np.arange(len(clips) - len(sampler.folds)) % 4)
    shown = [n for n in rng.permutation(len(clips)) if clips[n].merge_hands()[..., 3].any()]
    labels = np.array([clips[index].label for index in shown], int)
    ranks = np.array([np.sum(labels[:index] == label) for index, label in enumerate(labels)], int)
    selected = np.array(shown, int)[ranks < _MAX_VIDEOS_PER_CLASS]
    names = videos.catalog.class_names
    expected = set(detector_inputs.get_labels(videos.catalog).tolist()) - {NO_GESTURE}
    if missing := [names[label] for label in sorted(expected - set(labels.tolist()))]:
        logger.info(f"No live detector was trained, since no hand is visible in {missing}.")
        return None
    arguments = names, sampler.pose_labels, sampler.flipped_labels, rng
    record, scores = fit_detector([clips[index] for index in selected], folds[selected], *arguments)
    notify_progress(_STAGE, 4, 4)
    accuracy = scores.levenshtein_accuracy if scores else 0.0
    if not videos.clip.uses_hands and accuracy < _MIN_ACCURACY_WITHOUT_LANDMARKS:
        logger.info("Live recognition will need a pause after each gesture, without landmarks.")
        return None
    attach_detector(
        model, dataclasses.replace(record, keypoint_weights=reader.weights if reader else ())
    )
    return scores
