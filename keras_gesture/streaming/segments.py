"""Temporal segmentation of a stream by motion."""

import dataclasses
import math

_MIN_MOVING_FRAMES, _MIN_SECONDS = 3, 0.15  # Rejects scene cuts and camera jolts.
_HAND_TIMEOUT_PAUSES = 1.6  # In units of `pause`. Above 1, since a hand may be occluded.
_MIN_HAND_TIMEOUT_SECONDS = 0.45  # More than two hand detection intervals.
_HAND_LATENCY_SECONDS = 0.4  # How long a hand may move before it is detected.


@dataclasses.dataclass
class MotionSegment:
    """An interval with motion, and the part of it in which a moving hand was detected."""

    start: float
    end: float
    moving_frame_count: int = 0
    hand_start: float = math.inf
    hand_end: float = -math.inf

    @property
    def could_be_gesture(self) -> bool:
        duration = self.end - self.start
        return self.moving_frame_count >= _MIN_MOVING_FRAMES and duration >= _MIN_SECONDS

    @property
    def has_hand(self) -> bool:
        return self.hand_start <= self.hand_end

    def trim_to_hand(self) -> "MotionSegment":
        """Returns the segment without motion that long precedes or follows the hand's."""
        if not self.has_hand:
            return self
        early, late = self.start < self.hand_start - 1, self.end > self.hand_end + 0.5
        start = self.hand_start - _HAND_LATENCY_SECONDS if early else self.start
        return dataclasses.replace(self, start=start, end=self.hand_end + 0.1 if late else self.end)


class Segmenter:
    """Ends a segment after `pause` seconds without motion, or at a duration of `longest` seconds.

    A segment also ends if its hand stays still while other motion continues. A scene's first frame
    starts a segment, since it may already show a pose.

    Attributes:
        active: The segment in progress, if any.
    """

    def __init__(self, pause: float, longest: float) -> None:
        self._pause, self._longest = pause, longest
        self._hand_timeout = max(_HAND_TIMEOUT_PAUSES * pause, _MIN_HAND_TIMEOUT_SECONDS)
        self._previous_time: float | None = None
        self.active: MotionSegment | None = None

    def update(self, time: float, moved: bool, hand_moved: bool) -> MotionSegment | None:
        """Advances by one frame, and returns the segment that this frame ends, if any."""
        if self._previous_time is None:
            self.active = MotionSegment(time, time)
        elif moved:
            self.active = self.active or MotionSegment(self._previous_time, time)
            self.active.end = time
            self.active.moving_frame_count += 1
        self._previous_time = time
        if not (segment := self.active):
            return None
        if hand_moved:
            segment.hand_start, segment.hand_end = min(segment.hand_start, time), time
        trimmed, paused = segment.trim_to_hand(), time - segment.end >= self._pause
        hand_stopped = segment.has_hand and segment.hand_end <= time - self._hand_timeout
        if paused or hand_stopped or time - trimmed.start >= self._longest:
            self.active = None
        return None if self.active else trimmed

    def end_scene(self) -> MotionSegment | None:
        """Resets the state, and returns the segment that was in progress."""
        segment, self.active, self._previous_time = self.active, None, None
        return segment and segment.trim_to_hand()
