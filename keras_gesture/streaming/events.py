"""Converts motion segments to gesture events."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from keras_gesture.data.recording import Clip
from keras_gesture.runtime.outputs import Event
from keras_gesture.runtime.rejection import MESSAGE_SECONDS, describe_low_score
from keras_gesture.streaming.frame_buffer import FrameBuffer
from keras_gesture.streaming.scorer import ClipScorer
from keras_gesture.streaming.segments import MotionSegment

_Endpoints = tuple[str, list[Clip]]  # An event's label, and its first and last frames as clips.
_CLIP_MARGIN_SECONDS = 0.1  # Added before and after a segment.


class _Candidate(NamedTuple):
    """A scored interval.

    Attributes:
        event: None if the top class is the background, is below the threshold or is suppressed.
        score: The top score, also if `event` is None.
        confident_score: Halfway from the top class's threshold to 1.
        scored_at: The stream time at which the interval was scored.
        previous_endpoints: Those of the preceding event, which a merge restores.
    """

    event: Event | None
    score: float
    confident_score: float
    start: float
    scored_at: float
    previous_endpoints: _Endpoints | None


@dataclasses.dataclass
class EventDetector:
    """The event rules for one stream. The options are those of `Recognizer`.

    A hand may pause within a gesture, so a low-confidence candidate stays pending for another
    `pause`. If motion resumes by then and the merged interval scores higher, that replaces both.
    `dataclasses.replace(detector)` returns a detector for a new stream, with the same `scores`.
    """

    scorer: ClipScorer
    buffer: FrameBuffer
    thresholds: Mapping[str, float]
    poses: Sequence[str] | None
    pause: float
    longest: float
    scores: dict[str, float]

    def __post_init__(self) -> None:
        self._pending: _Candidate | None = None
        self.held_pose: Event | None = None
        self._rejected_at = -math.inf
        self._endpoints: _Endpoints | None = None

    def process_segment(self, segment: MotionSegment | None, now: float) -> list[Event]:
        """Scores a finished segment, and returns the events that are now final."""
        if segment is None:
            return []
        candidate, held_pose = None, self.held_pose
        if segment.could_be_gesture:
            candidate, scores = self._score_interval(segment.start, segment.end, now)
            self.scores.update(scores)
            self._rejected_at = -math.inf if candidate.event else now
            candidate = self._suppress_pose_release(candidate)
        if pose := self._detect_pose(segment.end, now, candidate.event if candidate else None):
            self._rejected_at = -math.inf
            if held_pose and pose.label == held_pose.label:
                self.held_pose = self.held_pose and held_pose
                return self.flush_pending()
            return [*self.flush_pending(), pose]
        if candidate is None:
            return []
        candidate = self._merge_with_pending(candidate, segment.end)
        events, self._pending = self.flush_pending(), candidate
        is_confident = candidate.score >= candidate.confident_score
        return events + (self.flush_pending() if is_confident else [])

    def get_rejection(self, now: float) -> str | None:
        """Returns why the last segment gave no event, if it was recent."""
        if now - self._rejected_at > MESSAGE_SECONDS or self._rejected_at == -math.inf:
            return None
        label, score = max(self.scores.items(), key=lambda item: item[1])
        if score >= (threshold := self.thresholds[label]):
            return "No hand was visible."
        if threshold > 1:
            return f"The motion was classified as {label}."
        return describe_low_score(label, score, threshold)

    def flush_expired(self, now: float, active: MotionSegment | None) -> list[Event]:
        """Returns the pending event once the `active` segment can no longer continue it."""
        if not (pending := self._pending):
            return []
        may_continue = active and (active.has_hand or not self.scorer.tracks_hand)
        timeout = self.pause * (2 if active else 1)  # Hand detection lags behind the motion.
        timed_out = not may_continue and now - pending.scored_at >= timeout
        return self.flush_pending() if timed_out or now - pending.start >= self.longest else []

    def flush_pending(self) -> list[Event]:
        """Clears the pending candidate, and returns its event if it has one."""
        pending, self._pending = self._pending, None
        return [pending.event] if pending and pending.event else []

    def _merge_with_pending(self, second: _Candidate, end: float) -> _Candidate:
        """Returns the merged candidate if it is confident or beats both parts, else `second`."""
        if not (first := self._pending):
            return second
        merged, scores = self._score_interval(first.start, end, second.scored_at)
        minimum_score = min(merged.confident_score, max(first.score, second.score))
        if not merged.event or self._is_pose(merged.event.label) or merged.score <= minimum_score:
            return second
        self.scores.update(scores)
        self._pending, self._endpoints, self._rejected_at = (
            None,
            first.previous_endpoints,
            -math.inf,
        )
        return self._suppress_pose_release(merged._replace(previous_endpoints=self._endpoints))

    def _is_pose(self, label: str | None) -> bool:
        return label in (self.poses or ())

    def _classify_clip(self, clip: Clip) -> tuple[str | None, dict[str, float], bool]:
        """Returns the top label, the scores by label, and whether a required hand is missing.

        The label is None if it is the background or scores below the threshold.
        """
        scores, hand_missing = self.scorer.score_clip(clip)
        scores_by_label = dict(zip(self.thresholds, scores.tolist(), strict=True))
        label = list(scores_by_label)[scores.argmax()]
        accepted = scores_by_label[label] >= self.thresholds[label]
        return label if accepted else None, scores_by_label, hand_missing

    def _score_interval(
        self, start: float, end: float, now: float
    ) -> tuple[_Candidate, dict[str, float]]:
        interval = start - _CLIP_MARGIN_SECONDS, min(end + _CLIP_MARGIN_SECONDS, now)
        label, scores, hand_missing = self._classify_clip(self.buffer.read_clip(*interval))
        event = Event(label, scores[label], start, end) if label and not hand_missing else None
        top_label, score = max(scores.items(), key=lambda item: item[1])
        threshold = self.thresholds[top_label]
        threshold = threshold if threshold <= 1 else min(self.thresholds.values())
        return _Candidate(event, score, (1 + threshold) / 2, start, now, self._endpoints), scores

    def _detect_pose(self, segment_end: float, now: float, event: Event | None) -> Event | None:
        """Returns the pose held since `segment_end`, or else `event` if that is a pose.

        If the segment's own `event` is a dynamic gesture, it takes precedence: the result is None.
        """
        pose = event if event and self._is_pose(event.label) else None
        if self.poses and now > segment_end:
            label, scores, _ = self._classify_clip(self.buffer.read_clip(segment_end, now))
            self.held_pose = None
            if label is not None and self._is_pose(label):
                self.held_pose = Event(label, scores[label], segment_end, now)
                self.scores.update(scores)
                if event is None or pose:
                    return self.held_pose
        elif pose:  # The segment was truncated, so the pose may continue.
            self.held_pose = pose
        return pose

    def _suppress_pose_release(self, candidate: _Candidate) -> _Candidate:
        """Drops an event that only releases the previous event's pose, if `poses` is unknown.

        A release has the previous event's label. In addition, of the two events' four endpoint
        frames, each scored as a static clip, only the middle two have that label.
        """
        if (event := candidate.event) is None or self.poses is not None:
            return candidate
        clips = [self.buffer.read_clip(time, time) for time in (event.start, event.end)]
        previous, self._endpoints = self._endpoints, (event.label, clips)
        if previous is None or previous[0] != event.label:
            return candidate
        matches = [self._classify_clip(clip)[0] == event.label for clip in previous[1] + clips]
        is_release = matches == [False, True, True, False]
        return candidate._replace(event=None) if is_release else candidate
