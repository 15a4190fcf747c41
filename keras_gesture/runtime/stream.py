"""The interface of every recognizer: timestamped frames in, events and hands out."""

import abc
import math
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any, Protocol

import numpy as np

from keras_gesture.runtime.outputs import Event, TrackedHand

Frame = np.ndarray | Mapping[str, np.ndarray]
TimedFrames = Iterable[tuple[float, Frame]]
_UNIT_CHECK_STEPS = 4  # The number of initial time steps from which the unit of `time` is inferred.


def check_rgb_frame(frame: np.ndarray) -> None:
    if frame.dtype != "uint8" or frame.ndim != 3 or frame.shape[2] != 3 or not frame.size:
        raise ValueError(
            "`frame` must be uint8 RGB of shape (height, width, 3). "
            f"Received: dtype={frame.dtype}, shape={frame.shape}"
        )


class Runner(Protocol):
    """A method of event detection. See `BaseRecognizer` for the attributes."""

    thresholds: Mapping[str, float]
    scores: dict[str, float]
    hands: list[TrackedHand]

    @property
    def held(self) -> tuple[str, float] | None: ...

    @property
    def rejection(self) -> str | None: ...

    def process(self, frame: Any, time: float) -> list[Event]:
        """Returns the events that become final with a frame."""

    def finish(self) -> list[Event]:
        """Returns the remaining events, and resets the state."""


class BaseRecognizer(abc.ABC):
    """The methods that `kg.streaming.Recognizer` and `kg.runtime.Recognizer` share."""

    def __init__(self, runner: Runner, background: str | None, mirrored: bool) -> None:
        self._runner, self._background, self.mirrored = runner, background, mirrored
        self._pushed_at, self._initial_steps = -math.inf, list[float]()
        self.labels = list(runner.thresholds)

    @abc.abstractmethod
    def _prepare_frame(self, frame: Frame) -> Any:
        """Validates a frame, and converts it to the input of the runner."""

    @property
    def background(self) -> str | None:
        """The class that emits no event."""
        return self._background

    @property
    def thresholds(self) -> Mapping[str, float]:
        """The minimum score of an event, by label. The background's is infinite."""
        return self._runner.thresholds

    @property
    def scores(self) -> dict[str, float]:
        """The latest scores, by label. They persist after `flush`."""
        return self._runner.scores

    @property
    def hands(self) -> list[TrackedHand]:
        """The hands in the last frame, if the model tracks hands."""
        return self._runner.hands

    @property
    def held(self) -> tuple[str, float] | None:
        """The label of the pose that is being held and its duration in seconds, or None."""
        return self._runner.held

    @property
    def rejection(self) -> str | None:
        """Why a motion in the last two seconds gave no event, or None."""
        return self._runner.rejection

    def push(self, frame: Frame, time: float) -> list[Event]:
        """Processes the next frame.

        Args:
            frame: uint8 RGB of shape `(height, width, 3)` or uint16 depth of shape
                `(height, width)`, of any size. For a multimodal model, a dict of them by modality.
            time: The capture time in seconds, on any monotonic clock.

        Returns:
            The events that became final with this frame; usually none.

        Raises:
            ValueError: If `time` decreases or is not in seconds, or `frame` does not fit the model.
        """
        self._check_time(time)
        self._pushed_at = float(time)
        return self._runner.process(self._prepare_frame(frame), self._pushed_at)

    def flush(self) -> list[Event]:
        """Ends the stream, and returns its remaining events. Another stream may follow."""
        self._pushed_at, self._initial_steps = -math.inf, []
        return self._runner.finish()

    def run(self, frames: TimedFrames) -> Iterator[Event]:
        """Processes a whole stream, and then flushes it.

        Args:
            frames: `(time, frame)` pairs, such as `open_source` yields.

        Yields:
            Each event as soon as it is final.

        Raises:
            OSError: If the source fails. The events of the frames before that are yielded first.
        """
        try:
            for time, frame in frames:
                yield from self.push(frame, time)
        except OSError:
            yield from self.flush()
            raise
        yield from self.flush()

    def _check_time(self, time: float) -> None:
        """Raises if `time` decreases, or its first steps imply frame indices or a smaller unit."""
        if not (math.isfinite(time) and time >= self._pushed_at):
            raise ValueError(
                "`time` must be finite and non-decreasing. Call `flush` between streams. "
                f"Received: time={time}, previous={self._pushed_at}"
            )
        steps, step = self._initial_steps, time - self._pushed_at
        if len(steps) == _UNIT_CHECK_STEPS or not 0 < step < math.inf:
            return
        step_limit = 1 if isinstance(time, Integral) else 4
        if len(steps) == _UNIT_CHECK_STEPS - 1 and min(*steps, step) >= step_limit:
            raise ValueError(
                "`time` must be in seconds. Divide milliseconds by 1000, and frame indices by the "
                f"frame rate. Received: a step of {step:g} per frame"
            )
        steps.append(step)
