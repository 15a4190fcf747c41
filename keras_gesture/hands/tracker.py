"""Follows hands through the frames of a stream."""

import dataclasses
import functools
import math
import threading
from collections.abc import Callable

import numpy as np

from keras_gesture.hand_files import HAND_FILES
from keras_gesture.hands import detection
from keras_gesture.hands.step import TrackerStep
from keras_gesture.ops.tracing import FRAME_SIGNATURE, compile_function
from keras_gesture.runtime.stream import check_rgb_frame
from keras_gesture.utils.types import Tensor
from keras_gesture.utils.validation import check_choice

_DEFAULT_FRAME_SECONDS = 1 / 30
_MAX_STEP_SECONDS = 3600.0  # Longer than every timeout, and finite in float32.
compile_lock = threading.Lock()


@dataclasses.dataclass(frozen=True, eq=False)
class Hand:
    """One hand in one frame.

    The 21 landmarks are the wrist, and then four joints per finger from base to tip, starting with
    the thumb.

    Attributes:
        id: A number that stays the same while the hand is tracked.
        landmarks: Shape `(21, 3)`: x and y in pixels from the top left corner, and the depth
            relative to the wrist in the same unit, which is negative toward the camera.
        world_landmarks: Shape `(21, 3)`, in meters from the hand's center, along the same axes.
        handedness: `"left"` or `"right"`, if the image is not mirrored.
        score: The probability that there is a hand. It is 0 while a short loss is bridged.

    Example:

    >>> hand = kg.hands.Hand(0, np.zeros((21, 3)), np.zeros((21, 3)), "right", 0.9)
    >>> x, y, z = hand.landmarks[8]  # The tip of the index finger.
    """

    id: int
    landmarks: np.ndarray
    world_landmarks: np.ndarray
    handedness: str
    score: float


def decode_hands(rows: np.ndarray) -> list[Hand]:
    """Returns the hands in the `(2, 129)` output of a `TrackerStep`, in order of `id`."""
    return [
        Hand(
            int(row[detection.ID]),
            row[detection.LANDMARKS].reshape(21, 3),
            row[detection.WORLD_LANDMARKS].reshape(21, 3),
            "right" if row[detection.HANDEDNESS] > 0.5 else "left",
            float(row[detection.SCORE]),
        )
        for row in rows[rows[:, detection.ID].argsort()]
        if row[detection.ID] >= 0
    ]


@functools.cache
def _compile_step(max_hands: int) -> Callable[..., tuple[np.ndarray, np.ndarray]]:
    def run_step(rgb: Tensor, step: Tensor, state: Tensor, interval: Tensor) -> Tensor:
        return TrackerStep(max_hands, interval)(rgb, step, state)

    detection.load_networks()
    shapes = (1,), (TrackerStep.state_size,), ()
    return compile_function(run_step, FRAME_SIGNATURE, *((shape, "float32") for shape in shapes))


class HandTracker:
    """Follows up to two hands through a stream, with MediaPipe's pretrained networks.

    A tracked hand costs one run of the landmark network per frame. The palm detector runs when a
    hand is lost, and periodically while fewer than `max_hands` are in view. With no hand in view,
    each search also tries one other zoom level, to find a hand that is far away or fills the image.
    The first frame is searched at all of them, so use a new tracker, or `reset`, for each photo.

    Args:
        max_hands: 1 or 2.
        search_interval: The minimum seconds between searches while no hand is in view, or
            one was just lost.

    Raises:
        HandsUnavailableError: If the networks' weights cannot be found or downloaded.

    Example:

    >>> tracker = kg.hands.HandTracker()
    >>> tracker.update(np.zeros((48, 64, 3), "uint8"), time=0.0)
    []
    """

    def __init__(self, max_hands: int = 2, search_interval: float = 0.09) -> None:
        check_choice("max_hands", max_hands, (1, 2))
        for file in HAND_FILES:
            file.read()
        self.max_hands, self.search_interval = max_hands, search_interval
        self.reset()

    def reset(self) -> None:
        """Clears all tracks, for the start of another stream."""
        self._state, self._time = np.zeros(TrackerStep.state_size, "float32"), -math.inf

    def update(self, frame: np.ndarray, time: float | None = None) -> list[Hand]:
        """Finds the hands in the next frame.

        Args:
            frame: uint8 RGB of shape `(height, width, 3)`.
            time: The capture time in seconds. Defaults to 1/30 s after the previous frame.

        Returns:
            The hands, in order of `id`. A lost hand is repeated for 0.2 s, with a `score` of 0.

        Raises:
            ValueError: If `frame` is not uint8 RGB, or `time` decreases.
        """
        return decode_hands(self.update_rows(frame, time))

    __call__ = update

    def update_rows(self, frame: np.ndarray, time: float | None = None) -> np.ndarray:
        """Like `update`, but returns an array of shape `(2, 129)`, with one row per hand.

        The columns are `id` (-1 if absent), `score`, the probability of a right hand, `landmarks`
        and `world_landmarks`. A hand stays in its row.
        """
        frame = np.ascontiguousarray(frame)
        check_rgb_frame(frame)
        if time is None:
            time = self._time + _DEFAULT_FRAME_SECONDS if self._time > -math.inf else 0.0
        if not (math.isfinite(time) and time >= self._time):
            raise ValueError(
                "`time` must be finite and non-decreasing. Call `reset` between streams. "
                f"Received: time={time}, previous={self._time}"
            )
        with compile_lock:
            run_step = _compile_step(self.max_hands)
        step = np.array([min(time - self._time, _MAX_STEP_SECONDS)], "float32")
        rows, self._state = run_step(frame, step, self._state, np.float32(self.search_interval))
        self._time = time
        return rows
