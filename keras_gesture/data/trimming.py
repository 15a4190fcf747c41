"""Finds the intervals of a recording that contain motion."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from keras_gesture.data.motion import MotionDetector
from keras_gesture.data.video import Video

Interval = tuple[float, float]
TimedFrames = Iterable[tuple[float, np.ndarray]]
_DEFAULT_FPS = 30  # For a video without timestamps.
_MARGIN_SECONDS, _MIN_MOTION_SECONDS = 0.3, 0.15
_PAUSE_SECONDS = 2 * _MARGIN_SECONDS  # Intervals with their margins then never overlap.


def get_duration(video: Video) -> float:
    return float(video.get_times(_DEFAULT_FPS)[-1])


def read_interval(
    video: Video, start: float = 0, end: float = math.inf, max_fps: float = _DEFAULT_FPS
) -> Iterator[tuple[float, np.ndarray]]:
    """Yields `(time, frame)` from the frame shown at `start` until `end`, at up to `max_fps`."""
    times = video.get_times(_DEFAULT_FPS)[:-1]
    first = max(int(times.searchsorted(start, "right")) - 1, 0)
    indices = np.arange(first, max(int(times.searchsorted(end)), first + 1))
    indices = indices[np.unique(np.floor(times[indices] * max_fps + 1e-3), return_index=True)[1]]
    return zip(times[indices].tolist(), video.iterate_frames(indices), strict=True)


def find_motion_intervals(frames: TimedFrames) -> list[Interval]:
    """Returns each motion between two pauses of 0.6 s, with a margin of 0.3 s on both sides."""
    detector, times, motions = MotionDetector(), list[float](), list[list[float]]()
    for time, frame in frames:
        if detector.update(frame, time) != "still":
            if not motions or times[-1] - motions[-1][1] >= _PAUSE_SECONDS:
                motions.append([times[-1], time])
            motions[-1][1] = time
        times.append(time)
    return [
        (max(start - _MARGIN_SECONDS, times[0]), min(end + _MARGIN_SECONDS, times[-1]))
        for start, end in motions
        if end - start >= _MIN_MOTION_SECONDS
    ]


def trim_to_motion(frames: TimedFrames) -> list[tuple[float, np.ndarray]]:
    """Removes the still frames at both ends. A recording without motion is a pose, and is kept."""
    frames = list(frames)
    intervals = find_motion_intervals(frames) or [(-math.inf, math.inf)]
    return [(time, frame) for time, frame in frames if intervals[0][0] <= time <= intervals[-1][1]]
