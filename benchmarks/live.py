"""Streaming recognition: python -m benchmarks.live FOOTAGE [PART...]

The parts are `streams`, `unknown`, `idle`, `uncut`, `speed` and `hour`. They use the models that
`benchmarks.few_shot` writes. Run `speed` on one core, under `taskset -c 0`.
"""

import itertools
from collections.abc import Sequence
from pathlib import Path

import cv2
import keras
import numpy as np

import keras_gesture as kg
from benchmarks.few_shot import RUN_DIRECTORY
from benchmarks.harness import print_table, read_memory_mb, record_seconds, run_parts
from benchmarks.streams import Video, create_scenarios, play_between_pauses
from keras_gesture.data import synthetic
from keras_gesture.data.video import open_video
from keras_gesture.streaming import Recognizer, StreamReport, open_source

_STROKES_MODEL = RUN_DIRECTORY / "air-strokes-0.keras"
_WEBCAM_MODEL = RUN_DIRECTORY / "webcam-0.keras"
_FRAME_RATES = 15, 30
_UNKNOWN_LABELS = "Num1", "Num2", "FanOn", "FanOff"
_IDLE_SCENE_COUNT, _IDLE_SCENE_SECONDS = 60, 30
_RESOLUTIONS = (640, 480), (1920, 1080)
_FRAMES_PER_MEMORY_SAMPLE = 15 * 600  # Ten minutes at 15 fps.


def evaluate_streams(root: Path) -> None:
    """Plays the validation clips in each scenario. Accuracy is that of whole streams."""
    for name, path in (("air-strokes", _STROKES_MODEL), ("webcam", _WEBCAM_MODEL)):
        recognizer, rows = Recognizer(kg.applications.load(path)), []
        videos = list(map(Video.read, kg.data.read_catalog(root / name / "val").samples))
        for (scenario, streams), fps in itertools.product(
            create_scenarios(videos).items(), _FRAME_RATES
        ):
            report, exact_count = StreamReport(), 0
            for stream in streams:
                edits = report.edits
                report.add(recognizer, stream.play(fps), stream.segments)
                exact_count += report.edits == edits
            accuracy, delay = report.levenshtein_accuracy, report.median_delay or np.nan
            rows.append(
                [
                    scenario,
                    fps,
                    f"{exact_count} of {len(streams)}",
                    f"{accuracy:.1%}",
                    f"{delay:.2f} s",
                ]
            )
        header = ["Scenario", "fps", "Exactly right", "Levenshtein accuracy", "Median delay"]
        print_table(f"{name}/val", header, rows)


def count_unknown_gesture_events(root: Path) -> None:
    """Counts the clips of gestures outside the webcam model's classes that give an event."""
    recognizer = Recognizer(kg.applications.load(_WEBCAM_MODEL))
    samples = kg.data.read_catalog(root / "fingers/val").samples
    videos = (Video.read(sample) for sample in samples if sample.label in _UNKNOWN_LABELS)
    has_event = [any([*recognizer.run(play_between_pauses(x).play(15))]) for x in videos]
    print_table("Unknown gestures", ["Clips", "With an event"], [[len(has_event), sum(has_event)]])


def count_idle_events(_: Path) -> None:
    """Counts false events in scenes with sensor noise, flicker and a moving distractor."""
    rows = []
    for source in ("gesturenet.hands", _STROKES_MODEL, _WEBCAM_MODEL):
        recognizer, event_count = Recognizer(kg.applications.load(source)), 0
        for index in range(_IDLE_SCENE_COUNT):
            scene = synthetic.Recording(seconds=_IDLE_SCENE_SECONDS, busy=True, seed=[7, index])
            event_count += len(list(recognizer.run(scene)))
        rows.append([Path(source).stem, event_count])
    print_table("Thirty idle minutes", ["Model", "Events"], rows)


def print_untrimmed_events(root: Path) -> None:
    """Shows the temporal segmentation of untrimmed videos, whose classes no model has learned."""
    patterns = "formats/nvgesture/*/*/*/*.avi", "formats/congd/*.avi"
    for path in (path for pattern in patterns for path in sorted(root.glob(pattern))):
        model = kg.applications.load("gesturenet" + ".depth" * (path.name != "00001.M.avi"))
        print(f"\n{path.relative_to(root)}, {open_video(path).get_times(30)[-1]:.1f} s")
        # With renamed labels, no class is the background and none requires a visible hand.
        names = [f"({name})" for name in kg.class_names_of(model) or ()]
        model = keras.Model(model.input, kg.layers.Labels(names)(model.layers[-1].input))
        for event in Recognizer(model, threshold=0).run(open_source(path, kg.clip_of(model))):
            print(f"  {event.start:5.1f} to {event.end:5.1f} s: {event.label} {event.score:.0%}")


def _measure_push_ms(
    recognizer: Recognizer, frames: Sequence[tuple[float, np.ndarray]]
) -> np.ndarray:
    seconds: list[float] = []
    for time, frame in frames:
        with record_seconds(seconds):
            recognizer.push(frame, time)
    recognizer.flush()
    return 1e3 * np.array(seconds)


def _read_camera_frames(root: Path, size: tuple[int, int]) -> list[np.ndarray]:
    """Returns frames in which one hand is in view."""
    sample = kg.data.read_catalog(root / "webcam/val").samples[0]
    frames = [cv2.resize(frame, size) for frame in kg.data.read_video(sample.name)]
    return [*frames, *frames[::-1]]


def benchmark_frame_time(root: Path) -> None:
    """Times `push` at 30 fps, with one hand in view and with an empty, still scene."""
    recognizer, rows = Recognizer(kg.applications.load("gesturenet.hands")), []
    for size in _RESOLUTIONS:
        frames = _read_camera_frames(root, size) * 4
        empty = [cv2.resize(frames[0][: size[1] // 8], size)] * len(frames)
        moving, still = (
            _measure_push_ms(recognizer, [(n / 30, x) for n, x in enumerate(scene)])
            for scene in (frames, empty)
        )
        cells = f"{moving.mean():.1f}", f"{moving.max():.0f}", f"{still.mean():.1f}"
        rows.append(["{}x{}".format(*size), *cells])
    print_table("ms per frame", ["Camera", "One hand", "Slowest frame", "No hand"], rows)


def benchmark_memory_growth(root: Path) -> None:
    """Samples resident memory every ten minutes over one hour of video."""
    recognizer, cells = Recognizer(kg.applications.load("gesturenet.hands")), []
    frames = itertools.cycle(_read_camera_frames(root, _RESOLUTIONS[0]))
    for index in range(6 * _FRAMES_PER_MEMORY_SAMPLE + 1):
        recognizer.push(next(frames), index / 15)
        if index and index % _FRAMES_PER_MEMORY_SAMPLE == 0:
            cells.append(f"{read_memory_mb('VmRSS'):.0f}")
    print_table("MB, by minutes of video", [str(n) for n in range(10, 70, 10)], [cells])


PARTS = {
    "streams": evaluate_streams,
    "unknown": count_unknown_gesture_events,
    "idle": count_idle_events,
    "uncut": print_untrimmed_events,
    "speed": benchmark_frame_time,
    "hour": benchmark_memory_growth,
}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
