"""Hand landmarks stored as an array, which are read like the frames of a video."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_gesture.data.video.arrays import ArrayVideo, map_array
from keras_gesture.data.video.base import Video, VideoError
from keras_gesture.modalities import HAND_FRAME_SHAPE

_TYPICAL_HAND_SIZE = 0.25  # In the unit of the `"hands"` modality.
_MAX_FRAME_COUNT = 10**6


def is_landmark_array(array: np.ndarray) -> bool:
    return array.dtype.kind in "fi" and array.ndim in (3, 4) and array.shape[-2] == 21


def open_array(source: np.ndarray | Path, name: str) -> Video:
    """Opens an array or a `.npy` file as landmarks or as pixels, according to its content."""
    array = map_array(source) if isinstance(source, Path) else source
    return LandmarkArray(array, name) if is_landmark_array(array) else ArrayVideo(source, name)


class LandmarkArray(Video):
    """An array of shape `(frames, 21, channels)` or `(frames, hands, 21, channels)`.

    With 4 channels, it is in the format of the `"hands"` modality. With 2 or 3, it has x, y and
    optionally z in one arbitrary unit, and a hand is absent where it has a NaN or only zeros.
    """

    has_landmarks = True

    def __init__(self, array: np.ndarray, name: str) -> None:
        self.name, self.array = name, array[:, None] if array.ndim == 3 else array
        frame_count, hand_count, _, channel_count = self.array.shape
        is_valid = hand_count in (1, 2) and channel_count in (2, 3, 4)
        if not (is_valid and 0 < frame_count <= _MAX_FRAME_COUNT):
            expected = f"(1 to {_MAX_FRAME_COUNT:,} frames, 1 or 2 hands, 21, 2 to 4 channels)"
            raise VideoError(name, f"its shape {array.shape} is not {expected}")
        self.is_image_aligned = channel_count == 4

    def __len__(self) -> int:
        return len(self.array)

    def _decode(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        values = np.array(self.array[indices], "float64")
        is_present = np.isfinite(values).all(axis=(2, 3)) & values.any(axis=(2, 3))
        if self.is_image_aligned and not np.isin(values[is_present][..., 3], (0, 1)).all():
            cause = "its fourth channel must be 1 where a hand is present, and else 0"
            raise VideoError(self.name, f"{cause}. Omit that channel to pass only x, y and z")
        if self.is_image_aligned:
            is_present &= values[..., 3].all(axis=2)
        points = values[is_present][..., :3]
        if len(points) and not self.is_image_aligned:
            size = np.median(np.ptp(points[..., :2], axis=1).max(axis=1)) or 1
            points[..., :2] -= points[..., :2].mean(axis=(0, 1))
            points *= _TYPICAL_HAND_SIZE / size
        frames = np.zeros((len(values), *HAND_FRAME_SHAPE), "float32")
        steps, slots = is_present.nonzero()
        frames[steps, slots, :, : points.shape[2]], frames[steps, slots, :, 3] = points, 1
        return iter(frames)
