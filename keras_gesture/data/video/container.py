"""Reads and writes video files with PyAV, which is imported lazily."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any, BinaryIO

import numpy as np

from keras_gesture.data.resize import resize
from keras_gesture.data.video.base import (
    MAX_FRAME_PIXELS,
    MAX_SECONDS,
    Video,
    VideoError,
    check_frame_size,
)
from keras_gesture.data.video.timestamps import MAX_FRAME_COUNT, index_frames, index_packets
from keras_gesture.data.video.truncation import is_truncated
from keras_gesture.utils.filesystem import atomic_path
from keras_gesture.utils.types import StrPath

WRITABLE_SUFFIXES = (".mp4", ".mkv", ".mov")  # The output formats that the CLI accepts.
_MIN_SEEK_FRAMES = 24  # Seek only if that saves decoding this many frames.
_MAX_EMPTY_TRAILING_PACKETS = 2  # Some codecs end with packets that decode to no frame.
_HDR_TRANSFERS = 16, 18  # PQ and HLG, as ITU-T H.273 numbers them.
_WIDE_GAMUT_PRIMARIES = 9, 11, 12  # BT.2020, DCI-P3 and Display P3.
_BT709 = 1
DECODER_OPTIONS = {"max_pixels": str(MAX_FRAME_PIXELS)}


class VideoFile(Video):
    """A video file. Frame count and timestamps come from packets, since headers are unreliable."""

    def __init__(self, name: str, open_file: Callable[[], BinaryIO]) -> None:
        self.name, self._open_file = name, open_file
        with open_file() as file:
            if is_truncated(file):
                raise VideoError(name, "the file is truncated: its header declares more bytes")
            file.seek(0)
            self._is_avi = file.read(4) == b"RIFF"
        with self._open() as (container, stream):
            self.lossy = stream.codec_context.codec.lossy
            # AVI timestamps follow the decoding order, which differs from B-frames' display order.
            is_reordered = self._is_avi and stream.codec_context.has_b_frames
            index = index_packets(container, stream, is_reordered)
        if index is None:
            with self._open() as (container, stream):
                index = index_frames(container, stream)
        self.times, self._index = index.times, index
        if not len(self):
            raise VideoError(name, "it has no frames")
        if len(self) > MAX_FRAME_COUNT or index.times[-1] > MAX_SECONDS:
            limits = f"{MAX_FRAME_COUNT:,} frames or {MAX_SECONDS // 3600} hours"
            raise VideoError(name, f"it exceeds the limit of {limits}")

    def __len__(self) -> int:
        return len(self._index.times) - 1

    @contextmanager
    def _open(self) -> Iterator[tuple[Any, Any]]:
        import av

        # Python opens the file. FFmpeg must not open URLs or the entries of a playlist.
        options = {"protocol_whitelist": "none", **DECODER_OPTIONS}
        if not self._is_avi:  # Probing decodes frames, which is needed only to detect AVI B-frames.
            options["skip_frame"] = "all"
        try:
            with self._open_file() as file, av.open(file, "r", options=options) as container:
                stream: Any = container.streams.best("video")
                if stream is None or stream.codec_context is None:
                    raise VideoError(self.name, "it has no decodable video stream")
                codec = stream.codec_context
                check_frame_size(self.name, codec.height, codec.width)
                codec.options, codec.thread_type = dict(DECODER_OPTIONS), "AUTO"
                codec.thread_count = 1 if codec.width * codec.height < 640 * 480 else 0
                yield container, stream
        except av.FFmpegError as error:
            cause = f"it is not a video, or it is corrupt ({error.strerror})"
            raise VideoError(self.name, cause) from error

    def _decode(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        convert = None
        with self._open() as (container, stream):
            frames, position, frame = self._enumerate_frames(container.decode(stream)), -1, None
            for index in indices:
                if seek_result := self._seek(container, stream, position, index):
                    frames, (position, frame) = seek_result
                while position < index and (next_frame := next(frames, None)):
                    position, frame = next_frame
                if frame is None or position < index - _MAX_EMPTY_TRAILING_PACKETS:
                    cause = f"it is corrupt: only {position + 1} of its {len(self)} frames decode"
                    raise VideoError(self.name, cause)
                if convert is None:
                    convert = build_frame_converter(stream, frame)
                    self._display_transform = _build_display_transform(stream, frame)
                    self._is_tone_mapped = frame.color_trc in _HDR_TRANSFERS
                yield convert(frame)

    def _enumerate_frames(self, frames: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        """Yields (frame index, frame), using the timestamps where they exist."""
        position, timestamps = -1, self._index.timestamps
        for frame in frames:
            position += 1
            if frame.pts is not None and timestamps is not None:  # Frames may share a timestamp.
                first, stop = timestamps.searchsorted([frame.pts, frame.pts + 1]).tolist()
                position = position if first <= position < stop else first
            yield position, frame

    def _seek(self, container: Any, stream: Any, position: int, index: int) -> Any:
        """Seeks to a keyframe at or before `index`, if that is faster than decoding up to it.

        Formats without an index can overshoot, so earlier keyframes are tried in turn.

        Returns:
            (frame iterator, its first item), or None if there was no seek.
        """
        timestamps, keyframes = self._index.timestamps, self._index.keyframes
        if timestamps is None or index - position <= _MIN_SEEK_FRAMES:
            return None
        keyframes = keyframes[keyframes <= index]
        if not len(keyframes) or keyframes[-1] - position <= _MIN_SEEK_FRAMES:
            return None
        for timestamp in (*timestamps[keyframes[::-1]], min(timestamps[0], 0)):
            container.seek(int(timestamp), stream=stream)
            frames = self._enumerate_frames(container.decode(stream))
            if (first := next(frames, None)) and first[0] <= index:
                return frames, first
        raise VideoError(self.name, f"it is corrupt: frame {index} cannot be found")


@functools.lru_cache(4)
def _get_tone_mapper(*_frame_format: object) -> Callable[[Any], Any]:
    """Cached per frame format, because FFmpeg takes over a second to build its lookup table."""
    from av.video.reformatter import VideoReformatter

    reformatter, lock = VideoReformatter(), threading.Lock()

    options: dict[str, Any] = {"dst_color_trc": _BT709, "dst_color_primaries": _BT709}

    def tone_map(frame: Any) -> Any:
        with lock:
            return reformatter.reformat(frame, format="rgb24", **options)

    return tone_map


def build_frame_converter(stream: Any, first: Any) -> Callable[[Any], np.ndarray]:
    """Returns a function that converts the frames of `stream` to SDR arrays, as displayed.

    The format, color space and rotation are taken from the frame `first`.
    """
    from av.video.reformatter import VideoReformatter

    transform, is_depth = _build_display_transform(stream, first), "gray16" in first.format.name
    reformat: Callable[[Any], Any] = functools.partial(
        VideoReformatter().reformat, format="gray16le" if is_depth else "rgb24", threads=1
    )
    transfer, primaries, size = first.color_trc, first.color_primaries, (first.width, first.height)
    if not is_depth and (transfer in _HDR_TRANSFERS or primaries in _WIDE_GAMUT_PRIMARIES):
        reformat = _get_tone_mapper(size, first.format.name, transfer, primaries)
    return lambda frame: transform(np.atleast_3d(reformat(frame).to_ndarray()))


def _build_display_transform(stream: Any, frame: Any) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function that applies the sample aspect ratio and the display matrix."""
    pixel_aspect = float(stream.sample_aspect_ratio or 1)
    if not 1 / 8 <= pixel_aspect <= 8:  # No real format has such a ratio.
        pixel_aspect = 1
    matrix = frame.side_data.get("DISPLAYMATRIX")
    a, b, _, c, d = (1, 0, 0, 0, 1) if matrix is None else np.frombuffer(matrix, "int32")[:5]
    is_transposed = abs(b) > abs(a)
    y_step, x_step = (-1 if sign < 0 else 1 for sign in ((b, c) if is_transposed else (d, a)))

    def transform(pixels: np.ndarray) -> np.ndarray:
        pixels = resize(pixels, len(pixels), max(round(pixels.shape[1] * pixel_aspect), 1))
        return (pixels.swapaxes(0, 1) if is_transposed else pixels)[::y_step, ::x_step]

    return transform


@contextmanager
def open_video_writer(path: StrPath, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """Yields a function that appends a frame. The file is created atomically on exit."""
    import av

    def write(frame: np.ndarray) -> None:
        is_depth = frame.dtype == "uint16"
        if not container.streams:
            rate = Fraction(fps).limit_denominator(1001)
            stream = container.add_stream("ffv1" if is_depth else "libx264", rate)
            codec = stream.codec_context
            codec.height, codec.width = (n if is_depth else n + n % 2 for n in frame.shape[:2])
            codec.pix_fmt = "gray16le" if is_depth else "yuv420p"
        stream = container.streams[0]
        pixels = resize(frame, stream.codec_context.height, stream.codec_context.width)
        pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
        pixel_format = "gray16le" if is_depth else "gray" if pixels.ndim == 2 else "rgb24"
        container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, pixel_format)))

    container: Any
    with atomic_path(path) as temporary, av.open(str(temporary.absolute()), "w") as container:
        yield write
        if not container.streams:
            raise VideoError(path, "there are no frames to write")
        container.mux(container.streams[0].encode())


def write_video(path: StrPath, frames: Iterable[np.ndarray], fps: float = 15) -> None:
    """Writes uint8 frames as H.264, or uint16 depth as lossless FFV1.

    Args:
        path: The output file. Its suffix selects the container, and must be `.mkv` for depth.
        frames: Frames of shape (height, width, channels). H.264 requires even dimensions, so an
            odd height or width is increased by one pixel.
        fps: The frame rate.

    Raises:
        VideoError: If `frames` is empty.

    Example:

    >>> kg.data.write_video("depth.mkv", np.full((3, 8, 8, 1), 1200, "uint16"))
    >>> int(kg.data.read_video("depth.mkv").max())
    1200
    """
    with open_video_writer(path, fps) as write:
        for frame in frames:
            write(frame)
