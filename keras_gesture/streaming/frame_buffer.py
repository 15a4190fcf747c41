"""A buffer of a stream's recent frames, from which clips are sampled as from a file."""

from bisect import bisect_right
from collections import deque
from collections.abc import Iterator, Mapping

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.catalog import Sample
from keras_gesture.data.recording import Clip, Recording
from keras_gesture.data.resize import limit_size
from keras_gesture.data.streams import resize_to_working_size
from keras_gesture.data.video.base import Video
from keras_gesture.modalities import is_hands

_SENSOR_TIMEOUT_SECONDS = 0.5
_MAX_SIDE_FOR_HAND_CROP = 384  # A hand's crop is known only once its gesture ends.


class _BufferedVideo(Video):
    """Timestamped frames in memory. It is its own `Opener`."""

    def __init__(self, modality: str, frames: list[np.ndarray], times: np.ndarray) -> None:
        self.name, self._frames, self.times = f"The {modality} stream", frames, times
        self.has_landmarks = is_hands(modality)

    def __len__(self) -> int:
        return len(self._frames)

    def _decode(self, indices: np.ndarray) -> Iterator[np.ndarray]:
        return (self._frames[index] for index in indices)

    def open(self) -> Video:
        return self


class FrameBuffer:
    """Holds the last `seconds` of a stream. Each frame is resized once, for all clips that use it.

    Consecutive sampling without `spec.fps` is resampled to 30 fps, so that a clip's duration does
    not depend on the camera's frame rate.

    Attributes:
        hand_modalities: The streams of landmarks that `add` must receive besides the pixels.
    """

    def __init__(self, spec: ClipSpec, seconds: float) -> None:
        self._spec = spec.replace(fps=spec.fps or (30 if spec.sampling == "consecutive" else None))
        self._model_modalities, self._seconds = spec.modalities, seconds
        if spec.uses_hands and not any(map(is_hands, spec.modalities)):
            self._spec = self._spec.replace(modalities=(*spec.modalities, "hands"))
        self.hand_modalities = list(filter(is_hands, self._spec.modalities))
        self._last_times: dict[str, float] = {}
        self._entries: deque[tuple[float, Clip]] = deque()

    def add(self, frames: Mapping[str, np.ndarray], time: float) -> Clip:
        """Stores and returns resized copies of `frames`, since a camera may reuse its buffer.

        A modality that is absent from `frames` repeats its last frame, until it times out.
        """
        stored = {m: self._resize(x, m).copy() for m, x in frames.items()}
        self._last_times |= dict.fromkeys(stored, time)
        if self._entries:
            live = {m for m, t in self._last_times.items() if time - t <= _SENSOR_TIMEOUT_SECONDS}
            stored = {m: x for m, x in self._entries[-1][1].items() if m in live} | stored
        self._entries.append((time, stored))
        while len(self._entries) > 1 and self._entries[1][0] < time - self._seconds:
            self._entries.popleft()
        return stored

    def _resize(self, frame: np.ndarray, modality: str) -> np.ndarray:
        if is_hands(modality) or self._spec.crop == "hand":
            return limit_size(frame, _MAX_SIDE_FOR_HAND_CROP)
        return resize_to_working_size(frame, modality, self._spec)

    def clear(self) -> None:
        self._entries.clear()

    def read_clip(self, start: float, end: float) -> Clip:
        """Samples the model's input from the frames that were current from `start` to `end`."""
        rows = list(self._entries)
        first, stop = (max(bisect_right(rows, t, key=lambda row: row[0]), 1) for t in (start, end))
        rows = rows[first - 1 : stop]
        names = [m for m in rows[-1][1] if all(m in frames for _, frames in rows)] or [*rows[-1][1]]
        times, frames = zip(*(row for row in rows if {*names} <= row[1].keys()), strict=True)
        timestamps = np.append(times, times[-1] + np.diff(times).min(initial=1)) - times[0]
        videos = {m: _BufferedVideo(m, [x[m] for x in frames], timestamps) for m in names}
        clip = Recording(Sample(videos), self._spec, self._spec.optional).read_center_clip()
        return {name: clip[name] for name in self._model_modalities}
