"""Video sources: video files, still images, image directories and arrays."""

import functools
import os
import re
from itertools import chain
from pathlib import Path

import numpy as np

from keras_gesture.data.video.base import Opener, Video, VideoError
from keras_gesture.data.video.container import VideoFile, write_video
from keras_gesture.data.video.images import (
    IMAGE_SUFFIXES,
    EncodedImages,
    ImageDirectory,
    read_image_file,
)
from keras_gesture.data.video.landmarks import open_array
from keras_gesture.utils.types import StrPath

__all__ = ["Source", "Video", "VideoError", "VideoFile", "open_video", "read_video", "write_video"]

Source = StrPath | np.ndarray | Opener
MAX_BYTES = 8 * 2**30


@functools.lru_cache(64)
def _open_cached(name: Path, path: Path, *_version: int) -> VideoFile:
    """Indexes a file once per `_version`, because many samples may be segments of one file."""
    return VideoFile(str(name), lambda: path.open("rb"))


def open_video(source: Source) -> Video:
    """Indexes the frames and timestamps of `source`, and returns a `Video` that decodes lazily."""
    if isinstance(source, np.ndarray):
        return open_array(source, "The array")
    if not isinstance(source, str | os.PathLike):
        if isinstance(source, Opener):
            return source.open()
        raise TypeError(f"`source` must be a path or a NumPy array. Received: {type(source)}")
    path = Path(source)
    if path.is_dir():
        return ImageDirectory(path)
    if not path.exists():
        is_url = re.match("[a-z]{3,}:/", str(source))
        hint = " Only local files are read; see `kg.data.download` (--allow-url)." if is_url else ""
        raise FileNotFoundError(f"{source}: there is no such file or directory.{hint}")
    if not (status := path.stat()).st_size:
        raise VideoError(path, "the file is empty")
    if path.suffix.lower() == ".npy":
        return open_array(path, str(path))
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return EncodedImages(str(path), [read_image_file(str(path))], np.zeros(0), lossy=False)
    return _open_cached(path, path.absolute(), status.st_mtime_ns, status.st_size)


def read_video(path: Source) -> np.ndarray:
    """Decodes every frame of a video, with its display rotation applied.

    Args:
        path: A video file, a still image, an image directory, a `.npy` file or an array.

    Returns:
        An array of shape (frames, height, width, channels): uint8 RGB for color and 8-bit
        grayscale, or single-channel uint16 for 16-bit depth.

    Raises:
        FileNotFoundError: If `path` does not exist.
        VideoError: If the video cannot be decoded, or its frames exceed 8 GB. Datasets and
            `predict` decode only the frames they need, and have no such limit.

    Example:

    >>> kg.data.write_video("still.mp4", np.zeros((5, 48, 64, 3), "uint8"))
    >>> kg.data.read_video("still.mp4").shape
    (5, 48, 64, 3)
    """
    video = open_video(path)
    frames = video.iterate_frames(np.arange(len(video)))
    first = next(frames)
    if (size := first.nbytes * len(video)) > MAX_BYTES:
        raise VideoError(
            video.name,
            f"its {len(video)} frames would take {size / 2**30:.0f} GB, over the limit of "
            f"{MAX_BYTES // 2**30} GB. Datasets and `predict` decode only the frames they need",
        )
    return np.fromiter(chain([first], frames), (first.dtype, first.shape), len(video))
