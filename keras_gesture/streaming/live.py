"""Runs a recognizer on a source, with an optional preview window and annotated video."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from functools import partial

import numpy as np

from keras_gesture.runtime.outputs import Event, TrackedHand
from keras_gesture.runtime.stream import BaseRecognizer
from keras_gesture.streaming.overlay import annotated
from keras_gesture.streaming.sources import FrameStream, open_timestamped_writer
from keras_gesture.streaming.window import NoDisplayError, Window
from keras_gesture.utils.logging import logger
from keras_gesture.utils.types import StrPath

_HEADLINE_SECONDS = 1.5


def _draw_frame(
    recognizer: BaseRecognizer,
    frame: np.ndarray,
    headline: str,
    footer: str = "",
    mirror: bool = False,
) -> np.ndarray:
    if recognizer.held:
        headline = "{} ({:.1f} s)".format(*recognizer.held)
    if recognizer.mirrored:  # The hands refer to the frame with the mirroring undone.
        frame, mirror = frame[:, ::-1], not mirror
    return annotated(
        frame,
        headline=headline,
        footer=recognizer.rejection or footer,
        scores=recognizer.scores,
        thresholds=recognizer.thresholds,
        hands=recognizer.hands,
        mirror=mirror,
    )


def run_live(
    recognizer: BaseRecognizer,
    frames: FrameStream,
    on_event: Callable[[Event], None],
    *,
    on_hands: Callable[[float, Sequence[TrackedHand]], None] | None = None,
    preview: bool = False,
    mirror_preview: bool = False,
    output: StrPath | None = None,
) -> None:
    """Calls `on_event` for each event, until `frames` ends or the preview window is closed.

    `on_hands` gets the time and the hands of each frame.

    After Ctrl-C or a source error, the video at `output` is finalized before the error propagates.
    """
    window = interruption = None
    with ExitStack() as stack:
        stack.enter_context(closing(frames))
        try:
            window = stack.enter_context(Window("keras-gesture live")) if preview else None
        except NoDisplayError as error:
            logger.warning(f"{error} Continuing without a preview.")
        write = stack.enter_context(open_timestamped_writer(output)) if output else None
        label, label_expiry, started = "", 0.0, False
        try:
            for time, streams in frames:
                for event in recognizer.push(streams, time):
                    on_event(event)
                    label, label_expiry = event.label, time + _HEADLINE_SECONDS
                if on_hands:
                    on_hands(time, recognizer.hands)
                headline = label if time < label_expiry else ""
                draw = partial(_draw_frame, recognizer, next(iter(streams.values())), headline)
                if write:
                    write(time, draw())
                started = True
                if window and "q" in window.show(draw("Q: quit", mirror_preview)):
                    break
        except (KeyboardInterrupt, OSError, ValueError) as error:
            if not started:
                raise
            interruption = error
    if not isinstance(interruption, KeyboardInterrupt | BrokenPipeError):
        for event in recognizer.flush():
            on_event(event)
    if interruption:
        raise interruption
