"""Exports one step of the recognizer, and replays streams through it and through Keras."""

import dataclasses
import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path

import keras
import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import synthetic
from keras_gesture.data.catalog import Catalog
from keras_gesture.exporting.formats import serialize_metadata
from keras_gesture.exporting.report import ExportReport
from keras_gesture.exporting.step_formats import write_step
from keras_gesture.hand_files import LICENSE_NOTICE
from keras_gesture.ops.tracing import FRAME_SIGNATURE, compile_function
from keras_gesture.runtime.step_files import MAX_METADATA_BYTES, load_step
from keras_gesture.runtime.step_runner import StepRunner
from keras_gesture.runtime.stream import TimedFrames
from keras_gesture.streaming.sources import read_sample_frames
from keras_gesture.streaming.step import RecognizerStep
from keras_gesture.utils.filesystem import atomic_path, check_writable, read_json
from keras_gesture.utils.logging import track_progress

_BACKGROUND_THRESHOLD = 2.0  # No score reaches it. JSON has no infinity.
_STEP_KEYS = {"labels", "thresholds", "background", "state_size"}
_MAX_VIDEO_COUNT = 24
_SYNTHETIC_GESTURES = "swipe_left", "wave"
# Tracking amplifies rounding, so a score that peaks at its threshold may give one event only.
_MAX_DISAGREEING_FRACTION = 0.1
_MAX_MEAN_SCORE_ERROR, _MAX_MEAN_HAND_ERROR = 0.05, 0.05


@dataclasses.dataclass
class _Replay:
    """The outputs of one runner on one stream. Each event is a label and a frame index."""

    events: list[tuple[str, int]] = dataclasses.field(default_factory=list)
    scores: list[list[float]] = dataclasses.field(default_factory=list)
    pointers: list[np.ndarray] = dataclasses.field(default_factory=list)

    def process(self, runner: StepRunner, frame: np.ndarray, time: float) -> None:
        self.events += [(event.label, len(self.scores)) for event in runner.process(frame, time)]
        self.scores.append(list(runner.scores.values()))
        self.pointers.append(sum((np.array([*x.pointer, 1]) for x in runner.hands), np.zeros(3)))

    def finish(self, runner: StepRunner) -> None:
        self.events += [(event.label, len(self.scores)) for event in runner.finish()]

    def has_events_of(self, other: "_Replay") -> bool:
        """Returns whether both have the same events, within one frame."""
        pairs = zip(self.events, other.events, strict=False)
        is_same = all(a[0] == b[0] and abs(a[1] - b[1]) <= 1 for a, b in pairs)
        return is_same and len(self.events) == len(other.events)


def _replay_stream(runners: list[StepRunner], frames: TimedFrames) -> list[_Replay]:
    replays = [_Replay() for _ in runners]
    for time, streams in frames:
        for replay, runner in zip(replays, runners, strict=True):
            replay.process(runner, streams["rgb"], time)
    for replay, runner in zip(replays, runners, strict=True):
        replay.finish(runner)
    return replays


def _open_streams(data: Catalog | None) -> Iterator[tuple[TimedFrames, str | None]]:
    """Yields the frames of each stream, and its label if it has one."""
    if data is None:
        for seed, gesture in enumerate(_SYNTHETIC_GESTURES):
            yield synthetic.Recording([gesture], seed=seed, size=(144, 192), fps=10), None
        return
    for index in np.random.default_rng(0).permutation(len(data.samples))[:_MAX_VIDEO_COUNT]:
        sample = data.samples[index]
        yield read_sample_frames(sample, ClipSpec()), sample.label


def _measure_errors(replays: Iterable[list[_Replay]], name: str) -> np.ndarray:
    """Returns the largest difference between the two runners in each frame."""
    differences = [np.subtract(*(getattr(x, name) for x in pair)) for pair in replays]
    return np.abs(np.concatenate(differences)).max(axis=1)


def _verify_step(
    step: RecognizerStep, path: Path, data: Catalog | None
) -> tuple[int, float, float, float | None, float | None]:
    """Returns the metrics of an `ExportReport`. Raises if the file differs from `step`."""
    signatures = FRAME_SIGNATURE, ((1,), "float32"), ((step.state_size,), "float32")
    run_file, thresholds, _ = load_step(path)
    functions = compile_function(step, *signatures), run_file
    runners = [StepRunner(function, thresholds, step.state_size) for function in functions]
    replays, expected_labels = [], []
    for frames, label in track_progress(_open_streams(data), "Verifying"):
        replays.append(_replay_stream(runners, frames))
        expected_labels.append([label] if thresholds.get(label or "", 0) < math.inf else [])
    mismatch_count = sum(not actual.has_events_of(expected) for expected, actual in replays)
    score_errors, hand_errors = (_measure_errors(replays, x) for x in ("scores", "pointers"))
    max_mismatch_count = min(math.ceil(_MAX_DISAGREEING_FRACTION * len(replays)), len(replays) - 1)
    if not (
        mismatch_count <= max_mismatch_count
        and score_errors.mean() <= _MAX_MEAN_SCORE_ERROR
        and hand_errors.mean() <= _MAX_MEAN_HAND_ERROR
    ):
        raise ValueError(
            f"{path.name} was not written: its events differ from Keras's in {mismatch_count} of "
            f"{len(replays)} streams, its scores by a mean of {score_errors.mean():.2g}, and its "
            f"hands by a mean of {hand_errors.mean():.2g}."
        )
    is_correct = [
        [[label for label, _ in replay.events] == expected for replay in pair]
        for pair, expected in zip(replays, expected_labels, strict=True)
    ]
    keras_accuracy, accuracy = np.mean(is_correct, axis=0).tolist() if data else (None, None)
    agreement = 1 - mismatch_count / len(replays)
    return len(replays), float(score_errors.max()), agreement, keras_accuracy, accuracy


def _check_metadata_path(path: Path) -> None:
    """Raises if `path` is a file that no export wrote."""
    check_writable(path)
    try:
        is_replaceable = not path.exists() or _STEP_KEYS.issubset(
            read_json(path, MAX_METADATA_BYTES)
        )
    except (TypeError, ValueError):
        is_replaceable = False
    if not is_replaceable:
        raise FileExistsError(f"{path} exists and is not from an earlier export. Use another name.")


def export_stream(
    model: keras.Model, format_name: str, path: Path, precision: str, data: Catalog | None
) -> ExportReport:
    """Writes the step to `path`, and its metadata to a `.json` file beside it."""
    _check_metadata_path(metadata_path := path.with_suffix(".json"))
    step = RecognizerStep(model)
    if step.modality != "rgb":
        raise ValueError(f"An exported step takes RGB frames, but the model reads {step.modality}.")
    thresholds = [min(float(step.thresholds[x]), _BACKGROUND_THRESHOLD) for x in step.labels]
    background = next((x for x in step.labels if step.thresholds[x] > 1), None)
    metadata = json.loads(serialize_metadata(model)) | {
        "labels": list(step.labels),
        "thresholds": thresholds,
        "background": background,
        "state_size": step.state_size,
        "license": LICENSE_NOTICE,
    }
    with atomic_path(metadata_path) as temporary_metadata, atomic_path(path) as temporary_path:
        try:
            write_step(step, temporary_path, precision, json.dumps(metadata))
        except OSError:
            raise
        except Exception as error:  # Each converter has its own exception types.
            message = f"Cannot export a step of {model.name!r} to {format_name} in {precision}"
            raise ValueError(f"{message}: {str(error)[:600]}") from error
        temporary_metadata.write_text(f"{json.dumps(metadata, indent=2)}\n")
        metrics = _verify_step(step, temporary_path, data)
    return ExportReport(str(path), format_name, precision, path.stat().st_size, *metrics)
