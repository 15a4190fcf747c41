"""Reproduces one experiment from either paper: trains or resumes, then evaluates."""

import argparse
import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import keras

import keras_gesture as kg
from applications import deformable_3d, fusion_transformer
from applications.experiment import Experiment
from keras_gesture.cli import common, report_errors

EXPERIMENTS = {
    f"{paper}/{name}": experiment
    for paper, module in {"deformable": deformable_3d, "fusion": fusion_transformer}.items()
    for name, experiment in module.EXPERIMENTS.items()
}


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m applications", description=__doc__)
    add = parser.add_argument
    add("name", nargs="?", help="the experiment; omit to list all experiments")
    add("root", nargs="?", type=Path, help="the dataset's root directory")
    add(
        "--dataset",
        choices=[*kg.data.benchmarks.NAMES, "folders"],
        help="default: the paper's dataset; `folders` reads ROOT/train and ROOT/val",
    )
    add("--run-dir", type=Path, metavar="DIR", help="default: runs/NAME")
    add(
        "--weights",
        action="append",
        metavar="[MODALITY=]SOURCE",
        help="initial weights: a checkpoint such as Kinetics, or none (default: imagenet, if any)",
    )
    add("--seed", type=int, default=0)
    add("--precision", default="float32", choices=["float32", "mixed_float16", "mixed_bfloat16"])
    add("--accumulate", type=int, default=1, metavar="N", help="gradient accumulation steps")
    common.add_distribute(parser)
    common.add_skip_broken(parser)
    add = parser.add_argument_group("overrides, for smaller runs").add_argument
    add("--frames", type=int)
    add("--size", type=int)
    add("--epochs-factor", type=float, default=1.0, metavar="F")
    add("--batch-size", type=int)
    add("--model", help="the backbone's name")
    add("--modalities", type=lambda text: text.split(","), metavar="A,B")
    return parser


def _parse_weights(entries: Sequence[str] | None, modalities: Sequence[str]) -> dict[str, Any]:
    """Parses the `--weights` values into a weights source for each modality."""
    sources: dict[str, Any] = {"": "auto"}
    for entry in entries or ():
        modality, source = entry.split("=", 1) if re.match("[a-z_]+=", entry) else ("", entry)
        if modality and modality not in modalities:
            raise ValueError(f"MODALITY must be one of {modalities}. Received: --weights {entry}")
        sources[modality] = None if source == "none" else source
    return {modality: sources.get(modality, sources[""]) for modality in modalities}


def _read_catalogs(experiment: Experiment, args: argparse.Namespace) -> list[kg.data.Catalog]:
    name = args.dataset or experiment.dataset
    if name == "folders":
        return [kg.data.read_catalog(args.root / split) for split in ("train", "val")]
    splits = experiment.splits
    if name != experiment.dataset:
        splits = "train", kg.data.benchmarks.get_default_split(name)
    return [kg.data.benchmarks.read(name, args.root, split) for split in splits]


def _run_experiment(args: argparse.Namespace) -> None:
    if args.name is None:
        for name, experiment in EXPERIMENTS.items():
            scores = ", ".join(f"{entry.reported}%" for entry in experiment.evaluations)
            print(f"{name:<48}{experiment.dataset:<12}the authors report {scores}")
        return
    if args.name not in EXPERIMENTS or args.root is None:
        raise ValueError(
            "`name` must be an experiment that `python -m applications` lists, and `root` its "
            f"dataset directory. Received: name={args.name!r}, root={args.root}"
        )
    scope = kg.training.distribute.create_strategy_scope(args.distribute)
    experiment = EXPERIMENTS[args.name].downscale(args.frames, args.size, args.epochs_factor)
    experiment = experiment.replace(**common.get_specified_options(args, "batch_size", "model"))
    if args.modalities and (len(args.modalities) > 1) != (len(experiment.clip.modalities) > 1):
        raise ValueError(
            "--modalities must not change between one modality and several. The experiment has "
            f"{experiment.clip.modalities}. Received: --modalities {','.join(args.modalities)}"
        )
    experiment = experiment.replace(
        clip=experiment.clip.replace(**common.get_specified_options(args, "modalities"))
    )
    if args.model or args.modalities or args.dataset not in (None, experiment.dataset):
        # The published accuracies do not apply to another model, modality or dataset.
        evaluations = [replace(entry, reported=None) for entry in experiment.evaluations]
        experiment = experiment.replace(evaluations=evaluations)
    catalogs = _read_catalogs(experiment, args)
    run_directory = args.run_dir or Path("runs", args.name)
    keras.config.set_dtype_policy(args.precision)
    options = common.get_specified_options(args, "seed", "accumulate", "skip_broken")
    weights = _parse_weights(args.weights, experiment.clip.modalities)
    with scope:
        is_chief = experiment.train(catalogs, run_directory, weights, **options)
    if is_chief:
        experiment.evaluate(catalogs[1], run_directory, args.skip_broken)


def main(argv: Sequence[str] | None = None) -> int:
    return report_errors(lambda: _run_experiment(_build_parser().parse_args(argv)))


if __name__ == "__main__":
    sys.exit(main())
