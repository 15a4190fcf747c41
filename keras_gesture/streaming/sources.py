"""Reads timestamped frames from a file, a camera or a URL, and writes them to a video."""

import dataclasses
import re
import ssl
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from time import monotonic, sleep
from typing import Any

import certifi
import cv2
import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.catalog import Sample
from keras_gesture.data.readers.directories import ModalityFileResolver
from keras_gesture.data.recording import Clip, open_videos
from keras_gesture.data.streams import remove_codec_artifacts
from keras_gesture.data.timeline import Timeline
from keras_gesture.data.video import VideoError, container, open_video
from keras_gesture.modalities import get_source_modality
from keras_gesture.utils.logging import logger
from keras_gesture.utils.types import StrPath

type _Stream[T] = Generator[tuple[float, T], None, None]
type _Writer[T] = Callable[[float, T], None]
type FrameStream = _Stream[Clip]
_MAX_LAG_SECONDS, _MAX_QUEUE_LENGTH, _OUTPUT_FPS = 0.5, 32, 30
_CAMERA_PATTERN = re.compile("[0-9]{1,4}|/dev/(video[0-9]+|v4l/.+)")
_READ_TIMEOUT_SECONDS, _PERMISSION_TIMEOUT_SECONDS = 10, 30
_CAMERA_TIMEOUT_SECONDS = 3  # Replaces the read timeout after a camera's first frame.
_PROTOCOLS = "crypto,http,https,rtmp,rtmps,rtp,rtsp,rtsps,srt,tcp,tls,udp"  # Excludes local files.


def is_camera(source: StrPath | int) -> bool:
    """Returns whether `source` is a camera index or device.

    `Path("24")` and `"./24"` are paths, since frame directories such as Jester's are numbered.
    """
    return isinstance(source, int | str) and bool(_CAMERA_PATTERN.fullmatch(str(source)))


def open_source(source: StrPath | int, clip: ClipSpec | None = None) -> FrameStream:
    """Opens a video file, a camera or a network stream.

    A file yields every frame. A camera or a URL is read in a background thread, and frames that
    lag more than 0.5 seconds behind the newest one are dropped.

    Args:
        source: A camera index or device path, a URL, or a file path.
        clip: The model's `ClipSpec`, which selects the modalities. Defaults to RGB. The files of
            other modalities are looked up next to `source`, as in a dataset.

    Returns:
        A generator of `(time, frames)`. `time` is in seconds from 0, and `frames` maps each
        modality to an array of shape `(height, width, channels)`.

    Raises:
        ValueError: If `source` is a camera or a URL, and `clip` requires several sensors.
        OSError: If the source cannot be read. A camera or a URL raises it during iteration.

    Example:

    >>> kg.data.write_video("video.mp4", np.zeros((3, 32, 32, 3), "uint8"), fps=10)
    >>> [(round(time, 2), *frames) for time, frames in kg.streaming.open_source("video.mp4")]
    [(0.0, 'rgb'), (0.1, 'rgb'), (0.2, 'rgb')]
    """
    clip = clip or ClipSpec()
    scheme, is_url, address = source.partition("://") if isinstance(source, str) else ("", "", "")
    if not (is_url or is_camera(source)):
        files = ModalityFileResolver(clip.modalities).resolve(Path(str(source)))
        return read_sample_frames(Sample(files), clip)
    modality, *other_modalities = dict.fromkeys(map(get_source_modality, clip.modalities))
    if other_modalities and not clip.optional:
        raise ValueError(
            f"A camera or a URL provides one modality, but the model requires {clip.modalities}. "
            "Pass the sensors' frames to `kg.streaming.Recognizer.push`."
        )
    return _read_live(modality, f"{scheme.lower()}://{address}" if is_url else str(source))


def _read_live(modality: str, source: str) -> FrameStream:
    """Opens a camera on the calling thread: macOS prompts for permission only on the main one."""
    frames = _read_camera(_open_camera(source), source) if is_camera(source) else _read_url(source)
    with closing(drop_stale_frames(frames)) as recent_frames:
        for time, frame in recent_frames:
            yield time, {modality: frame}


def read_sample_frames(sample: Sample, spec: ClipSpec) -> FrameStream:
    """Returns the frames of a sample's untrimmed files, synchronized to the first file."""
    keys, videos = open_videos(sample, spec.modalities, spec.optional)
    if any(video.has_landmarks for video in videos.values()):  # The recognizer tracks the pixels.
        files = {key: x for key, x in sample.files.items() if not open_video(x).has_landmarks}
        if not files:
            raise VideoError(sample.name, "live recognition needs pixels, but it holds landmarks")
        return read_sample_frames(dataclasses.replace(sample, files=files), spec)
    timeline = Timeline(Sample(sample.files, fps=sample.fps), videos)
    times = next(iter(videos.values())).get_times(sample.fps)[: timeline.frame_count + 1]
    positions = ((times[:-1] + times[1:]) / 2 - times[0]) / timeline.seconds
    streams = {}
    for key, video in videos.items():
        name = key or get_source_modality(next(m for m in keys if keys[m] == key))
        denoise = partial(remove_codec_artifacts, modality=name, lossy=video.lossy)
        streams[name] = map(
            denoise, video.iterate_frames(timeline.get_frame_indices(key, positions))
        )
    rows = zip(times.tolist(), *streams.values(), strict=False)
    return ((time, dict(zip(streams, frames, strict=True))) for time, *frames in rows)


def _open_camera(source: str) -> cv2.VideoCapture:
    """Retries on macOS, where opening fails while the permission prompt is displayed."""
    cv2.utils.logging.setLogLevel(cv2.utils.logging.LOG_LEVEL_SILENT)
    attempt_count = _PERMISSION_TIMEOUT_SECONDS if sys.platform == "darwin" else 1
    for attempt in range(attempt_count):
        if attempt == 1:
            logger.info(f"Waiting up to {attempt_count} s for permission to use camera {source}.")
        sleep(1 if attempt else 0)
        camera = cv2.VideoCapture(int(source)) if source.isdigit() else cv2.VideoCapture(source)
        if camera.isOpened():
            return camera
        camera.release()
    raise OSError(
        f"Camera {source} cannot be opened. Check that it is connected, that no other "
        "program is using it, and that this program has camera permission."
    )


def _read_camera(camera: cv2.VideoCapture, source: str) -> _Stream[np.ndarray]:
    """Skips empty frames, which working cameras also return, mostly during start-up."""
    try:
        start_time = monotonic()
        deadline = start_time + _READ_TIMEOUT_SECONDS
        while monotonic() < deadline:
            success, frame = camera.read()
            if success and frame is not None and frame.size:
                yield monotonic() - start_time, cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
                deadline = monotonic() + _CAMERA_TIMEOUT_SECONDS
            else:
                sleep(0.01)
        raise OSError(f"Camera {source} stopped returning frames. It may have been unplugged.")
    finally:
        camera.release()


def _decode_skipping_errors(connection: Any) -> Iterator[Any]:
    """Skips corrupt packets, unless no frame has been decoded for `_READ_TIMEOUT_SECONDS`."""
    import av

    stream, deadline = connection.streams.video[0], monotonic() + _READ_TIMEOUT_SECONDS
    stream.codec_context.options = dict(container.DECODER_OPTIONS)
    for packet in connection.demux(stream):
        try:
            for frame in packet.decode():
                yield frame
                deadline = monotonic() + _READ_TIMEOUT_SECONDS
        except av.FFmpegError:
            if monotonic() > deadline:
                raise


def _read_url(url: str) -> _Stream[np.ndarray]:
    """Yields each frame no earlier than its timestamp, since some servers send bursts of seconds.

    Motion JPEG has no timestamps, so its frames get their arrival times, not FFmpeg's estimates.
    Error messages name only the scheme and host, since a URL may contain passwords, keys or tokens.
    """
    import av

    redacted_url = re.sub(r"(.*?://)(.*@)?([^/?#]*).*", r"\1\3", url, flags=re.S)
    # PyAV's TLS library has no root certificates of its own on Debian.
    ca_file = ssl.get_default_verify_paths().cafile or certifi.where()
    options = {"protocol_whitelist": _PROTOCOLS, "tls_verify": "1", "ca_file": ca_file}
    options |= container.DECODER_OPTIONS
    try:
        with av.open(url, options=options, timeout=_READ_TIMEOUT_SECONDS) as connection:
            if not (streams := connection.streams.video):
                raise OSError(f"The stream at {redacted_url} has no video.")
            convert, start_time, previous, elapsed = None, monotonic(), None, 0.0
            has_timestamps = connection.format.name not in ("mpjpeg", "mjpeg", "jpeg_pipe")
            for frame in _decode_skipping_errors(connection):
                convert = convert or container.build_frame_converter(streams[0], frame)
                if has_timestamps and frame.time is not None:
                    elapsed += 0 if previous is None else min(max(frame.time - previous, 0), 1)
                    previous = frame.time
                    sleep(max(start_time + elapsed - monotonic(), 0))
                else:
                    elapsed = monotonic() - start_time
                yield elapsed, convert(frame)
    except av.FFmpegError as error:
        raise OSError(f"The stream at {redacted_url} cannot be read: {error.strerror}.") from None


def drop_stale_frames[T](frames: _Stream[T]) -> _Stream[T]:
    """Prefetches in a thread, and drops queued frames that lag by more than `_MAX_LAG_SECONDS`."""
    queue: deque[tuple[float, T]] = deque(maxlen=_MAX_QUEUE_LENGTH)
    condition, stop, timeout = threading.Condition(), threading.Event(), 2 * _READ_TIMEOUT_SECONDS
    outcome: list[Exception | None] = []  # Empty until the reader thread finishes.

    def read_frames() -> None:
        failure = None
        try:
            with closing(frames):
                for time, frame in frames:
                    if stop.is_set():
                        break
                    with condition:
                        queue.append((time, frame))
                        while queue[0][0] < time - _MAX_LAG_SECONDS:
                            queue.popleft()
                        condition.notify()
        except Exception as error:
            failure = error
        with condition:
            outcome.append(failure)
            condition.notify()

    reader = threading.Thread(target=read_frames, daemon=True)
    reader.start()
    try:
        while True:
            with condition:
                if not condition.wait_for(lambda: queue or outcome, timeout):
                    raise OSError(f"The source timed out: no frame for {timeout} seconds.")
                if not queue:
                    break
                item = queue.popleft()
            yield item
    finally:
        stop.set()
        reader.join(1)
    if outcome[0]:
        raise outcome[0]


@contextmanager
def resample_frames[T](
    write: Callable[[T], None], fps: float, start: float = 0.0
) -> Iterator[_Writer[T]]:
    """Yields a function of `(time, frame)` that repeats or drops frames to `write` them at `fps`.

    A frame's duration is known only at the next frame or on exit, so it is written then.
    """
    written_count = 0
    pending: tuple[float, T] | None = None

    def write_pending(end_position: float) -> None:
        nonlocal written_count
        while pending and written_count < end_position:
            write(pending[1])
            written_count += 1

    def add_frame(time: float, frame: T) -> None:
        nonlocal pending
        position = (time - start) * fps
        write_pending(position - 0.5)
        pending = position, frame

    yield add_frame
    if pending:
        write_pending(pending[0] + 0.5)


@contextmanager
def open_timestamped_writer(path: StrPath, start: float = 0.0) -> Iterator[_Writer[np.ndarray]]:
    """Yields a function of `(time, frame)` that writes a 30 fps video beginning at `start`."""
    writer = container.open_video_writer(path, _OUTPUT_FPS)
    with writer as write, resample_frames(write, _OUTPUT_FPS, start) as add_frame:
        yield add_frame
