"""Fine-tune a model on labeled videos."""

import argparse
import dataclasses
from typing import Any

import keras_gesture as kg
from keras_gesture.cli import common, report_files
from keras_gesture.utils.logging import logger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_data(parser)
    common.add_output(parser, "MODEL", "the .keras file to write")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--val", metavar="DIR", help="validation videos to report the accuracy on")
    description = "validate on this fraction of DIR instead, split by person if people are known"
    add("--hold-out", type=float, metavar="FRACTION", help=description)
    description = "fit a linear probe on frozen features, or train all layers (default: auto)"
    parser.add_argument("--method", choices=("auto", "probe", "network"), help=description)
    common.add_modalities(parser)
    description = "also train on mirrored videos, in which labels A and B swap; repeatable"
    parser.add_argument("--flip", nargs=2, action="append", metavar=("A", "B"), help=description)
    parser.add_argument("--seed", type=int, help="the random seed (default: 0)")
    common.add_skip_broken(parser)
    report_files.add_arguments(parser)
    common.add_json(parser)

    group = parser.add_argument_group(
        "network training",
        "With --method auto, any of these options selects network training, which takes minutes. "
        "Otherwise a probe is fitted, which is much faster.",
    )
    add = group.add_argument
    add("--model", help="the architecture (default: DeformableResNet3D18)")
    common.add_weights(group)
    add("--modality-dropout", type=float, metavar="RATE", help="the rate of dropping a modality")
    add("--frames", type=int, help="the number of frames per clip (default: 8)")
    add("--size", type=int, help="the frame height and width in pixels (default: 112)")
    add("--epochs", type=int, help="default: 5 to 30, fewer for more videos")
    add("--batch-size", type=int, help="default: 8")
    add("--learning-rate", type=float, help="the peak learning rate (default: 0.001)")
    add("--run-dir", metavar="DIR", help="the directory for logs and resumable checkpoints")
    common.add_distribute(group)


def run(args: argparse.Namespace) -> None:
    from keras_gesture.data.leakage import count_held_out, remove_training_samples
    from keras_gesture.ops.devices import describe_device

    scope = kg.training.distribute.create_strategy_scope(args.distribute)
    options = common.get_specified_options(
        args, "method", "modalities", "model", "modality_dropout", "size"
    )
    options |= common.get_specified_options(
        args, "frames", "epochs", "batch_size", "learning_rate", "seed", "flip"
    )
    options["skip_broken"] = args.skip_broken
    train, val = _read_train_and_val(args)
    inputs = [path for catalog in filter(None, (train, val)) for path in catalog.list_paths()]
    kg.weights.serialization.check_model_path(args.output, filter(None, [*inputs, args.weights]))
    report_files.check_paths(args, inputs)
    val = val and remove_training_samples(train, val)
    logger.info(f"Device: {describe_device()}")
    with scope:
        model = kg.finetune(train, val, weights=args.weights, folder=args.run_dir, **options)
        with kg.training.distribute.redirect_unless_chief(model, args.output) as path:
            kg.weights.save_model(model, path)
    if not kg.training.distribute.is_chief(model):
        return
    logger.info(f"Saved {args.output}")
    report, method = getattr(model, "report", None), model.method
    if val and not report:
        model = kg.applications.load(args.output) if args.distribute else model
        report = kg.evaluate(model, val, skip_broken=args.skip_broken)
        report = dataclasses.replace(report, held_out=count_held_out(train, val))
    if args.json:
        results = report.to_dict() if report else {"accuracy": None, "suspects": [], "problems": []}
        common.print_json({"model": args.output, "method": method} | results)
    elif report:
        print(report)
    if report:
        report_files.save_files(args, report)
    elif args.csv or args.sheet:
        logger.warning("Skipped --csv and --sheet: no video was scored. Pass --val or --hold-out.")


def _read_train_and_val(args: argparse.Namespace) -> tuple[Any, Any]:
    train = common.read_catalog(args, "train", args.modalities or ())
    if args.hold_out is not None:
        return train.split(args.hold_out, seed=args.seed or 0)
    if args.val or not args.dataset:
        return train, args.val and kg.data.read_catalog(args.val, args.modalities or ())
    split = kg.data.benchmarks.get_default_split(args.dataset, args.split)
    return train, kg.data.benchmarks.read(args.dataset, args.data, split)
