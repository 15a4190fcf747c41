"""Builds the detector's clips: augmented views of the user's, and negatives from the generator."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from keras_gesture.data import landmarks
from keras_gesture.data.synthetic.landmarks import generate_batch
from keras_gesture.detector.observations import (
    CONFIDENCE,
    POSE,
    observe_hands,
)
from keras_gesture.ops.tracing import compile_function
from keras_gesture.training import detector_clips
from keras_gesture.training.detector_clips import NO_GESTURE, ObservedClip
from keras_gesture.training.hand_examples import augment_landmarks, find_lateral_classes
from keras_gesture.training.kernel_probe import compute_squared_distances

_TARGET_VIEW_COUNT, _MAX_VIEWS_PER_CLIP = 700, 24
_SYNTHETIC_CLIP_COUNT, _KEYPOINT_VIEW_FRACTION = 500, 0.25
_MIN_SECONDS = 1.0  # A still image is held for this long.
# A negative clip may give an event of a class that it resembles this closely.
_MIN_SHAPE_SIMILARITY, _MAX_RELATIVE_POSE_DISTANCE = 0.8, 0.45


class LandmarkClip(NamedTuple):
    """One video.

    Attributes:
        landmarks: Shape `(frames, 2, 21, 4)`.
        seconds: The duration.
        label: The class index, or `NO_GESTURE`.
        keypoints: Shape `(frames, 21, 4)`: the output of `KeypointStep`, if the detector uses it.
    """

    landmarks: np.ndarray
    seconds: float
    label: int
    keypoints: np.ndarray | None = None

    def merge_hands(self, uses_landmarks: bool = True) -> np.ndarray:
        """Returns the landmarks, with the keypoints in the frames that have none."""
        if self.keypoints is None:
            return self.landmarks
        has_keypoints = (self.keypoints[:, 0, 3] > 0).mean() > 0.5
        hands = self.landmarks * (uses_landmarks or not has_keypoints)
        presence = landmarks.get_presence(hands)
        is_empty = ~presence.any(axis=1)
        hands[is_empty, presence.sum(axis=0).argmax()] = self.keypoints[is_empty]
        return hands


@functools.cache
def _compile_observer() -> Callable[[np.ndarray], np.ndarray]:
    return compile_function(observe_hands, ((None, 21, 4), "float32"))


def observe_sequences(sequences: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Returns the normalized observations of each sequence of landmarks."""
    hands = np.concatenate(sequences, dtype="float32")
    is_present = hands[..., 0, 3] > 0
    observed = _compile_observer()(hands[is_present])
    observations = np.zeros((*is_present.shape, observed.shape[1]), "float32")
    observations[is_present] = observed
    parts = np.split(observations, np.cumsum([len(x) for x in sequences])[:-1])
    return [detector_clips.normalize_observations(part) for part in parts]


def annotate_clips(
    clips: Sequence[LandmarkClip], class_count: int, pose_labels: set[int]
) -> tuple[list[ObservedClip], np.ndarray]:
    """Locates the gesture in each clip, and returns the clips and a mask of the pose classes.

    A class whose palm is stationary is sustained: it is recognized for as long as it is shown. It
    is a pose if the hand is also still. Any other class is a stroke, recognized as it ends.
    """
    sequences = observe_sequences([clip.merge_hands() for clip in clips])
    observed = [
        ObservedClip(sequence, max(clip.seconds, _MIN_SECONDS * (len(sequence) == 1)), clip.label)
        for sequence, clip in zip(sequences, clips, strict=True)
    ]
    is_sustained, is_pose = np.zeros((2, class_count + 1), bool)
    for label in {clip.label for clip in clips} - {NO_GESTURE}:
        members = [clip for clip in observed if clip.label == label and clip.presence.any()]
        is_stationary, is_still = (
            2 * sum(map(test, members)) > len(members) or label in pose_labels
            for test in (detector_clips.is_stationary, detector_clips.is_mostly_still)
        )
        is_sustained[label], is_pose[label] = is_stationary, is_stationary and is_still
    sustained = [clip for clip in observed if is_sustained[clip.label]]
    key_weights = iter(detector_clips.weigh_key_frames(sustained, is_pose))
    strokes = [x for x in observed if x.label != NO_GESTURE and not is_sustained[x.label]]
    pose_free = detector_clips.find_unique_paths(strokes)
    annotated = [
        dataclasses.replace(clip, key_weights=next(key_weights))
        if is_sustained[clip.label]
        else dataclasses.replace(
            clip, span=detector_clips.find_stroke(clip), is_pose_free=clip.label in pose_free
        )
        for clip in observed
    ]
    return annotated, is_pose[:-1]


def _mirror_hand_shapes(sequence: np.ndarray) -> np.ndarray:
    """Replaces each hand by the opposite one, whose index fingertip follows the same path."""
    result = sequence.copy()
    result[..., 0] = 2 * sequence[..., 8:9, 0] - sequence[..., 0]
    return result


def _describe_clip(clip: ObservedClip, observations: np.ndarray) -> np.ndarray:
    weights = clip.presence[:, 0] * (1 if clip.key_weights is None else clip.key_weights**4) + 1e-6
    return np.append(np.average(observations[:, 0, POSE], 0, weights), 5 * clip.get_shape())


def find_lateral_labels(
    clips: Sequence[LandmarkClip], annotated: Sequence[ObservedClip]
) -> set[int]:
    """Returns the classes that the opposite hand's shape would turn into another class."""
    mirrored = observe_sequences([_mirror_hand_shapes(clip.merge_hands()) for clip in clips])
    before = np.array([_describe_clip(clip, clip.observations) for clip in annotated])
    after = np.array(list(map(_describe_clip, annotated, mirrored)))
    return find_lateral_classes(before, after, np.array([clip.label for clip in clips]))


def create_views(
    clips: Sequence[LandmarkClip],
    annotated: Sequence[ObservedClip],
    lateral_labels: set[int],
    flipped_labels: np.ndarray | None,
    rng: Generator,
) -> list[list[ObservedClip]]:
    """Returns each clip's views. Every second one shows the opposite hand, if that is valid."""
    count = int(np.clip(_TARGET_VIEW_COUNT // len(clips), 2, _MAX_VIEWS_PER_CLIP))
    sequences, labels = list[np.ndarray](), []
    for clip in (clip for clip in clips for _ in range(count)):
        sequence, label = clip.merge_hands(rng.random() > _KEYPOINT_VIEW_FRACTION), clip.label
        if len(sequences) % count % 2 and flipped_labels is not None:
            sequence = landmarks.transform(sequence, landmarks.MIRROR, (0, 0))
            label = label if label == NO_GESTURE else flipped_labels[label]
        elif len(sequences) % count % 2 and label not in lateral_labels:
            sequence = _mirror_hand_shapes(sequence)
        sequences.append(augment_landmarks(sequence, rng))
        labels.append(label)
    views = [
        dataclasses.replace(annotated[index // count], observations=observations, label=label)
        for index, (observations, label) in enumerate(
            zip(observe_sequences(sequences), labels, strict=True)
        )
    ]
    return [views[start : start + count] for start in range(0, len(views), count)]


def _list_key_poses(clips: Sequence[ObservedClip], label: int) -> np.ndarray:
    poses = [
        detector_clips.get_poses(clip)[clip.key_weights >= 0.8][::4]
        for clip in clips
        if clip.label == label and clip.key_weights is not None
    ]
    return np.concatenate(poses) if poses else np.zeros((0, POSE.stop - POSE.start))


def _find_similar_classes(
    negatives: Sequence[ObservedClip], gestures: Sequence[ObservedClip], class_count: int
) -> np.ndarray:
    """Returns a `(negatives, classes)` mask of the classes that each negative may show."""
    is_similar = np.zeros((len(negatives), class_count), bool)
    shapes = np.array([clip.get_shape() for clip in negatives])
    poses = np.array([detector_clips.get_poses(clip)[2::4] for clip in negatives])
    for label in range(class_count):
        if (key_poses := _list_key_poses(gestures, label)[:400]).size:
            distances = compute_squared_distances(poses.reshape(-1, poses.shape[2]), key_poses)
            distances = np.sqrt(distances.min(axis=1)).reshape(poses.shape[:2])
            limit = _MAX_RELATIVE_POSE_DISTANCE * np.median(distances)
            is_similar[:, label] = distances.min(axis=1) <= limit
        elif members := [clip.get_shape() for clip in gestures if clip.label == label][:100]:
            similarities = np.quantile(shapes @ np.transpose(members), 0.8, axis=1)
            is_similar[:, label] = similarities > _MIN_SHAPE_SIMILARITY
    return is_similar


def create_negatives(
    gestures: Sequence[ObservedClip],
    class_count: int,
    rng: Generator,
    borrowed_fraction: float = 0.35,
) -> list[ObservedClip]:
    """Returns other gestures and idle motions, so that unknown ones are rejected.

    Some get a hand from the user's clips, so that being synthetic is not what marks a negative.
    """
    batch = generate_batch(_SYNTHETIC_CLIP_COUNT, int(rng.integers(2**31)), invented_fraction=0.55)
    negatives = []
    for observations in observe_sequences([clip for clip in batch.clips if clip.any()]):
        if rng.random() < borrowed_fraction:
            donor = gestures[int(rng.integers(len(gestures)))].observations
            frame = donor[np.argmax((donor[:, 0, CONFIDENCE] > 0) + rng.random(len(donor)))]
            observations[:, 0, POSE], observations[:, 1] = frame[0, POSE], 0
            observations[:, 0, CONFIDENCE] *= frame[0, CONFIDENCE]
        clip = ObservedClip(observations, 1.0, NO_GESTURE)
        seconds = rng.uniform(0.8, 2) + rng.uniform(0.1, 0.45) * clip.measure_speeds().mean()
        negatives.append(dataclasses.replace(clip, seconds=seconds, span=(0, seconds)))
    is_similar = _find_similar_classes(negatives, gestures, class_count)
    return [dataclasses.replace(x, allowed=y) for x, y in zip(negatives, is_similar, strict=True)]
