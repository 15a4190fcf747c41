"""Classify the gesture in each video."""

import argparse
from contextlib import ExitStack

import keras_gesture as kg
from keras_gesture.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    parser.add_argument("videos", nargs="+", metavar="VIDEO", help="a file or a frame directory")
    common.add_protocol(parser)
    parser.add_argument("--allow-url", action="store_true", help="download http(s) VIDEO URLs")
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    """Returns exit status 1 if any video is unreadable. The other videos are still classified."""
    model, exit_status = kg.applications.load(args.model), 0
    with ExitStack() as stack:
        videos = [
            stack.enter_context(kg.data.download(path))
            if args.allow_url and "://" in path
            else path
            for path in args.videos
        ]
        predictions = kg.training.predict_each(model, videos, protocol=args.protocol)
        for path, prediction in zip(args.videos, predictions, strict=True):
            if isinstance(prediction, Exception):
                exit_status = 1
                common.print_error(prediction)
            elif args.json:
                label = None if prediction.abstained else prediction[0][0]
                common.print_json({"path": path, "label": label, "score": prediction[0][1]})
            else:
                print(f"{path}: {prediction.describe()}", flush=True)
    return exit_status
