"""Pack a dataset into sharded TFRecord files, which every command accepts as DIR."""

import argparse

import keras_gesture as kg
from keras_gesture.cli import common
from keras_gesture.utils.logging import logger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_data(parser)
    common.add_output(parser, "DIR", "the directory to create")
    common.add_modalities(parser)
    parser.add_argument("--shard-mb", type=float, default=256, help="MB per shard (default: 256)")
    common.add_skip_broken(parser)


def run(args: argparse.Namespace) -> None:
    catalog = common.read_catalog(args, "train", args.modalities or ())
    options = {"shard_mb": args.shard_mb, "skip_broken": args.skip_broken}
    kg.data.pack(catalog, args.output, modalities=args.modalities, **options)
    logger.info(f"Packed {args.output}")
