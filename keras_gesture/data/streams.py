"""Reads one modality of a sample at the working resolution, in the model's dtype and channels."""

import functools
from itertools import chain

import cv2
import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import flow
from keras_gesture.data.hand_crop import Rectangle
from keras_gesture.data.resize import resize
from keras_gesture.data.video import Video, VideoError
from keras_gesture.modalities import get_modality_type

_MIN_LOSSY_DEPTH = 20  # Lower values are codec ringing in invalid regions, not near objects.
_CROP_MARGIN = 8 / 7  # Working size relative to the model's input size, for random crops.


def get_modality_dtype(modality: str) -> str:
    dtypes = {"depth": "uint16", "infrared": "uint16", "hands": "float32"}
    return dtypes.get(get_modality_type(modality), "uint8")


class Stream:
    """Reads a video as one modality. With `is_derived`, it computes optical flow from the video.

    Attributes:
        aspect_ratio: The original width / height. NaN until a frame has been read.
        crop: The part of each frame to keep, before it is resized.
    """

    def __init__(
        self, video: Video, modality: str, clip: ClipSpec, fps: float, is_derived: bool
    ) -> None:
        self.video, self.modality, self._clip, self._fps = video, modality, clip, fps
        self._type, self._is_derived = get_modality_type(modality), is_derived
        self.aspect_ratio = np.nan
        self.crop: Rectangle | None = None
        if video.has_landmarks:
            raise VideoError(video.name, f"expected {modality}, received hand landmarks")

    def read(self, indices: np.ndarray) -> np.ndarray:
        """Returns the frames at `indices`, which may be repeated and unsorted."""
        if self._is_derived:
            times = self.video.get_times(self._fps)
            pairs = flow.select_frame_pairs(times, indices)
            earlier, later = self._read(pairs)
            return flow.compute_flow(earlier, later, times[pairs[1]] - times[pairs[0]])
        frames = remove_codec_artifacts(self._read(indices), self.modality, self.video.lossy)
        return frames.astype(get_modality_dtype(self.modality), copy=False)

    def _read(self, indices: np.ndarray) -> np.ndarray:
        unique, order = np.unique(indices, return_inverse=True)
        decoded = map(self._preprocess, self.video.iterate_frames(unique))
        first = next(decoded)
        frames = np.fromiter(chain([first], decoded), (first.dtype, first.shape), len(unique))
        return frames if np.array_equal(unique, indices) else frames[order.reshape(indices.shape)]

    def _preprocess(self, frame: np.ndarray) -> np.ndarray:
        if frame.dtype == "uint16" and self._type in ("rgb", "flow") and not self._is_derived:
            cause = f"expected {self.modality}, received 16-bit depth"
            raise VideoError(self.video.name, f"{cause}. Build depth models with `clip=train.clip`")
        if frame.dtype == "uint8" and self._clip.ranges.get(self.modality, (0,))[0] > 255:
            low, high = self._clip.ranges[self.modality]
            cause = f"it is 8-bit, but the model's {self.modality} range is {low:g} to {high:g}"
            raise VideoError(self.video.name, cause)
        frame = self.crop.crop_pixels(frame) if self.crop else frame
        self.aspect_ratio = frame.shape[1] / frame.shape[0]
        frame = resize_to_working_size(frame, self.modality, self._clip)
        if self._type == "rgb" or frame.shape[2] == 1:
            return frame
        if self._type == "flow" and not self._is_derived:
            return frame[..., :2]
        gray = cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY)[..., None]
        if self._type == "depth" and np.abs(frame.astype("int16") - gray).mean() > 8:
            raise VideoError(self.video.name, "expected depth, received a color image")
        return gray


def remove_codec_artifacts(pixels: np.ndarray, modality: str, lossy: bool) -> np.ndarray:
    """Binarizes a mask to 0 and 255, and zeroes the ringing in invalid regions of lossy depth."""
    if get_modality_type(modality) == "mask":  # A lossless mask may use 1 for the foreground.
        return (pixels > (127 if lossy else 0)) * np.uint8(255)
    if get_modality_type(modality) == "depth" and lossy and pixels.dtype == "uint8":
        return pixels * (pixels >= _MIN_LOSSY_DEPTH)
    return pixels


def resize_to_working_size(frame: np.ndarray, modality: str, clip: ClipSpec) -> np.ndarray:
    """Downsamples to the smallest size that still covers the model's crop. It is idempotent."""
    height, width = _compute_working_size(frame.shape[:2], clip)
    return resize(frame, height, width, allows_interpolation(modality) and frame.dtype == "uint8")


@functools.lru_cache(256)
def _compute_working_size(size: tuple[int, ...], clip: ClipSpec) -> tuple[int, ...]:
    scales = np.array(clip.size) * _CROP_MARGIN / clip.zoom / size
    if clip.crop == "center":
        scales[:] = scales.max()
    return tuple(np.ceil(size * scales.clip(max=1) - 1e-6).astype(int).tolist())


def allows_interpolation(modality: str) -> bool:
    """Returns whether resizing may average neighboring pixels of `modality`."""
    return get_modality_type(modality) not in ("depth", "mask")
