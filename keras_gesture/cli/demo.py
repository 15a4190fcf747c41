"""Classify synthetic gestures with GestureNet, then fine-tune it on five clips per new class."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import keras_gesture as kg
from keras_gesture.cli import common

_KNOWN = "swipe_left", "swipe_right", "swipe_up", "swipe_down", "circle_cw", "circle_ccw", "wave"
_NEW = {"first": 0, "second": 1, "third": 2}  # Class name -> ID of a procedural gesture.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_weights(parser)


def _print_predictions(model: Any, directory: Path) -> None:
    for video in sorted(directory.glob("*/*")):
        print(f"{video.relative_to(directory)}: {kg.predict(model, video).describe()}", flush=True)


def run(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as directory:
        known, train, test = (Path(directory, name) for name in ("known", "train", "test"))
        print("Pretrained GestureNet:")
        kg.data.synthetic.write_set(known, _KNOWN, clips=1, view="wearer")
        _print_predictions(kg.applications.load("gesturenet"), known)

        print("Fine-tuned on three new gestures:")
        kg.data.synthetic.write_set(train, _NEW, clips=5, view="wearer")
        kg.data.synthetic.write_set(test, _NEW, clips=1, view="wearer", seed=1)
        options: dict[str, Any] = {"weights": args.weights, "frames": 8, "size": 40, "epochs": 20}
        options = {} if args.weights == "auto" else options
        _print_predictions(kg.finetune(train, modalities=["rgb"], **options), test)
