"""List the pretrained weights, with their size, input, scores and license."""

import argparse
import dataclasses
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from keras_gesture.cli import common
from keras_gesture.weight_index import WEIGHT_INDEX, WeightInfo, matches_any_pattern

_HEADER = "NAME", "SIZE", "INPUT", "CLASSES", "LICENSE", "SOURCE", "ACCURACY (CLIPS)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    description = "wildcard patterns for the names, such as '*mobile*' (default: all)"
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help=description)
    common.add_json(parser)
    parser.set_defaults(needs_keras=False)


def run(args: argparse.Namespace) -> None:
    entries = [
        entry
        for entry in WEIGHT_INDEX
        if any(matches_any_pattern(x, args.patterns or ["*"]) for x in (entry.name, *entry.aliases))
    ]
    if not entries:
        names = ", ".join(entry.name for entry in WEIGHT_INDEX)
        raise ValueError(f"No pretrained weights match {args.patterns}. Available: {names}")
    if args.json:
        for entry in entries:
            common.print_json(dataclasses.asdict(entry) | {"aliases": entry.aliases})
    else:
        print(_format_table([_HEADER, *(row for entry in entries for row in _format_rows(entry))]))


def _format_rows(entry: WeightInfo) -> Iterator[Sequence[str]]:
    """Returns as many rows as `entry` has names, inputs or scores."""
    return zip_longest(
        [entry.name, *(f"  or {alias}" for alias in entry.aliases)],
        [f"{entry.size_bytes / 1e6:.1f} MB"],
        [f"{name} {'x'.join(map(str, shape))}" for name, shape in entry.inputs.items()],
        [str(entry.classes)],
        [entry.license],
        ["bundled" if entry.source == "bundled" else "Hub"],
        [f"{x.accuracy:.1%} {x.dataset} ({x.samples})" for x in entry.scores] or ["needs training"],
        fillvalue="",
    )


def _format_table(rows: Sequence[Sequence[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
