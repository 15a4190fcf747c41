"""The options of `train` and `evaluate` that write the per-video results of a report."""

import argparse
from collections.abc import Sequence
from typing import Any

import keras_gesture as kg
from keras_gesture.utils.filesystem import check_writable
from keras_gesture.utils.types import StrPath


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--csv", metavar="FILE", help="save each scored video's label, prediction and score")
    add("--sheet", metavar="FILE", help="save an image of the misclassified videos")


def check_paths(args: argparse.Namespace, inputs: Sequence[StrPath]) -> None:
    """Raises if a requested file cannot be written, or would modify one of `inputs`."""
    if args.csv:
        check_writable(args.csv, inputs)
    if args.sheet:
        kg.data.visualization.check_image_path(args.sheet, inputs)


def save_files(args: argparse.Namespace, report: Any) -> None:
    if args.csv:
        report.save_csv(args.csv)
    if args.sheet:
        report.save_sheet(args.sheet)
