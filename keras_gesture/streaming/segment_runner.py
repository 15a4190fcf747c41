"""Event detection for clip models: finds motion between pauses, and classifies it as a clip."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import keras
import numpy as np

from keras_gesture.data.motion import MotionDetector
from keras_gesture.data.recording import Clip
from keras_gesture.metadata import clip_of, get_poses
from keras_gesture.modalities import get_source_modality
from keras_gesture.runtime.outputs import Event, TrackedHand
from keras_gesture.streaming.events import EventDetector
from keras_gesture.streaming.frame_buffer import FrameBuffer
from keras_gesture.streaming.hands import LiveHands
from keras_gesture.streaming.scorer import ClipScorer
from keras_gesture.streaming.segments import Segmenter

_MIN_FRAME_INTERVAL_SECONDS = 1 / 32  # Faster frames add no information, and are skipped.
_HAND_CHECK_INTERVAL_SECONDS, _HAND_CLIP_SECONDS = 0.19, 1.0
_MAX_GESTURE_SECONDS = 120


class SegmentRunner:
    """Scores each motion segment once, when it ends. The options are those of `Recognizer`."""

    def __init__(
        self,
        model: keras.Model,
        thresholds: Mapping[str, float],
        poses: Sequence[str] | None,
        pause: float | None,
        longest: float | None,
    ) -> None:
        pause, longest = 0.35 if pause is None else pause, 10.0 if longest is None else longest
        if not 0 < pause < longest <= _MAX_GESTURE_SECONDS:
            raise ValueError(
                f"`pause` and `longest` must satisfy 0 < pause < longest <= {_MAX_GESTURE_SECONDS} "
                f"seconds. Received: pause={pause}, longest={longest}"
            )
        poses = get_poses(model) if poses is None else poses
        self.thresholds, self._scorer = thresholds, ClipScorer(model)
        self.scores: dict[str, float] = {}
        self.hands: list[TrackedHand] = []
        self._buffer = FrameBuffer(clip_of(model), longest + 1)
        self._segmenter = Segmenter(pause, longest)
        self._event_detector = EventDetector(
            self._scorer, self._buffer, thresholds, poses, pause, longest, self.scores
        )
        self._reset_state()

    def _reset_state(self) -> None:
        self._motion_detector = MotionDetector()
        self._event_detector = dataclasses.replace(self._event_detector)
        self._processed_at = self._hand_checked_at = -math.inf
        self._motion_mask: np.ndarray | bool = False
        self._hands = {name: LiveHands() for name in self._buffer.hand_modalities}
        self._buffer.clear()

    @property
    def held(self) -> tuple[str, float] | None:
        pose = self._event_detector.held_pose
        return (pose.label, self._processed_at - pose.start) if pose else None

    @property
    def rejection(self) -> str | None:
        return self._event_detector.get_rejection(self._processed_at)

    def process(self, frames: Clip, time: float) -> list[Event]:
        if time - self._processed_at < _MIN_FRAME_INTERVAL_SECONDS:
            return []
        frames = self._buffer.add(frames | self._track_hands(frames, time), time)
        if self._processed_at == -math.inf:  # Validates the frames before the first gesture.
            self._buffer.read_clip(time, time)
        status, events = self._motion_detector.update(next(iter(frames.values())), time), []
        if status == "cut":
            events = self._end_scene()
            self._buffer.clear()
            self._buffer.add(frames, time)
        self._processed_at, moved = time, status == "moved"
        segment = self._segmenter.update(time, moved, moved and self._detect_hand_motion(time))
        events += self._event_detector.process_segment(segment, time)
        return events + self._event_detector.flush_expired(time, self._segmenter.active)

    def finish(self) -> list[Event]:
        events = self._end_scene()
        self._reset_state()
        return events

    def _end_scene(self) -> list[Event]:
        segment, detector = self._segmenter.end_scene(), self._event_detector
        return detector.process_segment(segment, self._processed_at) + detector.flush_pending()

    def _track_hands(self, frames: Clip, time: float) -> Clip:
        """Returns the landmarks of each hands modality whose color stream is in `frames`."""
        is_idle = self._segmenter.active is None
        sources = {name: frames.get(get_source_modality(name)) for name in self._hands}
        return {
            name: self._hands[name].update(pixels, time, is_idle)
            for name, pixels in sources.items()
            if pixels is not None
        }

    def _detect_hand_motion(self, time: float) -> bool:
        """Checks periodically for a hand within the motion mask.

        The mask accumulates between checks, since adjacent frames differ little at high rates.
        """
        self._motion_mask = mask = self._motion_mask | self._motion_detector.change_mask
        elapsed = time - self._hand_checked_at
        if not self._scorer.tracks_hand or elapsed < _HAND_CHECK_INTERVAL_SECONDS:
            return False
        self._motion_mask, self._hand_checked_at = False, time
        if self._hands:
            return any(hands.overlaps(mask) for hands in self._hands.values())
        clip = self._buffer.read_clip(time - _HAND_CLIP_SECONDS, time)
        return self._scorer.detect_hand_motion(clip, mask)
