"""What a recognizer returns: events and hands."""

import dataclasses

import numpy as np


@dataclasses.dataclass(frozen=True)
class Event:
    """A recognized gesture.

    Attributes:
        label: The class name.
        score: The model's score for `label`, from 0 to 1.
        start: The start time in seconds, on the clock of the frame timestamps.
        end: The end time, on the same clock.
        hand: The `id` of the hand that made the gesture, or None if no hand was tracked.

    Example:

    >>> event = kg.streaming.Event("wave", score=0.9, start=1.0, end=2.5)
    >>> event.end - event.start
    1.5
    """

    label: str
    score: float
    start: float
    end: float
    hand: int | None = None


def clip_event(event: Event, first_time: float, last_time: float) -> Event:
    """Returns `event` with its estimated times limited to the interval of its stream."""
    start, end = (min(max(time, first_time), last_time) for time in (event.start, event.end))
    return dataclasses.replace(event, start=start, end=end)


@dataclasses.dataclass(frozen=True, eq=False)
class TrackedHand:
    """A hand in the last frame, smoothed for continuous control.

    x and y are fractions of the frame's width and height, from its top left corner.

    Attributes:
        id: A number that stays the same while the hand is tracked.
        handedness: `"left"` or `"right"`.
        score: The probability that there is a hand. It is 0 while a short loss is bridged.
        pointer: `(x, y)` of the tip of the index finger.
        pinch: The distance between the tips of the thumb and the index finger, in palm lengths.
            It is about 0.2 when they touch, and about 1.3 when they are spread.
        landmarks: Shape `(21, 3)`: x, y, and the depth relative to the wrist in the unit of x.

    Example:

    >>> hand = kg.streaming.TrackedHand(0, "right", 0.9, (0.5, 0.4), 1.1, np.zeros((21, 3)))
    >>> x, y = hand.pointer
    """

    id: int
    handedness: str
    score: float
    pointer: tuple[float, float]
    pinch: float
    landmarks: np.ndarray


def decode_hands(rows: np.ndarray) -> list[TrackedHand]:
    """Converts the `hands` output of a step, of shape `(2, 69)`, to hands in order of `id`."""
    hands = []
    for row in sorted(rows[rows[:, 0] >= 0], key=lambda row: row[0]):
        hand_id, score, right_probability, x, y, pinch = row[:6].tolist()
        handedness, landmarks = "right" if right_probability > 0.5 else "left", row[6:]
        hands.append(
            TrackedHand(int(hand_id), handedness, score, (x, y), pinch, landmarks.reshape(21, 3))
        )
    return hands
