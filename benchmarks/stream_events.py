"""Checks an exported recognizer's events: python -m benchmarks.stream_events STEP.onnx DIR

DIR has one subdirectory of videos per class. Each video is replayed alone. With --model, all are
also joined into one stream, which runs through both Keras and the file.
"""

import argparse
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

import keras_gesture as kg
from keras_gesture.runtime.stream import BaseRecognizer, Frame

_GAP_SECONDS = 1 / 15  # From the last frame of a video to the first of the next.


def join_videos(paths: Sequence[Path]) -> Iterator[tuple[float, Frame]]:
    start = time = 0.0
    for path in paths:
        for time, frames in kg.streaming.open_source(path):
            yield start + time, frames
        start += time + _GAP_SECONDS


def list_events(recognizer: BaseRecognizer, paths: Sequence[Path]) -> list[tuple[str, int]]:
    """Returns the label and the frame index of each event in the joined videos."""
    pushes = enumerate(recognizer.push(frames, time) for time, frames in join_videos(paths))
    return [(event.label, index) for index, events in pushes for event in events]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.stream_events", description=__doc__)
    parser.add_argument("step")
    parser.add_argument("directory", type=Path)
    parser.add_argument("--model", help="the model that the step was exported from")
    parser.add_argument("--count", type=int, help="the number of videos to sample (default: all)")
    args = parser.parse_args()
    paths = sorted(args.directory.glob("*/**/*.mp4"))
    paths = [paths[i] for i in np.random.default_rng(0).permutation(len(paths))[: args.count]]
    recognizer, correct_count = kg.runtime.Recognizer(args.step), 0
    for path in paths:
        label = path.relative_to(args.directory).parts[0]
        labels = [event.label for event in recognizer.run(kg.streaming.open_source(path))]
        correct_count += labels == ([] if label == recognizer.background else [label])
    print(f"Exactly the right events: {correct_count} of {len(paths)} videos", flush=True)
    if args.model:
        reference = kg.streaming.Recognizer(kg.applications.load(args.model))
        expected, actual = list_events(reference, paths), list_events(recognizer, paths)
        count = sum(any((x, i + d) in actual for d in (-1, 0, 1)) for x, i in expected)
        print(
            f"Joined: Keras gives {len(expected)} events and the file {len(actual)}; "
            f"{count} match within one frame"
        )


if __name__ == "__main__":
    main()
