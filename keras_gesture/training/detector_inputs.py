"""Reads what the detector trains on: each video's landmarks, and keypoints where it has none."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import landmarks
from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.hand_crop import get_frame_extent
from keras_gesture.data.hand_stream import HandStream, read_tracked_frames
from keras_gesture.data.recording import open_videos
from keras_gesture.data.resize import resize
from keras_gesture.data.synthetic import SceneSpec
from keras_gesture.data.timeline import Timeline
from keras_gesture.data.uncut import whole_recordings
from keras_gesture.detector.keypoints import SIDE, KeypointStep
from keras_gesture.metadata import find_background_label
from keras_gesture.modalities import HAND_FRAME_SHAPE
from keras_gesture.ops.tracing import compile_function
from keras_gesture.training.detector_clips import NO_GESTURE
from keras_gesture.training.detector_examples import LandmarkClip
from keras_gesture.training.feature_cache import Arrays, FeatureCache, hash_arrays
from keras_gesture.training.video_set import VideoSet
from keras_gesture.utils.concurrency import parallel_map
from keras_gesture.utils.progress import track_stage

_MIN_UNTRACKED_FRACTION = 0.04  # Of the videos. Below it, keypoints are not worth their time.
_VIDEOS_PER_BATCH = 32
_IDLE_SCENE_COUNT, _IDLE_FRAME_COUNT, _IDLE_SECONDS = 24, 24, 3.0
_MAX_GAP_COUNT, _MIN_GAP_SECONDS, _MAX_GAP_SECONDS, _GAP_MARGIN_SECONDS = 40, 0.8, 3.0, 0.2


@dataclasses.dataclass(frozen=True)
class _Frames:
    """A video at the resolution of the keypoints, with its landmarks in the whole frame."""

    pixels: np.ndarray
    seconds: float
    aspect_ratio: float
    hands: np.ndarray | None = None


def get_labels(catalog: Catalog) -> np.ndarray:
    """Returns each sample's class index, or `NO_GESTURE` for the background and for no label."""
    background = find_background_label(catalog.class_names)
    indices = {name: n for n, name in enumerate(catalog.class_names) if name != background}
    return np.array([indices.get(sample.label or "", NO_GESTURE) for sample in catalog.samples])


def list_gaps(catalog: Catalog) -> list[Sample]:
    """Returns unlabeled samples for the time between the segments of uncut recordings."""
    gaps = []
    for recording in whole_recordings(catalog):
        if len(recording.samples) < 2 or not all(x.seconds or x.frames for x in recording.samples):
            continue
        segments, last_end = recording.segments(), 0.0
        for (_, _, end), (_, next_start, _) in itertools.pairwise(segments):
            last_end = max(last_end, end)
            start, stop = last_end + _GAP_MARGIN_SECONDS, next_start - _GAP_MARGIN_SECONDS
            if stop - start >= _MIN_GAP_SECONDS:
                seconds, sample = (start, min(stop, start + _MAX_GAP_SECONDS)), recording.samples[0]
                gaps.append(dataclasses.replace(sample, label=None, seconds=seconds, frames=None))
    return gaps[:: len(gaps) // _MAX_GAP_COUNT + 1]


def needs_keypoints(videos: VideoSet) -> bool:
    """Returns whether the model has no landmarks, or the tracker misses the hand in some videos."""
    if not videos.clip.uses_hands:
        return True
    if videos.clip.crop != "hand":  # The landmarks may not be aligned with the frames.
        return False
    is_gesture = get_labels(videos.catalog) != NO_GESTURE
    fractions = np.array([landmarks.get_presence(x).any(1).mean() for x in videos.hand_sequences])
    return bool((fractions[is_gesture] < 0.2).mean() >= _MIN_UNTRACKED_FRACTION)


def list_landmark_clips(videos: VideoSet) -> list[LandmarkClip]:
    return list(
        map(LandmarkClip, videos.hand_sequences, videos.seconds, get_labels(videos.catalog))
    )


def _read_frames(sample: Sample, clip: ClipSpec) -> _Frames:
    keys, videos = open_videos(sample, clip.modalities[:1], allow_missing=False)
    timeline, (key,) = Timeline(sample, videos), keys.values()
    if clip.uses_hands:
        frames = read_tracked_frames(videos[key], key, timeline, clip)
        hands = HandStream(frames, timeline.seconds).sequence
    else:
        count = landmarks.count_tracked_frames(timeline.seconds, clip.replace(frames=32))
        indices = timeline.get_frame_indices(key, (np.arange(count) + 0.5) / count)
        unique, order = np.unique(indices, return_inverse=True)
        decoded = list(videos[key].iterate_frames(unique))
        frames, hands = [decoded[index] for index in order], None
    pixels = np.stack([resize(frame, SIDE, SIDE) for frame in frames])
    pixels = pixels[..., :1] if clip.modalities[0] == "depth" else pixels
    return _Frames(pixels, timeline.seconds, frames[0].shape[1] / frames[0].shape[0], hands)


def _render_idle_scene(index: int, modality: str) -> _Frames:
    rng = np.random.default_rng(index)
    times = np.arange(_IDLE_FRAME_COUNT) * _IDLE_SECONDS / _IDLE_FRAME_COUNT
    footage = SceneSpec.idle(rng).render(rng, times, (SIDE, SIDE), (modality,))
    return _Frames(footage.streams[modality], _IDLE_SECONDS, 1.0)


class KeypointReader:
    """Runs `KeypointStep` over videos, and caches the result on disk by their content."""

    def __init__(self, clip: ClipSpec) -> None:
        self._clip, self._keypoints = clip, KeypointStep(clip.modalities[0])
        self.weights = self._keypoints.get_weights()
        self._cache = FeatureCache(clip, hash_arrays(self.weights))
        self._step: tuple[Callable[..., np.ndarray], int] | None = None

    def read(self, videos: VideoSet) -> list[LandmarkClip]:
        readers = [partial(_read_frames, x, self._clip) for x in videos.catalog.samples]
        return self._read_clips(videos.keys, readers, get_labels(videos.catalog))

    def read_idle_scenes(self) -> list[LandmarkClip]:
        """Returns synthetic scenes in which no hand is raised, and usually a person walks past."""
        indices, modality = range(_IDLE_SCENE_COUNT), self._clip.modalities[0]
        readers = [partial(_render_idle_scene, index, modality) for index in indices]
        keys = [f"idle scene {index}" for index in indices]
        return self._read_clips(keys, readers, np.full(len(keys), NO_GESTURE))

    def _read_clips(
        self, keys: Sequence[str], readers: Sequence[Callable[[], _Frames]], labels: np.ndarray
    ) -> list[LandmarkClip]:
        results = [self._cache.load(key) for key in keys]
        missing = [index for index, arrays in enumerate(results) if not arrays]
        batches = list(itertools.batched(missing, _VIDEOS_PER_BATCH))
        for batch in track_stage(batches, "Finding keypoints", len(batches)) if batches else ():
            videos = list(parallel_map(lambda index: readers[index](), batch))
            for index, arrays in zip(batch, self._track(videos), strict=True):
                self._cache.store(keys[index], arrays)
                results[index] = arrays
        return [
            LandmarkClip(x["hands"], float(x["seconds"]), int(label), x["keypoints"])
            for x, label in zip(results, labels, strict=True)
        ]

    def _track(self, videos: Sequence[_Frames]) -> list[Arrays]:
        if self._step is None:
            step = self._keypoints
            shapes = (None, *videos[0].pixels.shape[1:]), (None, 1), (None, step.layout.size)
            self._step = compile_function(step, *((x, "float32") for x in shapes)), step.layout.size
        run_step, state_size = self._step
        elapsed = np.array([[x.seconds / len(x.pixels)] for x in videos], "float32")
        state, outputs = np.zeros((len(videos), state_size), "float32"), []
        for index in range(max(len(x.pixels) for x in videos)):
            frames = np.array([x.pixels[min(index, len(x.pixels) - 1)] for x in videos], "float32")
            keypoints, state = run_step(frames, elapsed, state)
            outputs.append(keypoints)
        results = []
        for video, keypoints in zip(videos, np.stack(outputs, axis=1), strict=True):
            count, scale = (
                len(video.pixels),
                np.append(get_frame_extent(video.aspect_ratio), [1, 1]),
            )
            hands = np.zeros((count, *HAND_FRAME_SHAPE)) if video.hands is None else video.hands
            arrays = {
                "hands": hands,
                "keypoints": keypoints[:count] * scale,
                "seconds": video.seconds,
            }
            results.append({name: np.asarray(x, "float32") for name, x in arrays.items()})
        return results
