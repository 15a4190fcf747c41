"""Temporal alignment of a sample's streams."""

from collections.abc import Mapping
from itertools import permutations

import numpy as np

from keras_gesture.data.catalog import Sample
from keras_gesture.data.video import Video, VideoError
from keras_gesture.data.video.images import ImageDirectory

_END_TOLERANCE_SECONDS = 0.5  # Annotations are rounded, so they may exceed the duration.
_LENGTH_TOLERANCE = 0.05  # The fraction of its frames that a sensor may drop.


def _check_complete(directory: ImageDirectory, other: Video) -> None:
    """Raises if `directory` has fewer frames than `other` and its names show no lower rate."""
    if len(directory) >= len(other) - max(1, _LENGTH_TOLERANCE * len(other)):
        return
    spans: list[float | None] = [len(other)]
    if isinstance(other, ImageDirectory):
        spans.append(other.number_span)
    elif other.times is not None:
        spans += [np.ptp(other.times) * unit for unit in (1, 1e3, 1e6, 1e9)]
    actual_span, tolerance = directory.number_span or 0, _LENGTH_TOLERANCE + 1 / len(directory)
    if not any(span and abs(actual_span / span - 1) < tolerance for span in spans):
        raise VideoError(
            directory.name,
            f"it has {len(directory)} frames and {other.name} has {len(other)}, so it may be "
            "truncated. If its frame rate is lower, name each file after the matching frame index "
            "(0.png, 2.png, ...), or save it as a video",
        )


class Timeline:
    """Aligns the videos of a sample, which have the same keys as `sample.files`.

    If `sample.frames` is set, its ranges define the alignment. Otherwise the first stream is the
    reference. A stream with the same frame count, or without timestamps, is stretched to its
    duration. Any other stream is aligned by timestamp, and the sample ends with the shorter one.

    Attributes:
        seconds: The duration of the sample.
        frame_count: The number of reference frames in the sample.
    """

    def __init__(self, sample: Sample, videos: Mapping[str, Video]) -> None:
        self._sample, self._videos = sample, videos
        first, self._reference = next(iter(videos.items()))
        self._times = self._reference.get_times(sample.fps)
        if sample.frames:
            self._ranges = {name: self._resolve_frame_range(name) for name in videos}
            self._start, end = self._times[list(self._ranges[first])]
        else:
            for video, other in permutations(videos.values(), 2):
                if isinstance(video, ImageDirectory):
                    _check_complete(video, other)
            ends = [self._get_times(x)[-1] for x in videos.values() if self._is_aligned_by_time(x)]
            self._start, end = self._resolve_time_range(min([self._times[-1], *ends]))
        self.seconds = end - self._start
        start_index, stop_index = self._times.searchsorted([self._start - 1e-6, end - 1e-6])
        self.frame_count = max(int(stop_index - start_index), 1)

    def _resolve_frame_range(self, name: str) -> tuple[int, int]:
        video = self._videos[name]
        first, stop = self._sample.get_frame_range(name) or (0, 0)
        if isinstance(video, ImageDirectory):
            video.check_numbering()
        if not 0 <= first < min(stop, len(video)) or stop > len(video) + 1:  # Allow for rounding.
            cause = f"it has {len(video)} frames, but its label is for frames {first + 1} to {stop}"
            raise VideoError(video.name, cause)
        return first, min(stop, len(video))

    def _resolve_time_range(self, last: float) -> tuple[float, float]:
        start, end = self._sample.seconds or (0.0, last)
        if not 0 <= start < min(end, last) or last + _END_TOLERANCE_SECONDS < end < np.inf:
            cause = f"it ends at {last:.2f} s, but its label is for {start:g} to {end:g} s"
            raise VideoError(self._reference.name, cause)
        if end <= (first := self._times[0]):
            cause = f"it starts at {first:.2f} s, but its label is for {start:g} to {end:g} s"
            raise VideoError(self._reference.name, cause)
        return max(start, first), min(end, last)

    def _get_times(self, video: Video) -> np.ndarray:
        """Returns the timestamps of `video`, shifted to start with the reference stream."""
        times = video.get_times(self._sample.fps)
        return times - times[0] + self._times[0]

    def _is_aligned_by_time(self, video: Video) -> bool:
        has_times = video.times is not None and self._reference.times is not None
        return has_times and len(video) != len(self._reference)

    def get_frame_indices(self, name: str, fractions: np.ndarray) -> np.ndarray:
        """Returns the frame indices of stream `name` at `fractions` (0 to 1) of the sample."""
        video, times = self._videos[name], self._start + fractions * self.seconds
        if self._sample.frames:
            first, stop = self._ranges[name]
            indices = first + fractions * (stop - first)
        elif self._is_aligned_by_time(video):
            indices = self._get_times(video).searchsorted(times, "right") - 1
        else:
            indices = np.interp(times, self._times, np.linspace(0, len(video), len(self._times)))
        return indices.astype(int).clip(0, len(video) - 1)
