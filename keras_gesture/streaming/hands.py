"""Tracks hands while a stream runs, so that a clip's landmarks are ready when a gesture ends."""

import math

import numpy as np

from keras_gesture.data.hand_crop import get_frame_extent
from keras_gesture.data.landmarks import get_presence
from keras_gesture.hands.sequences import HandEncoder
from keras_gesture.hands.tracker import HandTracker
from keras_gesture.modalities import HAND_FRAME_SHAPE

_INTERVAL_SECONDS, _IDLE_INTERVAL_SECONDS = 0.06, 0.5


class LiveHands:
    """The `"hands"` modality of one color stream, at up to 16 frames per second."""

    def __init__(self) -> None:
        self._tracker, self._encoder, self._tracked_at = HandTracker(), HandEncoder(), -math.inf
        self._landmarks, self._extent = np.zeros(HAND_FRAME_SHAPE, "float32"), np.ones(2)

    def update(self, frame: np.ndarray, time: float, is_idle: bool) -> np.ndarray:
        """Returns the latest landmarks. They are updated less often while nothing moves."""
        if time - self._tracked_at >= (_IDLE_INTERVAL_SECONDS if is_idle else _INTERVAL_SECONDS):
            height, width = frame.shape[:2]
            self._landmarks = self._encoder.encode(self._tracker.update(frame, time), height, width)
            self._tracked_at, self._extent = time, get_frame_extent(width / height)
        return self._landmarks

    def overlaps(self, mask: np.ndarray) -> bool:
        """Returns whether a hand's bounding box has a true pixel of the full-frame `mask`."""
        points = (np.argwhere(mask)[:, ::-1] + 0.5) / mask.shape[::-1] - 0.5
        for hand in self._landmarks[get_presence(self._landmarks), :, :2] / self._extent:
            center, size = (hand.min(axis=0) + hand.max(axis=0)) / 2, np.ptp(hand, axis=0)
            if (np.abs(points - center) < 0.7 * size).all(axis=1).any():
                return True
        return False
