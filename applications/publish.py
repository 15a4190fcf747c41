"""Publishes trained models and their evaluation reports to the Hugging Face Hub."""

import argparse
import json
import sys
from collections.abc import Sequence
from pathlib import Path

import keras_gesture as kg
from keras_gesture.cli import report_errors
from keras_gesture.metadata import list_preprocessing_layers
from keras_gesture.weights.pretrained import list_tags

_BUNDLED_NETWORKS = {Path("gesturenet"): "GestureNet", Path("handnet"): "HandNet"}


def _publish_bundled(network: str, tag: str, args: argparse.Namespace) -> str:
    """Publishes bundled weights, and returns their new `source` for `PRETRAINED_CONFIGS`."""
    card_path = Path(__file__).with_name(network.lower()) / f"{tag}.md"
    model = kg.applications.load(f"{network}.{tag}")
    list_preprocessing_layers(model)[0].saves_hand_networks = False  # As in the bundled file.
    address = kg.push_to_hub(
        model,
        f"{args.owner}/{network.lower()}-{tag}",
        private=False if args.public else None,
        license=args.license or "apache-2.0",
        report=json.loads(card_path.with_suffix(".json").read_bytes()),
        dataset="synthetic landmarks" if kg.clip_of(model).uses_hands else "drawn hands",
        notes=card_path.read_text("utf-8").partition("\n")[2],
    )
    return f'"{network}.{tag}": "{address}",'


def _publish_run(run_directory: Path, args: argparse.Namespace) -> str:
    """Publishes a run: `runs/fusion/table2/shared` goes to `OWNER/fusion-table2-shared`."""
    if network := _BUNDLED_NETWORKS.get(run_directory):
        return "\n".join(_publish_bundled(network, tag, args) for tag in list_tags(network))
    parts = run_directory.parts
    parts = parts[parts.index("runs") + 1 :] if "runs" in parts else ()
    name = "-".join(parts or [run_directory.resolve().name]).lower()
    report_paths = run_directory / "27-clips.json", run_directory / "center.json"
    report = next((json.loads(path.read_bytes()) for path in report_paths if path.exists()), None)
    return kg.push_to_hub(
        kg.applications.load(run_directory / "model.keras"),
        f"{args.owner}/{name}",
        private=False if args.public else None,
        license=args.license,
        report=report,
        dataset=args.dataset_name,
    )


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m applications.publish", description=__doc__)
    parser.add_argument("owner", help="a Hub user or organization")
    parser.add_argument(
        "runs",
        nargs="+",
        type=Path,
        metavar="RUN_DIR",
        help="a run directory, or `gesturenet` or `handnet` for the bundled weights",
    )
    parser.add_argument("--public", action="store_true", help="make new repositories public")
    parser.add_argument("--license", help="a Hub license identifier")
    parser.add_argument(
        "--dataset-name", default="the recipe's test split", help="shown on the card"
    )
    args = parser.parse_args(argv)
    addresses = (_publish_run(run_directory, args) for run_directory in args.runs)
    return report_errors(lambda: print(*addresses, sep="\n"))


if __name__ == "__main__":
    sys.exit(main())
