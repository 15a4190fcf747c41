"""Convert a published PyTorch checkpoint to a .keras model."""

import argparse
from pathlib import Path

import keras_gesture as kg
from keras_gesture.cli import common
from keras_gesture.utils.logging import logger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("checkpoint", metavar="CHECKPOINT", help="a .safetensors, .pth or .pt file")
    common.add_output(parser, "MODEL", "the .keras file to write")
    parser.add_argument(
        "--source",
        help="the codebase that trained it: hara2018, hara2020, kopuklu-kinetics, kopuklu-jester, "
        "piergiaj or torchvision (default: detected for the published files)",
    )
    parser.add_argument("--labels", metavar="FILE", help="the class names in order, one per line")


def run(args: argparse.Namespace) -> None:
    from keras_gesture.data.readers.tables import read_text

    input_paths = filter(None, [args.checkpoint, args.labels])
    kg.weights.serialization.check_model_path(args.output, input_paths)
    lines = args.labels and read_text(Path(args.labels)).splitlines()
    class_names = [line.strip() for line in lines if line.strip()] if args.labels else None
    weights = kg.weights.convert(args.checkpoint, args.source, class_names)
    kg.weights.save_model(kg.applications.get(weights.network)(weights=weights), args.output)
    logger.info(f"Saved {args.output}: {weights.network} from {weights.origin}")
