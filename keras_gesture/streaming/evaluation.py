"""Evaluates a recognizer on untrimmed recordings, at its own thresholds and at others."""

import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import keras
import numpy as np

from keras_gesture.data.catalog import Catalog, Sample, report_unreadable_samples
from keras_gesture.data.loading import LabeledData, read_catalog
from keras_gesture.data.readers.directories import (
    VIDEO_SUFFIXES,
    ModalityFileResolver,
    group_by_sample,
)
from keras_gesture.data.recording import match_files_to_modalities
from keras_gesture.data.uncut import whole_recordings
from keras_gesture.detector.network import get_detector
from keras_gesture.inference.evaluate import read_labeled_catalog
from keras_gesture.metadata import clip_of, find_background_label
from keras_gesture.runtime.outputs import Event, clip_event
from keras_gesture.runtime.stream import TimedFrames
from keras_gesture.streaming.metrics import Segment, StreamReport, remove_label
from keras_gesture.streaming.recognizer import Recognizer
from keras_gesture.streaming.sources import read_sample_frames
from keras_gesture.training.detector_network import detect_events
from keras_gesture.utils.filesystem import list_visible_names
from keras_gesture.utils.logging import logger, track_progress
from keras_gesture.utils.names import normalize_label
from keras_gesture.utils.types import Dataset

_SWEPT_THRESHOLDS = 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95


def read_stream_catalog(data: LabeledData | Dataset, modalities: Sequence[str]) -> Catalog:
    """Reads labeled recordings, or else unlabeled videos as one background segment each."""
    if isinstance(data, str | os.PathLike) and (path := Path(data)).exists():
        paths = [path / name for name in list_visible_names(path)] if path.is_dir() else [path]
        videos = [x for x in paths if x.suffix.lower() in VIDEO_SUFFIXES]
        if videos and not any(x.is_dir() for x in paths):
            if tables := [x for x in paths if x.suffix.lower() == ".csv"]:
                logger.warning(
                    f"{path} is evaluated as footage without gestures. If {tables[0].name} lists "
                    "its segments, pass that file instead."
                )
            resolve = ModalityFileResolver(modalities).resolve
            files = group_by_sample(videos, modalities) if path.is_dir() else [resolve(path)]
            return Catalog([Sample(x, "background") for x in files], ["background"])
    return read_catalog(data, modalities)


def _map_labels(model: keras.Model, catalog: Catalog, labels: Sequence[str]) -> dict[str, str]:
    """Returns the model's label for each gesture label of `catalog`, or raises if it has none."""
    background = find_background_label([str(sample.label) for sample in catalog.samples])
    gestures = [x for x in catalog.samples if x.label is None or x.label != background]
    if catalog.samples and not gestures:
        return {}
    aligned = read_labeled_catalog(model, catalog.with_samples(gestures), "keras-gesture live")
    pairs = zip(map(normalize_label, aligned.class_names), labels, strict=True)
    return {name: label for name, label in pairs if name != background}


def _replay_observations(
    model: keras.Model, recognizer: Recognizer, interval: tuple[float, float]
) -> Iterator[list[tuple[float, Event]]]:
    """Yields the events for each swept threshold. The hands are not tracked again."""
    steps, observations = map(np.array, zip(*recognizer.observation_log or (), strict=True))
    is_enabled = np.array([x <= 1 for x in recognizer.thresholds.values()])
    thresholds = np.where(is_enabled, np.array(_SWEPT_THRESHOLDS)[:, None], 2).astype("float32")
    inputs = (
        np.broadcast_to(x[:, None], (len(x), len(thresholds), *x.shape[1:]))
        for x in (observations, steps)
    )
    record, times = get_detector(model), (interval[0] + np.cumsum(steps, dtype=float)).tolist()
    for rows in detect_events(record.weights, thresholds, record.is_pose, *inputs).swapaxes(0, 1):
        emitted = []
        for row in np.flatnonzero(rows[:, 0] >= 0):
            time, (index, score, since_start, since_end) = times[row], rows[row].tolist()
            event = Event(
                recognizer.labels[int(index)], score, time - since_start, time - since_end
            )
            # The steps of `flush` lie after the last frame.
            emitted.append((min(time, interval[1]), clip_event(event, *interval)))
        yield emitted


def _add_sweep(
    report: StreamReport,
    model: keras.Model,
    recognizer: Recognizer,
    read_frames: Callable[[], TimedFrames],
    truth: Sequence[Segment],
) -> None:
    """Adds the recording that `recognizer` has just processed to each report of the sweep."""
    name, interval, _ = report.timelines[-1]
    if recognizer.observation_log:
        results = _replay_observations(model, recognizer, interval)
        for swept, emitted in zip(report.sweep.values(), results, strict=True):
            swept.add_events(emitted, remove_label(truth, recognizer.background), interval, name)
        return
    original = recognizer.thresholds.copy()
    try:
        for threshold, swept in report.sweep.items():
            recognizer.thresholds.override(threshold)
            swept.add(recognizer, read_frames(), truth, name)
    finally:
        recognizer.thresholds.update(original)


def evaluate(
    model: keras.Model,
    data: LabeledData | Dataset,
    *,
    skip_broken: bool = False,
    sweep: bool = False,
    **options: Any,
) -> StreamReport:
    """Evaluates a `Recognizer` on untrimmed recordings.

    Args:
        model: A keras_gesture model with a classifier.
        data: A CSV file of segments, or a benchmark's catalog. Each of its files is processed once
            from beginning to end, so every gesture in the file must be listed. A video file, or a
            directory of them, is footage without gestures. So is anything labeled "background".
        skip_broken: Whether to skip unreadable recordings instead of raising.
        sweep: Whether to also report the result of several thresholds, the same for all classes.
        **options: Keyword arguments for `Recognizer`.

    Returns:
        A `StreamReport` over all recordings.

    Raises:
        ValueError: If a recording is unreadable and `skip_broken` is False.

    Example:

    >>> kg.data.write_video("idle.mp4", np.zeros((30, 32, 32, 3), "uint8"), fps=10)
    >>> _ = Path("segments.csv").write_text("path,label,start,end\\nidle.mp4,wave,0.5,1.5")
    >>> kg.streaming.evaluate(kg.applications.load("gesturenet"), "segments.csv").events
    0
    """
    spec, catalog = clip_of(model), read_stream_catalog(data, clip_of(model).modalities)
    recognizer = Recognizer(model, **options)
    labels, recordings = _map_labels(model, catalog, recognizer.labels), whole_recordings(catalog)
    report, errors = StreamReport(sweep={x: StreamReport() for x in _SWEPT_THRESHOLDS if sweep}), []
    for recording in track_progress(recordings, "Evaluating"):
        try:
            read_frames = partial(read_sample_frames, sample := recording.samples[0], spec)
            frames, recognizer.observation_log = read_frames(), [] if sweep else None
            key = next(iter(match_files_to_modalities(sample, spec.modalities).values()))
            truth = [
                (labels[name], start, end)
                for label, start, end in recording.segments(key)
                if (name := normalize_label(label or "")) in labels
            ]
            report.add(recognizer, frames, truth, sample.name)
            if sweep:
                _add_sweep(report, model, recognizer, read_frames, truth)
        except (ValueError, OSError) as error:
            errors.append(str(error))
    report_unreadable_samples(errors, len(recordings), skip_broken, catalog.gaps)
    return report
