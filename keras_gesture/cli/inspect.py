"""Summarize a dataset's classes, lengths and problems, and save a contact sheet of its clips."""

import argparse
import tempfile
from pathlib import Path

import keras_gesture as kg
from keras_gesture.cli import common
from keras_gesture.utils.logging import logger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_data(parser)
    common.add_modalities(parser)
    add = parser.add_argument
    add("--like", metavar="MODEL", help="sample clips with this model's ClipSpec")
    add("-o", "--sheet", metavar="FILE", help="the contact sheet path (default: a temporary .png)")
    common.add_json(parser)


def run(args: argparse.Namespace) -> int:
    """Returns exit status 1 if the dataset has problems."""
    sheet = args.sheet or Path(tempfile.mkdtemp(prefix="keras_gesture-"), "contact-sheet.png")
    clip = kg.clip_of(kg.applications.load(args.like)) if args.like else None
    if args.modalities:
        clip = (clip or kg.ClipSpec()).replace(modalities=args.modalities)
    catalog = common.read_catalog(args, "train", clip.modalities if clip else ())
    kg.data.visualization.check_image_path(sheet, catalog.list_paths())
    survey = kg.data.survey(catalog, clip)
    common.print_result(survey, args.json)
    if survey.lengths:
        survey.save_sheet(sheet)
        logger.info(f"Saved the contact sheet to {sheet}")
    return int(bool(survey.problems))
