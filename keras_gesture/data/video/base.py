"""The base class, errors and limits shared by all video sources."""

import abc
from collections.abc import Iterator
from typing import Protocol, runtime_checkable

import numpy as np

from keras_gesture.data.resize import resize

MAX_FRAME_PIXELS = 2**26  # 8192x8192; twice an 8K frame.
MAX_SECONDS = 7 * 24 * 3600


class VideoError(ValueError):
    """Raised for an unreadable or invalid video. It is a subclass of `ValueError`.

    Args:
        name: The path or name of the video.
        cause: The reason, without a final period.

    Example:

    >>> Path("empty.mp4").touch()
    >>> kg.data.read_video("empty.mp4")
    Traceback (most recent call last):
    keras_gesture.data.video.base.VideoError: empty.mp4: the file is empty.
    """

    def __init__(self, name: object, cause: str) -> None:
        super().__init__(str(name), cause)  # Unpickling passes `args` to the constructor.

    def __str__(self) -> str:
        return "{}: {}.".format(*self.args)


def check_frame_size(name: object, height: int, width: int) -> None:
    if height * width > MAX_FRAME_PIXELS:
        limit = f"the limit of {MAX_FRAME_PIXELS / 1e6:.0f} megapixels"
        raise VideoError(name, f"its frame size of {width}x{height} exceeds {limit}")


class Video(abc.ABC):
    """A sequence of frames that are decoded on demand.

    Attributes:
        name: The name used in error messages.
        times: The start of each frame, followed by the end of the last, in seconds from the start
            of the file. None if the frames have no timestamps.
        lossy: Whether compression may have changed the pixel values.
        has_landmarks: Whether the frames are those of the `"hands"` modality instead of pixels.
        is_image_aligned: For landmarks, whether their coordinates refer to the camera's frame.
    """

    name: str
    times: np.ndarray | None = None
    lossy = False
    has_landmarks = False
    is_image_aligned = True

    @abc.abstractmethod
    def __len__(self) -> int: ...

    @abc.abstractmethod
    def _decode(self, indices: np.ndarray) -> Iterator[np.ndarray]: ...

    def get_times(self, fps: float) -> np.ndarray:
        """Returns `times`, or uniform timestamps at `fps` if there are none."""
        return np.arange(len(self) + 1) / fps if self.times is None else self.times

    def iterate_frames(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the frames at ascending `indices`, as uint8 RGB or uint16 depth.

        Every frame is resized to the size of the first.
        """
        first = None
        for frame in self._decode(indices):
            first = frame if first is None else first
            if frame.dtype != first.dtype:
                raise VideoError(self.name, "it mixes 16-bit depth with 8-bit images")
            yield resize(frame, *first.shape[:2])


@runtime_checkable
class Opener(Protocol):
    """A custom video source."""

    def open(self) -> Video: ...


def standardize_frame(frame: np.ndarray, name: str) -> np.ndarray:
    """Converts grayscale, RGB or RGBA to uint8 RGB, and 16-bit grayscale to one depth channel."""
    pixels = frame[..., None] if frame.ndim == 2 else frame
    if pixels.ndim != 3 or pixels.shape[2] not in (1, 3, 4) or not pixels.size:
        raise VideoError(name, f"a frame of shape {frame.shape} is not grayscale, RGB or RGBA")
    check_frame_size(name, *pixels.shape[:2])
    if pixels.dtype.kind == "u" and pixels.itemsize == 2:
        is_depth = pixels.shape[2] == 1
        return pixels.astype("uint16") if is_depth else (pixels[..., :3] >> 8).astype("uint8")
    if pixels.dtype != "uint8":
        cause = f"the value range of {pixels.dtype} pixels is unknown"
        raise VideoError(name, f"{cause}. Use uint8 from 0 to 255, or uint16 for depth")
    return pixels.repeat(3, axis=2) if pixels.shape[2] == 1 else pixels[..., :3]
