"""Sequences of hand landmarks: tracking with a disk cache, and resampling in time.

A sequence has the shape `(steps, 2, 21, 4)`, and its steps divide a sample into equal parts.
"""

import hashlib
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.resize import limit_size
from keras_gesture.data.video import Video, VideoError
from keras_gesture.modalities import HAND_FRAME_SHAPE
from keras_gesture.utils.filesystem import atomic_path, get_video_cache_directory

_CACHE_VERSION = 1  # Increment it when a change to the tracker alters its results.
_TRACKING_FPS = 10
_MIN_TRACKED_FRAMES, _MAX_TRACKED_FRAMES, _MAX_CONSECUTIVE_FRAMES = 12, 32, 256
_MAX_TRACKED_SIDE = 960
_MAX_GAP_SECONDS = 0.6
MIRROR = np.diag([-1.0, 1.0])


def count_tracked_frames(seconds: float, clip: ClipSpec) -> int:
    """Returns the number of evenly spaced frames to track in a sample of this duration."""
    limit = _MAX_TRACKED_FRAMES if clip.sampling == "even" else _MAX_CONSECUTIVE_FRAMES
    limit = max(limit, clip.hand_frames or clip.frames)
    return min(max(round(seconds * _TRACKING_FPS), _MIN_TRACKED_FRAMES), limit)


def read_frames(video: Video, indices: np.ndarray) -> list[np.ndarray]:
    """Returns the landmarks, or the pixels at the tracker's resolution, at ascending `indices`."""
    unique, order = np.unique(indices, return_inverse=True)
    frames = [limit_size(frame, _MAX_TRACKED_SIDE) for frame in video.iterate_frames(unique)]
    if frames[0].dtype == "uint16":
        raise VideoError(video.name, "hands are tracked in color, but it is 16-bit depth")
    return [frames[index] for index in order]


def track_with_cache(frames: Sequence[np.ndarray], seconds: float) -> np.ndarray:
    """Returns the landmarks in `frames`, from the disk cache if the same pixels were tracked."""
    digest = hashlib.sha256(f"{_CACHE_VERSION} {frames[0].shape} {seconds:.3f}".encode())
    for frame in frames:
        digest.update(np.ascontiguousarray(frame).data)
    path = get_video_cache_directory() / "hands" / f"{digest.hexdigest()[:32]}.npy"
    with suppress(OSError, ValueError, EOFError):
        if (sequence := np.load(path)).shape == (len(frames), *HAND_FRAME_SHAPE):
            return sequence
    from keras_gesture.hands.sequences import track_frames  # It imports Keras.

    sequence = track_frames(frames, np.arange(len(frames)) * seconds / len(frames))
    with suppress(OSError), atomic_path(path) as temporary_path:
        np.save(temporary_path, sequence)
    return sequence


def get_presence(sequence: np.ndarray) -> np.ndarray:
    """Returns a boolean `(steps, 2)` mask of the hands that are present."""
    return sequence[..., 0, 3] > 0


def fill_gaps(sequence: np.ndarray, seconds: float) -> np.ndarray:
    """Returns a copy in which each hand is interpolated linearly across its short absences."""
    result = sequence.copy()
    for slot, is_present in enumerate(get_presence(sequence).T):
        for before, after in pairwise(np.flatnonzero(is_present)):
            if 0 < (after - before - 1) * seconds / len(sequence) <= _MAX_GAP_SECONDS:
                first, last = sequence[[before, after], slot]
                result[before : after + 1, slot] = np.linspace(first, last, after - before + 1)
    return result


def resample(sequence: np.ndarray, fractions: np.ndarray, presence_column: int = 3) -> np.ndarray:
    """Returns the hands at `fractions` of the sample. Beyond 0 and 1, the edge step repeats."""
    positions = (fractions * len(sequence) - 0.5).clip(0, len(sequence) - 1)
    roundings = np.floor(positions), np.ceil(positions), np.rint(positions)
    earlier, later, nearest = sequence[np.array(roundings, int)]
    weights = (positions % 1).astype("float32").reshape(-1, *[1] * (sequence.ndim - 1))
    is_tracked = earlier[..., presence_column, None] * later[..., presence_column, None] > 0
    return np.where(is_tracked, earlier + (later - earlier) * weights, nearest)


def transform(sequence: np.ndarray, matrix: np.ndarray, origin: Sequence[float]) -> np.ndarray:
    """Returns `matrix @ (point - origin)` for each (x, y), with z scaled by the mean factor."""
    result = sequence.copy()
    result[..., :2] = (sequence[..., :2] - origin) @ np.transpose(matrix)
    result[..., 2] *= np.sqrt(abs(np.linalg.det(matrix)))
    return result * (sequence[..., 3:] > 0)
