"""Records labeled clips interactively, in the directory layout that training reads."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np

from keras_gesture.data.readers import directories
from keras_gesture.metadata import find_background_label
from keras_gesture.streaming.sources import open_timestamped_writer
from keras_gesture.utils.confinement import validate_name
from keras_gesture.utils.filesystem import check_writable, list_visible_names, scratch_directory
from keras_gesture.utils.logging import logger
from keras_gesture.utils.names import normalize_name

TimedFrame = tuple[float, np.ndarray]
KEY_HINT_SEPARATOR = " Keys: "
_REVIEW_SECONDS, _FIRST_COUNTDOWN_SECONDS = 1.5, 4
_BACKGROUND_PROMPT = "Do anything but a gesture: sit, type, drink, look around"
_GESTURE_PROMPT = "Raise your hand, perform the gesture once, and lower it"


class _UserQuitError(Exception):
    """The user pressed the quit key."""


def _list_subdirectories(directory: Path) -> list[str]:
    names = list_visible_names(directory) if directory.is_dir() else []
    return [name for name in names if (directory / name).is_dir()]


def _count_clips(directory: Path) -> int:
    return len(directories.list_samples(directory)) if directory.is_dir() else 0


def resolve_class_names(directory: Path, gestures: Sequence[str]) -> list[str]:
    """Returns `gestures`, or else the classes in `directory`, plus a background class.

    A name that matches an existing class directory takes that directory's spelling.
    """
    existing = _list_subdirectories(directory)
    directories.check_not_splits(directory, existing)
    for name in existing:
        for child in _list_subdirectories(directory / name):
            if not directories.is_frame_directory(path := directory / name / child):
                raise ValueError(
                    f"{path} is a per-person directory, and new clips would have no person. "
                    "Record into another directory, then move the clips under their person."
                )
    spellings = {normalize_name(name): name for name in existing}
    names: list[str] = []
    for name in map(validate_name, gestures or existing):
        if (name := spellings.setdefault(normalize_name(name), name)) not in names:
            names.append(name)
    if not names:
        raise ValueError(f"Name the gestures: keras-gesture record {directory} wave thumbs_up")
    check_writable(directory / "clip.mp4")
    background = spellings.get("background", "background")
    return names if find_background_label(names) else [*names, background]


def _save_clip(directory: Path, frames: Sequence[TimedFrame]) -> Path:
    """Saves under the next unused number. Creating that file exclusively prevents overwrites."""
    start_time, first_frame = frames[0]
    with scratch_directory(directory) as scratch:
        temporary_path = scratch / ("clip.mkv" if first_frame.dtype == "uint16" else "clip.mp4")
        with open_timestamped_writer(temporary_path, start_time) as write:
            for time, frame in frames:
                write(time, frame)
        for number in itertools.count(_count_clips(directory) + 1):
            with suppress(FileExistsError):
                (path := directory / f"{number:02}{temporary_path.suffix}").touch(exist_ok=False)
                break
        return temporary_path.replace(path)


@dataclasses.dataclass
class Recorder:
    """Prompts for clips and records them. Timing follows the timestamps, so a file works as well.

    Args:
        frames: `(time, frame)` pairs.
        show: Displays a frame with a headline and a footer, and returns the keys pressed.
        seconds: The duration of each clip.
        countdown: The seconds before each clip. If nonzero, a class's first clip gets 4 or more.
    """

    frames: Iterator[TimedFrame]
    show: Callable[[np.ndarray, str, str], list[str]]
    seconds: float
    countdown: float

    def record(self, directory: Path, names: Sequence[str], clip_count: int) -> bool:
        """Records until each class has `clip_count` clips. Returns False if the user quits."""
        try:
            for name in names:
                countdown = self.countdown and max(self.countdown, _FIRST_COUNTDOWN_SECONDS)
                prompt = _BACKGROUND_PROMPT if find_background_label([name]) else _GESTURE_PROMPT
                for index in range(_count_clips(directory / name), clip_count):
                    footer = (
                        f"Clip {index + 1} of {clip_count}. {prompt}.{KEY_HINT_SEPARATOR}Q to quit."
                    )
                    self._record_clip(directory / name, footer, countdown)
                    countdown = self.countdown
        except _UserQuitError:
            return False
        return True

    def _record_clip(self, directory: Path, footer: str, countdown: float) -> None:
        """Records until the user accepts a clip. A complete clip is saved even after an error."""
        while True:
            for _ in self._preview(countdown, f"{directory.name} in ", footer, show_timer=True):
                pass
            frames = [x for x, _ in self._preview(self.seconds, f"● {directory.name}", footer)]
            review, retake = (
                self._preview(_REVIEW_SECONDS, "Done", f"{KEY_HINT_SEPARATOR}R to retake."),
                False,
            )
            try:
                retake = any("r" in keys for _, keys in review)
            finally:
                if not retake:
                    with ThreadPoolExecutor(1) as pool:  # Ctrl-C interrupts only the main thread.
                        logger.info(f"Saved {pool.submit(_save_clip, directory, frames).result()}")
            if not retake:
                return

    def _preview(
        self, seconds: float, headline: str, footer: str, show_timer: bool = False
    ) -> Iterator[tuple[TimedFrame, list[str]]]:
        """Displays the next `seconds` of frames, and yields each with the keys pressed."""
        end = None
        for time, frame in self.frames:
            end = time + seconds if end is None else end
            timer = str(max(int(np.ceil(end - time - 1e-6)), 1)) if show_timer else ""
            if "q" in (keys := self.show(frame, headline + timer, footer)):
                raise _UserQuitError
            yield (time, frame), keys
            if time >= end:
                return
        raise OSError("The source ended before all the clips were recorded.")
