"""Keeps the state of a recognizer's step function between frames."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from keras_gesture.runtime.outputs import Event, TrackedHand, clip_event, decode_hands
from keras_gesture.runtime.rejection import RejectionMonitor

StepFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], Mapping[str, np.ndarray]]
_MIN_STEP_SECONDS = 1 / 64  # Faster frames add no information, and are skipped.
_FLUSH_STEP_SECONDS, _FLUSH_STEP_COUNT = 0.1, 7


class StepRunner:
    """Runs a step function over one stream at a time, and decodes its outputs.

    Args:
        run_step: Maps a frame, the seconds since the last frame and the state to the outputs of
            `keras_gesture.streaming.step.RecognizerStep`.
        thresholds: The minimum score of an event, by label, in the order of the scores.
        state_size: The length of the state.

    Attributes:
        scores: The scores of the last frame, by label.
        hands: The hands in the last frame.
        held: The label of the pose that is being held and its duration in seconds, or None.
    """

    def __init__(
        self, run_step: StepFunction, thresholds: Mapping[str, float], state_size: int
    ) -> None:
        self._run_step, self._state_size, self.thresholds = run_step, state_size, thresholds
        self._labels: Sequence[str] = list(thresholds)
        self.scores: dict[str, float] = {}
        self._reset_state()

    def _reset_state(self) -> None:
        self._state, self._time = np.zeros(self._state_size, "float32"), -math.inf
        self._first_time = math.inf
        self._frame: np.ndarray | None = None
        self._monitor = RejectionMonitor()
        self.hands: list[TrackedHand] = []
        self.held: tuple[str, float] | None = None

    @property
    def rejection(self) -> str | None:
        return self._monitor.message

    def process(self, frame: np.ndarray, time: float) -> list[Event]:
        """Returns the events of a frame, whose `time` must not be earlier than the last one's."""
        if (seconds := time - self._time) < _MIN_STEP_SECONDS:
            return []
        self._frame, self._time = frame.copy(), time  # A camera may reuse its buffer.
        self._first_time = min(self._first_time, time)
        return self._advance(self._frame, seconds if seconds < math.inf else 0, time)

    def finish(self) -> list[Event]:
        """Ends the stream as if its last frame were held, which completes a gesture."""
        events = []
        for index in range(1, _FLUSH_STEP_COUNT + 1):
            if self._frame is not None:
                time = self._time + index * _FLUSH_STEP_SECONDS
                events += self._advance(self._frame, _FLUSH_STEP_SECONDS, time)
        self._reset_state()
        return events

    def _advance(self, frame: np.ndarray, seconds: float, time: float) -> list[Event]:
        outputs = self._run_step(frame, np.array([seconds], "float32"), self._state)
        self._state, self.hands = outputs["next_state"], decode_hands(outputs["hands"])
        self.scores = dict(zip(self._labels, outputs["scores"].tolist(), strict=True))
        held_index, held_seconds = outputs["held"].tolist()
        self.held = (self._labels[int(held_index)], held_seconds) if held_index >= 0 else None
        index, score, since_start, since_end = outputs["event"].tolist()
        pointers = {hand.id: hand.pointer for hand in self.hands}
        is_accepted = index >= 0 or self.held is not None
        self._monitor.update(time, self.scores, self.thresholds, pointers, is_accepted)
        if index < 0:
            return []
        label, hand_id = self._labels[int(index)], int(outputs["event_hand"][0])
        interval = time - since_start, time - since_end
        event = Event(label, score, *interval, hand_id if hand_id >= 0 else None)
        return [clip_event(event, self._first_time, self._time)]
