"""Videos stored as an in-memory array or a `.npy` file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from keras_gesture.data.video.base import Video, VideoError, standardize_frame


def map_array(path: Path) -> np.ndarray:
    try:
        return np.lib.format.open_memmap(path, mode="r")
    except (ValueError, EOFError, OverflowError, RecursionError) as error:
        raise VideoError(path, f"it is truncated or not a numeric array ({error})") from error


class ArrayVideo(Video):
    def __init__(self, array: np.ndarray | Path, name: str) -> None:
        self.name, self._source = name, array
        self._shape = shape = self._get_array().shape
        # Three axes are grayscale frames, unless the last has at most 4 entries: one color image.
        if len(shape) not in (3, 4) or 0 in shape or (len(shape) == 3 and shape[2] <= 4):
            raise VideoError(name, f"its shape {shape} is not (frames, height, width, channels)")

    def _get_array(self) -> np.ndarray:
        """Maps a file on every call, because thousands of open maps would exhaust file handles."""
        return map_array(self._source) if isinstance(self._source, Path) else self._source

    def __len__(self) -> int:
        return self._shape[0]

    def _decode(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        array = self._get_array()
        return (np.array(standardize_frame(array[index], self.name)) for index in indices)
