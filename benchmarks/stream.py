"""Times an exported recognizer: python -m benchmarks.stream STEP.onnx IMAGE

IMAGE is a photo or a video whose middle frame shows one hand. It is padded to 640x480.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

import keras_gesture as kg
from benchmarks.harness import print_table

_FPS, _WARMUP_FRAME_COUNT, _FRAME_COUNT = 30, 30, 120
# Runs `live`, and prints the time at which the first frame was processed and the peak memory.
_LIVE_SCRIPT = """
import json, sys, time
from keras_gesture.cli import main
from keras_gesture.runtime import Recognizer

push, times = Recognizer.push, []
Recognizer.push = lambda *arguments: (push(*arguments), times.append(time.time()))[0]
main(["live", sys.argv[1], "--source", sys.argv[2], "--no-window"])
from benchmarks.harness import read_memory_mb
print(json.dumps([times[0], read_memory_mb("VmHWM")]))
"""


def measure_frame_ms(process: Callable[[np.ndarray, float], object], frame: np.ndarray) -> float:
    """Returns the mean CPU time per frame, which includes the periodic palm searches."""
    times = (index / _FPS for index in itertools.count())
    for _ in range(_WARMUP_FRAME_COUNT):
        process(frame, next(times))
    start = time.process_time()
    for _ in range(_FRAME_COUNT):
        process(frame, next(times))
    return 1000 * (time.process_time() - start) / _FRAME_COUNT


def measure_live_start(path: str, frame: np.ndarray) -> tuple[float, float]:
    """Returns the seconds until `live` has processed its first frame, and its peak memory in MB."""
    with tempfile.TemporaryDirectory() as directory:
        kg.data.write_video(video_path := Path(directory, "hand.mp4"), np.stack([frame] * _FPS))
        start = time.time()
        output = subprocess.check_output([sys.executable, "-c", _LIVE_SCRIPT, path, video_path])
    first_frame_time, megabytes = json.loads(output.splitlines()[-1])
    return first_frame_time - start, megabytes


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stream", description=__doc__)
    parser.add_argument("step")
    parser.add_argument("image")
    parser.add_argument("--keras", action="store_true", help="also time `kg.hands.HandTracker`")
    args = parser.parse_args()
    video = kg.data.read_video(args.image)
    frame = np.array(ImageOps.pad(Image.fromarray(video[len(video) // 2]), (640, 480)))
    seconds, megabytes = measure_live_start(args.step, frame)
    print(f"live: first frame after {seconds:.2f} s, peak memory {megabytes:.0f} MB\n")
    rows = []
    for scene, pixels, hand_count in ("One hand", frame, 1), ("Empty", np.zeros_like(frame), 0):
        recognizer = kg.runtime.Recognizer(args.step, threads=1)
        durations = {"ONNX Runtime": measure_frame_ms(recognizer.push, pixels)}
        if len(recognizer.hands) != hand_count:
            parser.error(f"{len(recognizer.hands)} hands are tracked in {args.image}; expected 1")
        if args.keras:
            durations["HandTracker"] = measure_frame_ms(kg.hands.HandTracker().update, pixels)
        rows += [[scene, name, f"{ms:.1f}", f"{1000 / ms:.0f}"] for name, ms in durations.items()]
    print_table("CPU time at 640x480", ["Scene", "Runtime", "ms per frame", "fps per core"], rows)


if __name__ == "__main__":
    main()
