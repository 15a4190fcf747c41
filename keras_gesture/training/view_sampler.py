"""Selects the examples of the probe: augmented views of each video, and negative examples."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle, islice

import numpy as np
from numpy.random import Generator

from keras_gesture.data.augmentation import LabelPairs, build_label_permutation
from keras_gesture.data.catalog import find_groups
from keras_gesture.data.motion import Activity
from keras_gesture.data.splits import assign_folds
from keras_gesture.training.detector_clips import NO_GESTURE
from keras_gesture.training.feature_cache import Arrays, hash_values
from keras_gesture.training.linear_probe import FOLD_COUNT
from keras_gesture.training.pixel_features import FeatureRequest, PixelFeatureExtractor
from keras_gesture.training.video_set import VideoSet
from keras_gesture.training.views import Span, ViewSpec, jitter_span, render_idle_scenes

_TARGET_TOTAL_VIEWS, _MAX_VIEWS_PER_VIDEO = 1300, 12
_VIEW_FRACTION_WITH_HANDS = 1 / 3  # A crop around the hands leaves less variation to cover.
_IDLE_SCENE_COUNT, _MAX_VIDEOS_WITH_NEGATIVES = 40, 40


def _list_gesture_spans(activity: Activity, is_pose: bool) -> list[Span]:
    """Returns the spans to sample views from. Live use crops to the motion or to a pose's hold."""
    motion, hold = activity.motion, activity.hold or (0.4, 0.6)
    return [hold, motion, hold, (0, 1)] if is_pose else [motion, (0, 1), motion]


def _list_negative_spans(activity: Activity, is_pose: bool) -> list[Span]:
    """Returns the idle spans before and after a gesture, and a pose's onset and offset.

    A video may begin or end with the pose held. That end then gives no span.
    """
    (first, last), (start, end) = activity.motion, activity.hold or activity.motion
    before, after = (min(first - 0.1, 0), first), (last, max(last + 0.1, 1))
    if not is_pose:
        return [before, after]
    onset = [before, (first, start)] if start - first > 0.1 else []
    return onset + ([after, (end, last)] if last - end > 0.1 else [])


class AugmentedViewSampler:
    """Selects the views of each training video, and their labels.

    Adding videos never adds a view to the others, unless it changes `pose_labels`. Their cached
    features then suffice.

    Attributes:
        labels: Each video's class index.
        groups: Each video's person and recording.
        folds: Each video's fold index.
        pose_labels: The indices of the classes in which most videos contain a static hold.
        view_count: The number of views per video. The first is the center clip of evaluation.
        flipped_labels: Each class's index in a mirrored video, or `None` if none is mirrored.
    """

    def __init__(self, videos: VideoSet, seed: int, flip: LabelPairs | None = None) -> None:
        self.videos, self.seed, self.seconds = videos, seed, videos.seconds
        self.labels = labels = videos.catalog.get_label_indices()
        self.groups = find_groups(videos.catalog.samples)
        self.folds = assign_folds(labels, self.groups, FOLD_COUNT)
        total = _TARGET_TOTAL_VIEWS * (_VIEW_FRACTION_WITH_HANDS if videos.clip.uses_hands else 1)
        self.view_count = min(max(round(total / len(labels)), 2), _MAX_VIEWS_PER_VIDEO)
        names = videos.catalog.class_names
        self.flipped_labels = None if flip is None else build_label_permutation(flip, names)
        self._activities = videos.activities
        has_hold = np.array([activity.hold is not None for activity in self._activities])
        self.pose_labels = {k for k in set(labels.tolist()) if has_hold[labels == k].mean() > 0.5}
        order = np.argsort([hash_values(int(seed), key) for key in videos.keys], kind="stable")
        self._indices_with_negatives = set(order[:_MAX_VIDEOS_WITH_NEGATIVES].tolist())

    def iterate_hand_sequences(self) -> Iterator[np.ndarray]:
        return iter(self.videos.hand_sequences)

    def sample_spans(self, index: int, count: int, rng: Generator) -> Iterator[tuple[Span, int]]:
        """Yields `count` random spans of a video's gesture and then its idle spans, with labels."""
        for span, label in self._list_spans(index, count):
            yield span if label == NO_GESTURE else jitter_span(span, rng), label

    def _list_spans(self, index: int, count: int) -> list[tuple[Span, int]]:
        activity, label = self._activities[index], self.labels[index]
        is_pose = label in self.pose_labels
        spans = [(x, label) for x in islice(cycle(_list_gesture_spans(activity, is_pose)), count)]
        if index in self._indices_with_negatives:
            spans += [(span, NO_GESTURE) for span in _list_negative_spans(activity, is_pose)]
        return spans

    def _list_views(self, index: int) -> list[tuple[ViewSpec, int]]:
        """Returns a video's views with their labels, beginning with its center clip."""
        views, flipped_labels = [(ViewSpec(), self.labels[index])], self.flipped_labels
        for number, ((start, end), label) in enumerate(
            self._list_spans(index, self.view_count - 1)
        ):
            is_gesture = bool(label != NO_GESTURE)
            # The parity of a negative example must not depend on `view_count`.
            position = number if is_gesture else number - self.view_count + 1
            mirrored = flipped_labels is not None and position % 2 == 0
            if flipped_labels is not None and mirrored and is_gesture:
                label = flipped_labels[label]
            span, variant = (float(start), float(end)), number + 1 if is_gesture else 0
            views.append((ViewSpec(span, int(self.seed), variant, mirrored), label))
        return views

    def extract_features(self, extractor: PixelFeatureExtractor) -> tuple[Arrays, np.ndarray]:
        """Returns the features by group, and a row of (label, fold, is_center) for each example.

        The examples are each video's views, and then synthetic idle scenes.
        """
        requests, rows = [], []
        for index, fold in enumerate(self.folds):
            views, labels = zip(*self._list_views(index), strict=True)
            requests.append(self.videos.create_request(index, views))
            rows += [(label, fold, number == 0) for number, label in enumerate(labels)]
        for index in range(_IDLE_SCENE_COUNT):
            view = ViewSpec(seed=int(self.seed), variant=index)
            render = partial(render_idle_scenes, spec=self.videos.pixel_spec)
            requests.append(FeatureRequest(f"idle scene {index}", [view], render))
            rows.append((NO_GESTURE, index % FOLD_COUNT, False))
        return extractor.extract(requests, "Extracting features"), np.array(rows)
