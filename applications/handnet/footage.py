"""Scores a HandNet for the bundled vocabulary on real clips, without fine-tuning."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import keras_gesture as kg
from keras_gesture.cli import report_errors

_WEBCAM_LABELS = "stop", "swipe_left", "swipe_right", "thumbs_up", "thumbs_down"
# For each dataset, the classes that have a counterpart in the vocabulary.
LABELS = {
    "webcam": {name: name for name in _WEBCAM_LABELS},
    "fingers": {"Num1": "one", "Num2": "two", "Num3": "three", "Num4": "four"},
    "photos": {name: name for name in ("fist", "ok", "one", "stop")}
    | {"palm": "stop", "peace": "two", "like": "thumbs_up", "dislike": "thumbs_down"},
    "air-strokes": {name: f"swipe_{name}" for name in ("left", "right", "up", "down")}
    | {"circle": "circle_ccw", "background": "background"},
}


def _print_scores(args: argparse.Namespace) -> None:
    model = kg.applications.load(args.model)
    for dataset in args.datasets:
        for name, expected in LABELS[dataset].items():
            directory = args.footage / dataset / args.split / name
            paths = sorted(path for path in directory.rglob("*") if path.is_file())
            if not paths:
                raise FileNotFoundError(f"{directory}: there are no clips.")
            count = sum(kg.predict(model, path, top=1)[0][0] == expected for path in paths)
            print(f"{dataset}/{name} as {expected}: {count} of {len(paths)}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m applications.handnet.footage", description=__doc__)
    parser.add_argument("footage", type=Path, help="a directory of DATASET/SPLIT/CLASS directories")
    parser.add_argument("split", choices=("train", "val"))
    parser.add_argument("--model", default="gesturenet.hands", help="a model file or name")
    parser.add_argument("--datasets", nargs="+", choices=LABELS, default=list(LABELS))
    return report_errors(lambda: _print_scores(parser.parse_args(argv)))


if __name__ == "__main__":
    sys.exit(main())
