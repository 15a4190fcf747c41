"""Finds samples with defects: duplicates, no visible hand, and gestures that are cut off."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from keras_gesture.data import landmarks
from keras_gesture.data.catalog import Catalog, Sample, find_groups
from keras_gesture.data.motion import Activity
from keras_gesture.metadata import find_background_label

Row = dict[str, Any]
_MIN_VISIBLE_FRACTION = 0.1  # Of the frames. With fewer, the classifier ignores the landmarks.
_MIN_COMPARED_SAMPLES = 4
# The motion's duration, relative to its class's median, below which motion at an end of a video
# counts as cut off: if most videos of the class are still at that end, and otherwise.
_MAX_CUT_DURATION, _MAX_CUT_DURATION_IF_TRIMMED = 0.7, 0.4


def locate_sample(sample: Sample) -> Row:
    """Returns the `path` of `sample`, and for a segment its `start` and `end` in seconds."""
    start, end = sample.span
    segment = {"start": float(start), "end": float(end) if math.isfinite(end) else None}
    return {"path": sample.name} | (segment if (start, end) != (0, math.inf) else {})


def format_location(row: Row) -> str:
    """Formats the keys that `locate_sample` returns."""
    return row["path"] + (f" at {row['start']:.1f} s" if "start" in row else "")


def _create_problem(sample: Sample, kind: str, message: str) -> Row:
    return locate_sample(sample) | {"kind": kind, "message": message}


def find_duplicates(samples: Sequence[Sample]) -> list[Row]:
    """Returns a problem for each sample whose file content and span equal an earlier sample's."""
    first_indices: dict[object, int] = {}
    problems = []
    for index, recording in enumerate(find_groups(samples).recordings if samples else ()):
        sample = samples[index]
        if (first_index := first_indices.setdefault((recording, sample.span), index)) != index:
            original = samples[first_index]
            message = f"duplicate of {format_location(locate_sample(original))}"
            if original.label != sample.label:
                message += f", which is labeled {original.label}"
            problems.append(_create_problem(sample, "duplicate", message))
    return problems


def find_missing_hands(catalog: Catalog, sequences: Iterable[np.ndarray]) -> list[Row]:
    """Returns a problem for each gesture whose landmarks in `sequences` rarely have a hand."""
    background = find_background_label(catalog.class_names)
    return [
        _create_problem(sample, "no_hand", "no hand is visible")
        for sample, sequence in zip(catalog.samples, sequences, strict=True)
        if sample.label != background
        and landmarks.get_presence(sequence).any(axis=1).mean() <= _MIN_VISIBLE_FRACTION
    ]


def find_cut_off_gestures(
    catalog: Catalog, activities: Sequence[Activity], seconds: Sequence[float]
) -> list[Row]:
    """Returns a problem for each unusually short motion that touches an end of its video."""
    spans = np.array([activity.motion for activity in activities])
    durations = (spans[:, 1] - spans[:, 0]) * seconds
    touches_end = np.column_stack([spans[:, 0] <= 1e-6, spans[:, 1] >= 1 - 1e-6])
    has_hold = np.array([activity.hold is not None for activity in activities])
    labels, background = catalog.get_label_indices(), find_background_label(catalog.class_names)
    problems = []
    for index, sample in enumerate(catalog.samples):
        members = labels == labels[index]
        if sample.label == background or has_hold[index] or members.sum() < _MIN_COMPARED_SAMPLES:
            continue
        is_trimmed = touches_end[members].mean(axis=0) >= 0.5
        limits = np.where(is_trimmed, _MAX_CUT_DURATION_IF_TRIMMED, _MAX_CUT_DURATION)
        is_cut = touches_end[index] & (durations[index] < limits * np.median(durations[members]))
        if ends := " and ".join(np.array(["start", "end"])[is_cut]):
            message = f"the gesture may be cut off at the {ends}"
            problems.append(_create_problem(sample, "cut_off", message))
    return problems
