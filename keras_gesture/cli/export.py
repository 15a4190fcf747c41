"""Export a model to ONNX, LiteRT or SavedModel, and verify its outputs against Keras."""

import argparse
import dataclasses
import tempfile
from pathlib import Path

import keras_gesture as kg
from keras_gesture.cli import common
from keras_gesture.cli.process import suppress_output
from keras_gesture.utils.filesystem import check_outside_inputs


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    add = parser.add_argument
    add(
        "-o", "--output", metavar="FILE", help="an .onnx or .tflite file, or a SavedModel directory"
    )
    add("--stream", action="store_true", help="export the whole recognizer, one frame per call")
    add("--web", metavar="DIR", help="write a static site that runs the recognizer in a browser")
    add(
        "--precision",
        choices=("float32", "float16", "int8"),
        help="the data type of the weights (default: float32; float16 with --web)",
    )
    add("--data", metavar="DIR", help="labeled videos for an accuracy comparison")
    common.add_json(parser)


def run(args: argparse.Namespace) -> None:
    from keras_gesture.exporting import web

    if not (args.output or args.web):
        raise ValueError("Pass -o FILE, --web DIR or both.")
    if args.output:
        check_outside_inputs(args.output, [args.model])
    if args.web and args.output and not args.output.lower().endswith(".onnx"):
        raise ValueError(f"With --web, --output must end in .onnx. Received: {args.output}")
    if args.web:
        web.check_site_directory(args.web)
    model, stream = kg.applications.load(args.model), bool(args.stream or args.web)
    precision = args.precision or ("float16" if args.web else "float32")
    with tempfile.TemporaryDirectory() as directory:
        path = args.output or Path(directory, "model.onnx")
        with suppress_output():  # The converters print from C++.
            result = kg.export(model, path, precision=precision, data=args.data, stream=stream)
        if args.web:
            web.write_site(path, args.web)
    if not args.output:
        result = dataclasses.replace(result, path=str(Path(args.web, "model.onnx")))
    common.print_result(result, args.json)
