"""Trains GestureNet on synthetic clips, or resumes an interrupted run."""

import argparse
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import keras_gesture as kg
from applications.gesturenet.recipe import RECIPES, Run
from applications.gesturenet.scores import evaluate_on_synthetic_clips
from keras_gesture.cli import report_errors
from keras_gesture.utils.filesystem import atomic_path

_TEST_CLIPS_PER_CLASS = 100


def _train_models(args: argparse.Namespace) -> None:
    run = Run(**{field.name: getattr(args, field.name) for field in dataclasses.fields(Run)})
    clips_per_class = max(round(_TEST_CLIPS_PER_CLASS * min(10 * args.scale, 1)), 1)
    for name in args.names:
        model = run.train_model(name, adapt=not args.no_adapting)
        kg.weights.save_model(model, args.run_directory / f"{name}.keras")
        scores = evaluate_on_synthetic_clips(model, clips_per_class)
        with atomic_path(args.run_directory / f"{name}.json") as temporary_path:
            temporary_path.write_text(json.dumps(scores) + "\n")
        accuracy, error = scores["accuracy"], scores["fingertip_error"]
        print(f"{name}: accuracy {accuracy:.1%}, fingertip error {error:.4f}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m applications.gesturenet", description=__doc__)
    add = parser.add_argument
    add("names", nargs="+", choices=RECIPES, help="the models to train, on the same clips")
    add("--clips", type=int, default=128, help="the trackers' batch size")
    default = Path("runs/gesturenet")
    add("--folder", dest="run_directory", type=Path, default=default, help="the run directory")
    add("--scale", type=float, default=1, help="a factor on all step and sample counts")
    add("--seed", type=int, default=0)
    add("--bfloat16", action="store_true", help="train the trackers in mixed precision")
    add("--from-shipped", action="store_true", help="initialize from the bundled weights")
    add(
        "--no-adapting",
        action="store_true",
        help="skip the classifier's fine-tuning and class prior correction",
    )
    return report_errors(lambda: _train_models(parser.parse_args(argv)))


if __name__ == "__main__":
    sys.exit(main())
