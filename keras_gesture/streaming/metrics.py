"""Metrics for gesture recognition in untrimmed recordings."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from keras_gesture.inference.edit_distance import compute_edit_distance
from keras_gesture.runtime.outputs import Event
from keras_gesture.runtime.stream import TimedFrames
from keras_gesture.streaming.recognizer import Recognizer
from keras_gesture.utils.logging import format_list
from keras_gesture.utils.names import normalize_label
from keras_gesture.utils.types import StrPath

Segment = tuple[str, float, float]
_TOLERANCE_SECONDS = 0.25  # The largest gap between an event and the gesture that it matches.
_MAX_LISTED_ERRORS = 200


@dataclasses.dataclass(frozen=True)
class StreamResult:
    """A gesture that was a `"hit"` or a `"miss"`, or a `"false_event"`."""

    kind: str
    label: str
    start: float
    end: float
    score: float | None


class Timeline(NamedTuple):
    name: str
    interval: tuple[float, float]
    results: list[StreamResult]


def remove_label(segments: Sequence[Segment], label: str | None) -> list[Segment]:
    return [x for x in segments if normalize_label(x[0]) != normalize_label(label or "")]


@dataclasses.dataclass(repr=False)
class StreamReport:
    """Streaming metrics, accumulated over recordings.

    An event is a true positive if it is the first to overlap a ground-truth gesture of the same
    label, with a tolerance of 0.25 seconds.

    Attributes:
        gestures: The number of ground-truth gestures, excluding the background.
        events: The number of events.
        edits: The sum of the Levenshtein distances between predicted and true label sequences.
        seconds: The total duration of the recordings.
        delays: For each true positive, the seconds from the gesture's end to the event's emission.
        timelines: The hits, misses and false events of each recording.
        sweep: With `evaluate(sweep=True)`, the report for each of several thresholds.

    Example:

    >>> report, recording = kg.streaming.StreamReport(), kg.data.synthetic.Recording(["wave"])
    >>> recognizer = kg.streaming.Recognizer(kg.applications.load("gesturenet"))
    >>> events = report.add(recognizer, recording, recording.segments)
    >>> report.gestures
    1
    """

    gestures: int = 0
    events: int = 0
    edits: int = 0
    seconds: float = 0.0
    delays: list[float] = dataclasses.field(default_factory=list)
    timelines: list[Timeline] = dataclasses.field(default_factory=list)
    sweep: dict[float, "StreamReport"] = dataclasses.field(default_factory=dict)

    def add(
        self, recognizer: Recognizer, frames: TimedFrames, truth: Sequence[Segment], name: str = ""
    ) -> list[Event]:
        """Runs a recognizer on one recording, and adds the result to the totals.

        Args:
            recognizer: The recognizer to run. It is flushed afterwards, also after an error.
            frames: `(time, frame)` pairs, as `Recognizer.run` takes them.
            truth: The ground-truth `(label, start, end)` segments in order, in seconds.
            name: The name of the recording in `errors` and in the plot.

        Returns:
            The recording's events.
        """
        emitted, first_time, time = [], None, 0.0
        try:
            for time, frame in frames:
                first_time = time if first_time is None else first_time
                emitted += [(time, event) for event in recognizer.push(frame, time)]
        finally:
            emitted += [(time, event) for event in recognizer.flush()]
        interval = first_time or 0.0, time
        self.add_events(emitted, remove_label(truth, recognizer.background), interval, name)
        return [event for _, event in emitted]

    def add_events(
        self,
        emitted: Sequence[tuple[float, Event]],
        truth: Sequence[Segment],
        interval: tuple[float, float],
        name: str = "",
    ) -> None:
        """Adds the `(emission time, event)` pairs of a recording that spans `interval`."""
        predictions = [normalize_label(event.label) for _, event in emitted]
        self.edits += compute_edit_distance(predictions, [normalize_label(x[0]) for x in truth])
        self.gestures, self.events = self.gestures + len(truth), self.events + len(emitted)
        self.seconds += interval[1] - interval[0]
        unmatched, results = list(truth), []
        for (emitted_at, event), predicted in zip(emitted, predictions, strict=True):
            earliest, latest = event.start - _TOLERANCE_SECONDS, event.end + _TOLERANCE_SECONDS
            for index, (label, start, end) in enumerate(unmatched):
                if normalize_label(label) == predicted and earliest < end and start < latest:
                    self.delays.append(emitted_at - end)
                    results.append(StreamResult("hit", *unmatched.pop(index), event.score))
                    break
            else:
                fields = event.label, event.start, event.end, event.score
                results.append(StreamResult("false_event", *fields))
        results += [StreamResult("miss", *segment, None) for segment in unmatched]
        results.sort(key=lambda result: result.start)
        self.timelines.append(
            Timeline(name or f"recording {len(self.timelines)}", interval, results)
        )

    @property
    def errors(self) -> list[dict[str, Any]]:
        """Each miss and false event: `recording`, `kind`, `label`, `start`, `end` and `score`."""
        return [
            {"recording": timeline.name, **vars(result)}
            for timeline in self.timelines
            for result in timeline.results
            if result.kind != "hit"
        ]

    @property
    def levenshtein_accuracy(self) -> float | None:
        """`1 - edits / gestures`, which can be negative. None if there are no gestures."""
        return 1 - self.edits / self.gestures if self.gestures else None

    @property
    def false_events_per_hour(self) -> float:
        """The number of false positives per hour of video."""
        return 3600 * (self.events - len(self.delays)) / max(self.seconds, 1e-3)

    @property
    def median_delay(self) -> float | None:
        """The median of `delays` in seconds of video: negative if early, None if empty."""
        return float(np.median(self.delays)) if self.delays else None

    def to_dict(self) -> dict[str, Any]:
        """Returns the three metrics, `gestures`, `events`, `seconds`, `errors` and any `sweep`."""
        sweep = [{"threshold": key, **_get_metrics(x)} for key, x in self.sweep.items()]
        return _get_metrics(self) | {"errors": self.errors} | ({"sweep": sweep} if sweep else {})

    def plot(self, path: StrPath) -> None:
        """Saves a timeline of the hits, misses and false events as `.png`, `.svg` or `.pdf`."""
        from keras_gesture.streaming.plots import plot_timelines

        plot_timelines(self.timelines, path)

    def __repr__(self) -> str:
        text = f"{self.events} events for {self.gestures} gestures in {self.seconds:.0f} s"
        if self.gestures:
            text += f"\n  Levenshtein accuracy   {self.levenshtein_accuracy:.1%}"
        text += f"\n  False events per hour  {self.false_events_per_hour:.1f}"
        if self.delays:
            text += f"\n  Median delay           {self.median_delay:.2f} s"
        if errors := self.errors:
            lines = [_format_error(**error) for error in errors]
            text += f"\nErrors:{format_list(lines, _MAX_LISTED_ERRORS)}"
        if self.sweep:
            text += "\nThreshold  Levenshtein accuracy  False events per hour"
        for threshold, report in self.sweep.items():
            accuracy = f"{report.levenshtein_accuracy:.1%}" if report.gestures else "-"
            text += f"\n{threshold:9.2f}  {accuracy:>20}  {report.false_events_per_hour:21.1f}"
        return text


def _format_error(
    recording: str, kind: str, label: str, start: float, end: float, score: float | None
) -> str:
    description = f"missed {label}" if kind == "miss" else f"false {label} ({score:.0%})"
    return f"{recording}, {start:.1f} to {end:.1f} s: {description}"


def _get_metrics(report: StreamReport) -> dict[str, Any]:
    names = "levenshtein_accuracy", "false_events_per_hour", "median_delay"
    return {name: getattr(report, name) for name in (*names, "gestures", "events", "seconds")}
