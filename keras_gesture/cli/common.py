"""Arguments and output helpers that several commands share."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras_gesture as kg


def add_model(parser: argparse.ArgumentParser) -> None:
    description = "a .keras file, hf://owner/repo, a checkpoint or a pretrained model name"
    parser.add_argument("model", metavar="MODEL", help=description)


def add_output(parser: argparse.ArgumentParser, metavar: str, description: str) -> None:
    parser.add_argument("-o", "--output", required=True, metavar=metavar, help=description)


def add_data(parser: argparse.ArgumentParser) -> None:
    description = "a directory with one subdirectory per class, a CSV file or a packed dataset"
    parser.add_argument("data", metavar="DIR", help=description)
    parser.add_argument(
        "--dataset",
        choices=("jester", "egogesture", "isogd", "nvgesture", "ipn_hand"),
        help="read DIR as this benchmark, in its published layout",
    )
    parser.add_argument("--split", help="the benchmark split: train, val or test")


def read_catalog(args: argparse.Namespace, split: str | None, modalities: Sequence[str]) -> Any:
    """Reads the `Catalog` that the arguments of `add_data` specify.

    Args:
        args: The parsed arguments.
        split: The default for `--split`. `None` selects the benchmark's evaluation split.
        modalities: The modalities to read; empty for all.
    """
    if not args.dataset:
        if args.split:
            raise ValueError("--split requires --dataset.")
        return kg.data.read_catalog(args.data, modalities)
    split = args.split or split or kg.data.benchmarks.get_default_split(args.dataset)
    return kg.data.benchmarks.read(args.dataset, args.data, split)


def list_video_paths(video: str, model: Any) -> list[Any]:
    """Returns the files that `model` reads for `video`, including those of other modalities."""
    from keras_gesture.data.readers.directories import ModalityFileResolver

    return [*ModalityFileResolver(kg.clip_of(model).modalities).resolve(Path(video)).values()]


def add_modalities(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--modalities",
        type=lambda text: text.split(","),
        metavar="A,B",
        help="a subset of rgb, depth, infrared, mask and flow (default: inferred from the files)",
    )


def add_skip_broken(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--skip-broken", action="store_true", help="skip unreadable videos")


def add_distribute(parser: Any) -> None:
    description = "gpus (all visible GPUs), cpus:N (N logical CPUs) or workers (from TF_CONFIG)"
    parser.add_argument("--distribute", metavar="STRATEGY", help=description)


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object per line")


def add_protocol(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--protocol",
        default="center",
        help="the clips to average per video: center (default), 27-clips, even, average, reversed, "
        "single-frame, corner-start, corner-middle or corner-end",
    )


def add_weights(parser: Any) -> None:
    parser.add_argument(
        "--weights",
        default="auto",
        type=lambda text: None if text.lower() == "none" else text,
        help="initial weights: imagenet, none or a model (default: the model's pretrained weights)",
    )


def add_source(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--source", default="0", help="a camera index, a stream URL or a file (default: 0)")
    add("--no-window", action="store_true", help="do not show a preview window")
    add(
        "--mirror-preview",
        action=argparse.BooleanOptionalAction,
        help="mirror only the preview (default: on for a camera, unless --mirrored is set)",
    )


def should_mirror_preview(args: argparse.Namespace) -> bool:
    default = kg.streaming.sources.is_camera(args.source) and not args.mirrored
    return default if args.mirror_preview is None else args.mirror_preview


def add_mirrored(parser: Any) -> None:
    parser.add_argument("--mirrored", action="store_true", help="undo the source's mirroring")


def _parse_threshold(text: str) -> tuple[str, float]:
    label, _, value = text.rpartition("=")
    try:
        return label, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected SCORE or LABEL=SCORE: {text!r}") from None


def add_recognizer(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("event detection")
    add = group.add_argument
    description = "the minimum score of an event, for all classes or for one; repeatable"
    options: Any = {"type": _parse_threshold, "action": "append", "metavar": "[LABEL=]SCORE"}
    add("--threshold", help=description, **options)
    add("--background", metavar="LABEL", help="the class that never emits an event")
    add("--pose", action="append", dest="poses", metavar="LABEL", help="a static pose class")
    add("--pause", type=float, help="seconds without motion that end a gesture (default: 0.35)")
    add("--longest", type=float, help="the maximum gesture duration in seconds (default: 10)")
    add_mirrored(group)


def get_recognizer_options(args: argparse.Namespace) -> dict[str, Any]:
    options = get_specified_options(args, "threshold", "background", "poses", "pause", "longest")
    if by_label := dict(options.get("threshold", ())):
        if "" in by_label and len(by_label) > 1:
            raise ValueError("--threshold takes one SCORE, or several LABEL=SCORE, but not both.")
        options["threshold"] = by_label.get("", by_label)
    return options | {"mirrored": True} if args.mirrored else options


def get_specified_options(args: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Returns the options in `names` that the user set, so the rest keep the library defaults."""
    return {name: value for name in names if (value := getattr(args, name)) is not None}


def print_json(value: Any) -> None:
    print(json.dumps(value, separators=(",", ":"), allow_nan=False), flush=True)


def print_result(result: Any, as_json: bool) -> None:
    """Prints `result` as text, or its `to_dict()` as JSON."""
    if as_json:
        print_json(result.to_dict())
    else:
        print(result)


def print_error(error: Exception) -> None:
    print(f"keras-gesture: error: {error}", file=sys.stderr)
