"""Record training clips of each gesture and of the background class."""

import argparse
import shlex
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import keras_gesture as kg
from keras_gesture.cli import common
from keras_gesture.utils.filesystem import check_outside_inputs
from keras_gesture.utils.logging import logger
from keras_gesture.utils.validation import check_integer

_MAX_SECONDS, _MAX_FRAME_SIZE = 30, 640


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", type=Path, metavar="DIR", help="the output, with one subdirectory per class")
    add("gestures", nargs="*", metavar="GESTURE", help="class names (default: those in DIR)")
    common.add_source(parser)
    add("--clips", type=int, default=10, help="the target number of clips per class (default: 10)")
    add("--seconds", type=float, default=3, help="the duration of each clip (default: 3)")
    description = "the delay before each clip in seconds (default: 2, and 4 before a new class)"
    add("--countdown", type=float, default=2, help=description)
    common.add_mirrored(parser)


def run(args: argparse.Namespace) -> None:
    from keras_gesture.data.resize import resize
    from keras_gesture.streaming import recorder

    check_integer("--clips", args.clips)
    if not (0 < args.seconds <= _MAX_SECONDS and 0 <= args.countdown <= _MAX_SECONDS):
        raise ValueError(
            f"--seconds must be in (0, {_MAX_SECONDS}] and --countdown in [0, {_MAX_SECONDS}]. "
            f"Received: --seconds {args.seconds:g} --countdown {args.countdown:g}"
        )
    is_file = not kg.streaming.sources.is_camera(args.source)
    check_outside_inputs(args.directory, [args.source] if is_file else [])
    class_names = recorder.resolve_class_names(args.directory, args.gestures)
    logger.info(f"Recording {', '.join(class_names)} into {args.directory}")

    def prepare_frame(frame: Any) -> Any:
        scale = min(_MAX_FRAME_SIZE / max(frame.shape[:2]), 1)
        frame = resize(frame, *(round(size * scale) for size in frame.shape[:2]))
        return frame[:, ::-1] if args.mirrored else frame

    with ExitStack() as stack:
        display = _create_log_display() if args.no_window else _create_window_display(stack, args)
        source = stack.enter_context(closing(kg.streaming.open_source(args.source)))
        frames = ((time, prepare_frame(next(iter(streams.values())))) for time, streams in source)
        session = recorder.Recorder(frames, display, args.seconds, args.countdown)
        is_complete = session.record(args.directory, class_names, args.clips)
    command = f"keras-gesture train {shlex.quote(str(args.directory))} -o gestures.keras"
    logger.info(f"Done. Next: {command}" if is_complete else "Run the command again to resume.")


def _create_log_display() -> Any:
    """Returns a display callback that logs changed text. It reads no keys, so omits their help."""
    from keras_gesture.streaming.recorder import KEY_HINT_SEPARATOR

    previous_lines = ["", ""]

    def log_status(_: Any, headline: str, footer: str) -> list[str]:
        for index, line in enumerate((footer.partition(KEY_HINT_SEPARATOR)[0], headline)):
            if line and previous_lines[index] != line:
                previous_lines[index] = line
                logger.info(line)
        return []

    return log_status


def _create_window_display(stack: ExitStack, args: argparse.Namespace) -> Any:
    """Returns a display callback that shows each frame in a window, which `stack` closes."""
    from keras_gesture.streaming.overlay import annotated
    from keras_gesture.streaming.window import NoDisplayError, Window

    try:
        window = stack.enter_context(Window("keras-gesture record"))
    except NoDisplayError as error:
        raise OSError(f"{error} Use --no-window to print the countdown instead.") from error
    mirror = common.should_mirror_preview(args) != args.mirrored  # --mirrored already flipped it.
    return lambda frame, headline, footer: window.show(
        annotated(frame, headline=headline, footer=footer, mirror=mirror)
    )
