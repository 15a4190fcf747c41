"""Trains HandNet on synthetic landmarks, or resumes an interrupted run."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import keras_gesture as kg
from applications.handnet.detector import add_pretrained_detector
from applications.handnet.pretraining import BATCH_SIZE, pretrain
from applications.handnet.scores import evaluate_on_synthetic_clips
from keras_gesture.cli import report_errors
from keras_gesture.utils.filesystem import atomic_path
from keras_gesture.utils.validation import check_integer


def _train_model(args: argparse.Namespace) -> None:
    steps, clip_count = check_integer("--steps", args.steps), check_integer("--clips", args.clips)
    model = pretrain(steps, args.run_dir / f"seed{args.seed}-steps{steps}.weights.h5", args.seed)
    add_pretrained_detector(model, check_integer("--rounds", args.rounds), args.seed)
    kg.weights.save_model(model, args.run_dir / "hands.keras")
    scores = evaluate_on_synthetic_clips(model, clip_count)
    with atomic_path(args.run_dir / "gestures.json") as temporary_path:
        temporary_path.write_text(json.dumps(scores) + "\n")
    print(f"hands: accuracy {scores['accuracy']:.1%}")


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m applications.handnet", description=__doc__)
    add = parser.add_argument
    add("--steps", type=int, default=40_000, help=f"training steps, each of {BATCH_SIZE} new clips")
    add("--rounds", type=int, default=10, help="training rounds of the live detector")
    add("--clips", type=int, default=2000, help="the number of synthetic test clips")
    add("--run-dir", type=Path, default=Path("runs/handnet"), help="the run directory")
    add("--seed", type=int, default=0)
    return report_errors(lambda: _train_model(parser.parse_args(argv)))


if __name__ == "__main__":
    sys.exit(main())
