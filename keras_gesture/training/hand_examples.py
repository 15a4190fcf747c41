"""Training examples of hand landmarks: augmented views of each video, for either hand."""

import dataclasses
import re
from collections.abc import Sequence
from contextlib import suppress

import cv2
import numpy as np
from numpy.random import Generator

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import landmarks
from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.recording import Recording
from keras_gesture.data.video import VideoError
from keras_gesture.metadata import find_background_label
from keras_gesture.training.feature_cache import FeatureCache, compute_content_keys
from keras_gesture.training.kernel_probe import compute_squared_distances
from keras_gesture.training.view_sampler import NO_GESTURE, AugmentedViewSampler
from keras_gesture.training.views import sample_positions
from keras_gesture.utils.concurrency import parallel_map

HAND_FRAME_COUNT = 32
_CHECKED_VIDEO_COUNT = 12
_TARGET_TOTAL_VIEWS, _MIN_VIEWS_PER_VIDEO, _MAX_VIEWS_PER_VIDEO = 900, 2, 16
_MAX_IMAGE_ROTATION, _HAND_ROTATION_STD, _JOINT_NOISE_STD = 0.2, (0.2, 0.2, 0.15), 0.03
_SIDE_WORDS = re.compile("left|right", re.IGNORECASE)


def has_trackable_hands(catalog: Catalog) -> bool:
    """Returns whether hands can be tracked in at least half of a few videos.

    They are selected by content key, so adding videos rarely changes the selection.

    Raises:
        HandsUnavailableError: If the hand networks are needed, and are unavailable.
    """
    spec = ClipSpec(HAND_FRAME_COUNT, modalities="hands")
    cache = FeatureCache(spec)

    def is_tracked(item: tuple[str, Sample]) -> bool:
        key, sample = item
        with suppress(VideoError, FileNotFoundError, PermissionError):  # Loading reports these.
            if not (arrays := cache.load(key)):
                arrays = {"sequence": Recording(sample, spec).hands["hands"].sequence}
                cache.store(key, arrays)
            return bool(landmarks.get_presence(arrays["sequence"]).any(axis=1).mean() >= 0.3)
        return False

    background = find_background_label(catalog.class_names)
    samples = [sample for sample in catalog.samples if sample.label != background]
    samples_by_key = dict(zip(compute_content_keys(samples), samples, strict=True))
    selected = sorted(samples_by_key.items())[:_CHECKED_VIDEO_COUNT]
    return 2 * sum(parallel_map(is_tracked, selected)) >= max(len(selected), 1)


def augment_landmarks(hands: np.ndarray, rng: Generator) -> np.ndarray:
    """Warps the image plane, rotates each hand about its center, and perturbs its joints."""
    angle = rng.uniform(-_MAX_IMAGE_ROTATION, _MAX_IMAGE_ROTATION)
    matrix = cv2.Rodrigues(np.array([0, 0, angle]))[0][:2, :2] * np.exp(rng.uniform(-0.1, 0.1, 2))
    hands = landmarks.transform(hands, matrix, (0, 0))
    centers = hands[..., :3].mean(axis=2, keepdims=True)
    offsets = (hands[..., :3] - centers) @ cv2.Rodrigues(rng.normal(0, _HAND_ROTATION_STD))[0]
    radii = np.linalg.norm(offsets, axis=3, keepdims=True).mean(axis=2, keepdims=True)
    hands[..., :3] = centers + offsets + radii * rng.normal(0, _JOINT_NOISE_STD, (2, 21, 3))
    return hands


@dataclasses.dataclass(frozen=True)
class HandExamples:
    """Views of the landmarks. The first rows are the center clips of the videos, in order.

    Attributes:
        clips: Shape `(rows, frames, 2, 21, 4)`.
        video_indices: Each row's video.
        is_negative: Whether the row shows the idle time around that video's gesture.
    """

    clips: np.ndarray
    video_indices: np.ndarray
    is_negative: np.ndarray

    @classmethod
    def sample(cls, sampler: AugmentedViewSampler, seed: int) -> "HandExamples":
        rng, video_count = np.random.default_rng([seed, 1]), len(sampler.labels)
        view_count = np.clip(
            _TARGET_TOTAL_VIEWS // video_count, _MIN_VIEWS_PER_VIDEO, _MAX_VIEWS_PER_VIDEO
        )
        centers, rows = [], []
        for index, sequence in enumerate(sampler.iterate_hand_sequences()):
            positions = (np.arange(HAND_FRAME_COUNT) + 0.5) / HAND_FRAME_COUNT
            centers.append((landmarks.resample(sequence, positions), index, False))
            for span, target in sampler.sample_spans(index, view_count - 1, rng):
                clip = landmarks.resample(sequence, sample_positions(span, HAND_FRAME_COUNT, rng))
                rows.append((augment_landmarks(clip, rng), index, target == NO_GESTURE))
        return cls(*map(np.array, zip(*centers, *rows, strict=True)))


def find_lateral_classes(
    descriptors: np.ndarray, mirrored: np.ndarray, labels: np.ndarray
) -> set[int]:
    """Returns the classes that mirroring the hand shape maps to another class.

    That holds if, for most videos of a class, mirroring brings the hand much closer to a video of
    another class than it was, and closer than it is to any video of its own class.

    Args:
        descriptors: One row per video.
        mirrored: The same, with mirrored hand shapes.
        labels: Each video's class index.
    """
    lateral = set()
    for label in set(labels.tolist()):
        own, others = descriptors[labels == label], descriptors[labels != label]
        pairs = (own, others), (mirrored[labels == label], others), (mirrored[labels == label], own)
        before, after, to_own = (
            compute_squared_distances(*x).min(1, initial=np.inf) for x in pairs
        )
        if np.mean(after < np.minimum(before / 2, to_own)) > 0.5:
            lateral.add(label)
    return lateral


def find_lateral_pose_names(names: Sequence[str], pose_labels: set[int]) -> set[int]:
    """Returns the static poses whose name has a side, as in `point_left`."""
    return {label for label in pose_labels if _SIDE_WORDS.search(names[label])}
