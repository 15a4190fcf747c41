"""Measure a model's accuracy on labeled videos."""

import argparse
from collections.abc import Sequence
from typing import Any

import keras_gesture as kg
from keras_gesture.cli import common, report_files
from keras_gesture.utils.filesystem import check_writable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    common.add_data(parser)
    common.add_protocol(parser)
    add = parser.add_argument
    description = "exchange two ground-truth labels, as for --protocol reversed; repeatable"
    add("--swap", nargs=2, action="append", metavar="LABEL", help=description)
    add("--plot", metavar="FILE", help="save the confusion matrix, or the timeline of --stream")
    report_files.add_arguments(parser)
    add("--stream", action="store_true", help="detect events in whole recordings, as `live` does")
    add("--sweep", action="store_true", help="with --stream, also try a range of thresholds")
    common.add_recognizer(parser)
    common.add_skip_broken(parser)
    common.add_json(parser)


def _read_catalog(args: argparse.Namespace, modalities: Sequence[str]) -> Any:
    if not args.stream or args.dataset or args.split:
        return common.read_catalog(args, None, modalities)
    from keras_gesture.streaming.evaluation import read_stream_catalog

    return read_stream_catalog(args.data, modalities)


def run(args: argparse.Namespace) -> None:
    options = common.get_recognizer_options(args)
    if args.stream and (args.swap or args.protocol != "center"):
        raise ValueError("--swap and --protocol cannot be combined with --stream.")
    if args.stream and (args.csv or args.sheet):
        raise ValueError("--csv and --sheet cannot be combined with --stream.")
    options |= {"sweep": True} if args.sweep else {}
    if options and not args.stream:
        raise ValueError(f"The `{next(iter(options))}` option requires --stream.")
    if args.plot:
        kg.data.visualization.check_image_suffix(args.plot)
    model = kg.applications.load(args.model)
    catalog = _read_catalog(args, kg.clip_of(model).modalities)
    if args.plot:
        check_writable(args.plot, catalog.list_paths())
    report_files.check_paths(args, [*catalog.list_paths(), args.model])
    evaluate: Any = kg.streaming.evaluate if args.stream else kg.evaluate
    options = options if args.stream else {"protocol": args.protocol, "swap": args.swap}
    report = evaluate(model, catalog, skip_broken=args.skip_broken, **options)
    common.print_result(report, args.json)
    report_files.save_files(args, report)
    if args.plot:
        report.plot(args.plot)
