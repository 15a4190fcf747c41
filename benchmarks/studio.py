"""Times the studio in Chromium, with a synthetic video as its camera.

Usage: python -m benchmarks.studio [opening] [correction]
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import keras_gesture as kg
from benchmarks.harness import print_table, record_seconds
from keras_gesture.studio.processors import LiveRecognition
from tests.browser import open_page, write_camera_file
from tests.studio.client import run_studio

_GESTURES = "swipe_left", "swipe_up", "wave", "background"
_CLIP_COUNT, _EVENT_COUNT, _CORRECTION_COUNT = 2000, 8, 3
_FRAME_SIZE, _FPS = (360, 480), 15
_ARE_PREVIEWS_LOADED = """images => images
    .filter(image => image.getBoundingClientRect().top < innerHeight)
    .every(image => image.naturalWidth > 0)"""
_OBSERVE_EVENTS = """list => {
    window.shownAt = [];
    new MutationObserver(records => {
        for (const node of records.flatMap(record => [...record.addedNodes])) {
            if (node.parentNode === list && node.querySelector("strong")) {
                requestAnimationFrame(() => shownAt.push(Date.now() / 1000));
            }
        }
    }).observe(list, {childList: true});
}"""


def benchmark_opening(directory: Path) -> None:
    """Times the first load of the Review screen, from a server that has not listed the clips."""
    footage = kg.data.synthetic.clip("wave", size=_FRAME_SIZE, frames=30)
    kg.data.write_video(source := directory / "source.mp4", footage.streams["rgb"], _FPS)
    for index in range(_CLIP_COUNT):
        (path := directory / f"many/{index % 20}/{index}.mp4").parent.mkdir(
            exist_ok=True, parents=True
        )
        path.hardlink_to(source)
    with (
        run_studio(directory / "many") as studio,
        open_page(f"{studio.url}api/status", expected_errors=["favicon"]) as page,
    ):
        started_at = time.perf_counter()
        page.goto(f"{studio.url}#review")
        page.get_by_text(f"{_CLIP_COUNT:,} clips").wait_for()
        rows = [["The grid is shown", f"{time.perf_counter() - started_at:.2f}"]]
        while not page.locator(".clip img").evaluate_all(_ARE_PREVIEWS_LOADED):
            page.wait_for_timeout(50)
        rows.append(["All visible clips play", f"{time.perf_counter() - started_at:.2f}"])
    print_table(f"Opening {_CLIP_COUNT:,} clips", ["Step", "Seconds"], rows)


def benchmark_correction(directory: Path) -> None:
    """Times training, a correction, and the delay from a recognizer's event to the page."""
    kg.data.synthetic.write_set(directory / "clips", _GESTURES, size=(180, 240), view="facing")
    recording = kg.data.synthetic.Recording(_GESTURES[:3], seed=11, size=_FRAME_SIZE, view="facing")
    frames = [streams["rgb"] for _, streams in recording]
    camera_file = write_camera_file(directory / "camera.y4m", frames, _FPS)
    emitted_at, training_seconds, correction_seconds = list[float](), list[float](), list[float]()
    process = LiveRecognition.process

    def process_and_record(*arguments: Any) -> dict[str, Any]:
        result = process(*arguments)
        emitted_at.extend(time.time() for _ in result["events"])
        return result

    with (
        mock.patch.object(LiveRecognition, "process", process_and_record),
        run_studio(directory / "clips") as studio,
    ):
        with record_seconds(training_seconds):
            studio.run_command("start_training")
            studio.wait_for_job()
        with open_page(f"{studio.url}#live", camera_file) as page:
            page.locator(".events").evaluate(_OBSERVE_EVENTS)
            while len(shown_at := page.evaluate("shownAt")) < _EVENT_COUNT:
                page.wait_for_timeout(1000)
            for _ in range(_CORRECTION_COUNT):
                with record_seconds(correction_seconds):
                    page.get_by_role("group").get_by_role("button", name="wave").last.click()
                    page.get_by_text("Retraining").wait_for()
                    page.get_by_text("The retrained model is now running").wait_for(timeout=0)
    delays = [shown - emitted for shown, emitted in zip(shown_at, emitted_at, strict=False)]
    durations = {
        "First training": training_seconds,
        "Correction, from the click to the new model": correction_seconds,
        "Event, from the recognizer to the page": delays,
    }
    rows = [[k, f"{statistics.median(x):.3f}", f"{max(x):.3f}"] for k, x in durations.items()]
    print_table("Ten clips of four classes, seconds", ["Step", "Median", "Maximum"], rows)


if __name__ == "__main__":
    parts = {"opening": benchmark_opening, "correction": benchmark_correction}
    if not set(sys.argv[1:]) <= parts.keys():
        sys.exit(__doc__)
    for name in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as temporary_directory:
            parts[name](Path(temporary_directory))
