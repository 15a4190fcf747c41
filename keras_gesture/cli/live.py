"""Recognize gestures in real time from a camera, a stream or a file."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras_gesture as kg
from keras_gesture.cli import common
from keras_gesture.cli.process import import_libraries_quietly
from keras_gesture.utils.filesystem import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    description = "a Keras model, as for `predict`, or a file from `export --stream`"
    parser.add_argument("model", metavar="MODEL", help=description)
    common.add_source(parser)
    parser.add_argument("-o", "--output", metavar="VIDEO", help="write an annotated .mp4 or .mkv")
    common.add_recognizer(parser)
    common.add_json(parser)
    description = "with --json, also print the pointer and pinch distance of each frame's hands"
    parser.add_argument("--hands", action="store_true", help=description)
    parser.set_defaults(needs_keras=False)  # An exported step runs without it.


def _print_event(event: Any) -> None:
    print(f"{event.start:7.2f} to {event.end:.2f} s  {event.label} ({event.score:.0%})", flush=True)


def _print_event_json(event: Any) -> None:
    fields = {key: value for key, value in vars(event).items() if value is not None}
    common.print_json({k: v if k == "label" else round(v, 3) for k, v in fields.items()})


def _print_hands_json(time: float, hands: Sequence[Any]) -> None:
    rows = [
        {"id": hand.id, "handedness": hand.handedness}
        | {"pointer": [round(x, 4) for x in hand.pointer], "pinch": round(hand.pinch, 3)}
        for hand in hands
    ]
    common.print_json({"time": round(time, 3), "hands": rows})


def _load_recognizer(args: argparse.Namespace) -> tuple[Any, kg.ClipSpec]:
    options = common.get_recognizer_options(args)
    if not args.model.lower().endswith((".onnx", ".tflite")):
        import_libraries_quietly()
        model = kg.applications.load(args.model)
        return kg.streaming.Recognizer(model, **options), kg.clip_of(model)
    if fixed := ", ".join(name for name in options if name != "mirrored"):
        raise ValueError(f"These options are fixed in an exported recognizer: {fixed}.")
    return kg.runtime.Recognizer(args.model, **options), kg.ClipSpec()


def run(args: argparse.Namespace) -> None:
    from keras_gesture.data.readers.directories import ModalityFileResolver
    from keras_gesture.data.video.container import WRITABLE_SUFFIXES
    from keras_gesture.streaming.live import run_live

    if args.output and not args.output.lower().endswith(WRITABLE_SUFFIXES):
        raise ValueError(f"--output must end in .mp4, .mkv or .mov. Received: {args.output}")
    if args.hands and not args.json:
        raise ValueError("--hands requires --json.")
    recognizer, clip = _load_recognizer(args)
    if args.output:
        is_file = not kg.streaming.sources.is_camera(args.source)
        files = ModalityFileResolver(clip.modalities).resolve(Path(args.source)) if is_file else {}
        check_writable(args.output, [args.model, *files.values()])
    run_live(
        recognizer,
        kg.streaming.open_source(args.source, clip),
        _print_event_json if args.json else _print_event,
        on_hands=_print_hands_json if args.hands else None,
        preview=not (args.json or args.no_window),
        mirror_preview=common.should_mirror_preview(args),
        output=args.output,
    )
