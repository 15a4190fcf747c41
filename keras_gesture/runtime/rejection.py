"""Explains to the user why a motion gave no event. It has no effect on the events."""

import math
from collections.abc import Mapping

_MIN_CANDIDATE_SCORE = 0.2
_MIN_SCORE_INCREASE = 0.05  # A score that rose this much recently may still reach its threshold.
MESSAGE_SECONDS, _QUIET_SECONDS = 2.0, 1.0  # The latter follows an event.
_MIN_DISTANCE, _REST_DISTANCE, _REST_SECONDS = 0.25, 0.02, 0.7  # Distances in frame sizes.


def describe_low_score(label: str, score: float, threshold: float) -> str:
    score = max(min(score, threshold - 0.01), 0)  # The two must not round to the same percentage.
    return f"{label} scored {score:.0%}, below its threshold of {threshold:.0%}."


class RejectionMonitor:
    """Watches the scores and pointers of a stream for a failed attempt at a gesture.

    Attributes:
        message: The reason for the last rejection, for two seconds. None otherwise.
    """

    def __init__(self) -> None:
        self.message: str | None = None
        self._expires_at = self._accepted_at = self._changed_at = -math.inf
        self._anchors: dict[int, tuple[float, float]] = {}
        self._reset_attempt()

    def _reset_attempt(self) -> None:
        self._peak, self._reference_score, self._distance = (0.0, ""), 0.0, 0.0

    def update(
        self,
        time: float,
        scores: Mapping[str, float],
        thresholds: Mapping[str, float],
        pointers: Mapping[int, tuple[float, float]],
        is_accepted: bool,
    ) -> None:
        """Processes a frame. `is_accepted` is whether it has an event or a held pose."""
        self._measure_motion(time, pointers)
        self._accepted_at = time if is_accepted else self._accepted_at
        if time >= self._expires_at or is_accepted:
            self.message = None
        if time - self._accepted_at < _QUIET_SECONDS:
            self._reset_attempt()
            return
        candidates = ((x, label) for label, x in scores.items() if x < thresholds[label] <= 1)
        score, label = self._peak = max(self._peak, max(candidates, default=self._peak))
        if score >= self._reference_score + _MIN_SCORE_INCREASE:
            self._reference_score, self._changed_at = score, time
        if time - self._changed_at < _REST_SECONDS:
            return
        if score >= _MIN_CANDIDATE_SCORE:
            self.message = describe_low_score(label, score, thresholds[label])
        elif self._distance >= _MIN_DISTANCE:
            self.message = "The motion matched no gesture."
        else:
            self._distance = 0.0
            return
        self._expires_at = time + MESSAGE_SECONDS
        self._reset_attempt()

    def _measure_motion(self, time: float, pointers: Mapping[int, tuple[float, float]]) -> None:
        self._anchors = {key: self._anchors.get(key, point) for key, point in pointers.items()}
        for key, point in pointers.items():
            if (distance := math.dist(point, self._anchors[key])) > _REST_DISTANCE:
                self._anchors[key], self._changed_at = point, time
                self._distance += distance
