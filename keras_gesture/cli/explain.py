"""Visualize which regions of a video drive a model's prediction."""

import argparse

import keras_gesture as kg
from keras_gesture.cli import common
from keras_gesture.utils.logging import logger

_METHOD_OPTIONS = {
    "gradcam": ("label", "layer"),
    "gradcam++": ("label", "layer"),
    "saliency": ("label",),
    "taps": ("layer",),
    "attention": ("layer",),
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    add = parser.add_argument
    add("video", metavar="VIDEO", help="a video file or a directory of frames")
    common.add_output(parser, "FILE", "the .png or .mp4 file to write")
    add("--method", choices=_METHOD_OPTIONS, default="gradcam", help="default: gradcam")
    add("--label", help="the class to explain (default: the predicted class)")
    add("--layer", help="the layer to visualize (default: the last layer that the method supports)")


def run(args: argparse.Namespace) -> None:
    options = common.get_specified_options(args, "label", "layer")
    if unsupported := options.keys() - _METHOD_OPTIONS[args.method]:
        raise ValueError(f"--method {args.method} does not support --{unsupported.pop()}.")
    if args.method == "gradcam++":
        options["plus_plus"] = True
    model = kg.applications.load(args.model)
    input_paths = [args.model, *common.list_video_paths(args.video, model)]
    video_suffixes = kg.data.video.container.WRITABLE_SUFFIXES
    kg.data.visualization.check_image_path(args.output, input_paths, video_suffixes)
    explanation = getattr(kg.explain, args.method.rstrip("+"))(model, args.video, **options)
    explanation.save(args.output)
    logger.info(f"Saved {args.output}. {explanation}")
