"""Streams that are played from real clips, as people move in front of a live recognizer."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np

import keras_gesture as kg
from keras_gesture.data import Sample
from keras_gesture.data.video import open_video

PAUSE_SECONDS, CROSS_FADE_SECONDS = 0.75, 0.2
_RETURN_HOLD_SECONDS, _RETURN_SLOWDOWN, _HESITATION_SECONDS = 0.2, 1.6, 0.45


@dataclasses.dataclass(frozen=True)
class Video:
    label: str
    frames: np.ndarray
    times: np.ndarray

    @classmethod
    def read(cls, sample: Sample) -> "Video":
        times = open_video(sample.name).get_times(30)
        return cls(str(sample.label), kg.data.read_video(sample.name), times - times[0])

    @property
    def seconds(self) -> float:
        return float(self.times[-1])

    def get_frame(self, time: float) -> np.ndarray:
        index = self.times.searchsorted(time, "right") - 1
        return self.frames[np.clip(index, 0, len(self.frames) - 1)]


@dataclasses.dataclass(frozen=True)
class Stream:
    """A frame for every time up to `seconds`, and the `(label, start, end)` of each gesture."""

    get_frame: Callable[[float], np.ndarray]
    seconds: float
    segments: list[tuple[str, float, float]]

    def play(self, fps: float) -> Iterator[tuple[float, np.ndarray]]:
        return (
            (time, self.get_frame(time)) for time in np.arange(0, self.seconds, 1 / fps).tolist()
        )


def _retime(video: Video, durations: Sequence[float], knots: Sequence[float], end: float) -> Stream:
    """Plays `video` up to each of the times `knots` within each of `durations`, between pauses."""
    times = PAUSE_SECONDS + np.cumsum([0, *durations])
    return Stream(
        lambda time: video.get_frame(float(np.interp(time, times, [0, *knots]))),
        times[-1] + PAUSE_SECONDS,
        [(video.label, PAUSE_SECONDS, PAUSE_SECONDS + end)],
    )


def play_between_pauses(video: Video) -> Stream:
    return _retime(video, [video.seconds], [video.seconds], video.seconds)


def play_with_return(video: Video) -> Stream:
    durations = video.seconds, _RETURN_HOLD_SECONDS, _RETURN_SLOWDOWN * video.seconds
    return _retime(video, durations, [video.seconds, video.seconds, 0], video.seconds)


def play_with_hesitation(video: Video) -> Stream:
    half, end = video.seconds / 2, video.seconds + _HESITATION_SECONDS
    return _retime(video, [half, _HESITATION_SECONDS, half], [half, half, video.seconds], end)


def cross_fade(videos: Sequence[Video]) -> Stream:
    """Plays each video while the previous one fades out, with no pause."""
    starts = np.cumsum([0, *(video.seconds - CROSS_FADE_SECONDS for video in videos)])

    def get_frame(time: float) -> np.ndarray:
        index = min(int(starts.searchsorted(time, "right")), len(videos)) - 1
        frame = videos[index].get_frame(offset := time - starts[index])
        if index and offset < CROSS_FADE_SECONDS:
            previous = videos[index - 1].get_frame(time - starts[index - 1]).astype("float32")
            frame = (previous + (frame - previous) * offset / CROSS_FADE_SECONDS).astype("uint8")
        return frame

    pairs = zip(videos, starts.tolist(), strict=False)
    segments = [(video.label, start, start + video.seconds) for video, start in pairs]
    return Stream(get_frame, starts[-1] + CROSS_FADE_SECONDS, segments)


def create_scenarios(videos: Sequence[Video]) -> dict[str, list[Stream]]:
    """Returns the streams of each scenario, by its name."""
    directions = "left", "right", "up", "down"
    swipes = [video for video in videos if video.label.removeprefix("swipe_") in directions]
    order = np.random.default_rng(0).permutation(len(videos))
    gestures = [videos[index] for index in order if videos[index].label != "background"]
    others = [video for video in videos if not any(video is swipe for swipe in swipes)]
    return {
        "One swipe between pauses": list(map(play_between_pauses, swipes)),
        "Any other clip between pauses": list(map(play_between_pauses, others)),
        "A swipe and its slower return": list(map(play_with_return, swipes)),
        "A swipe that stops halfway": list(map(play_with_hesitation, swipes)),
        "Cross-faded with no pause": [cross_fade(gestures)],
    }
