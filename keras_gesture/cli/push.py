"""Upload a model and its model card to the Hugging Face Hub."""

import argparse

import keras_gesture as kg
from keras_gesture.cli import common


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_model(parser)
    add = parser.add_argument
    add("repo", metavar="OWNER/REPO", help="the destination repository")
    add("--public", action="store_true", help="create a public repository, or allow pushing to one")
    add("--license", help="a Hub license identifier, such as apache-2.0")
    add("--val", metavar="DIR", help="videos to evaluate for the model card; they are not uploaded")
    add("--dataset-name", dest="dataset", help="the name of the --val dataset in the model card")
    common.add_protocol(parser)
    add("-m", "--message", help="the commit message")


def run(args: argparse.Namespace) -> None:
    kg.weights.publishing.parse_push_address(args.repo)
    model = kg.applications.load(args.model)
    options = common.get_specified_options(args, "license", "dataset", "message")
    if args.val:
        options["report"] = kg.evaluate(model, args.val, protocol=args.protocol)
    print(kg.push_to_hub(model, args.repo, private=False if args.public else None, **options))
