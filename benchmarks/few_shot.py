"""Zero-shot and few-shot accuracy on real clips: python -m benchmarks.few_shot FOOTAGE [PART...]

FOOTAGE contains the directories in `_DATASETS`, each with `train` and `val`. The parts
are `shipped` (the bundled weights), `tuned` (after `keras-gesture train`) and `three` (three clips
per class). Trained models are written to runs/few_shot.
"""

import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

import keras
import numpy as np

import keras_gesture as kg
from benchmarks.harness import ROOT, print_table, record_seconds, run_parts, run_python
from keras_gesture.data import Catalog, Sample

RUN_DIRECTORY = ROOT / "runs/few_shot"
_SEEDS = range(3)
_DATASETS = "air-strokes", "isl-emergency", "utd-depth", "fingers", "webcam", "photos"
_SWIPE_LABELS = {direction: f"swipe_{direction}" for direction in ("left", "right", "up", "down")}
_OTHER_LABELS = {"circle": "circle_ccw", "background": "background"}
_DEPTH_LABELS = "swipe_left", "swipe_right", "circle_cw", "circle_ccw", "wave", "push"


def _pad_to_16_9(frames: np.ndarray) -> np.ndarray:
    padding = (round(frames.shape[1] * 16 / 9) - frames.shape[2]) // 2
    return np.pad(frames, [(0, 0), (0, 0), (padding, padding), (0, 0)])


_CORRUPTIONS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "Unchanged": lambda frames: frames,
    "1/3 brightness": lambda frames: frames // 3,
    "1/2 frame rate": lambda frames: frames[::2],
    "Padded to 16:9": _pad_to_16_9,
    "Padded to portrait": lambda frames: _pad_to_16_9(frames.swapaxes(1, 2)).swapaxes(1, 2),
    "Padded to twice the size": lambda frames: np.pad(
        frames, [(0, 0), *((side // 2,) * 2 for side in frames.shape[1:3]), (0, 0)]
    ),
}


def _transform_videos(catalog: Catalog, transform: Callable[[np.ndarray], np.ndarray]) -> Catalog:
    return catalog.with_samples(
        [Sample({"rgb": transform(kg.data.read_video(s.name))}, s.label) for s in catalog.samples]
    )


def _read_relabeled(directory: Path, label_map: Mapping[str, str]) -> Catalog:
    """Reads the classes that are keys of `label_map`, and renames them to its values."""
    samples = [s for s in kg.data.read_catalog(directory).samples if s.label in label_map]
    relabeled = [dataclasses.replace(s, label=label_map[str(s.label)]) for s in samples]
    return Catalog(relabeled, list(label_map.values()))


def evaluate_zero_shot(root: Path) -> None:
    """Evaluates the bundled weights without fine-tuning, over all of their classes."""
    rgb, depth = (kg.applications.load(f"gesturenet.{name}") for name in ("rgb", "depth"))
    for split in ("train", "val"):
        swipes = _read_relabeled(root / "air-strokes" / split, _SWIPE_LABELS)
        flipped = _transform_videos(swipes, lambda frames: frames[:, :, ::-1])
        others = _read_relabeled(root / "air-strokes" / split, _OTHER_LABELS)
        utd = _read_relabeled(root / "utd-depth" / split, {name: name for name in _DEPTH_LABELS})
        reports = {
            "air-strokes": kg.evaluate(rgb, swipes),
            "air-strokes flipped": kg.evaluate(rgb, flipped, swap=[("swipe_left", "swipe_right")]),
            "air-strokes circle and background": kg.evaluate(rgb, others),
            "utd-depth": kg.evaluate(depth, utd),
        }
        for name, report in reports.items():
            print(f"\n{name}, {split}: {report}")


def _compute_calibration_error(report: kg.training.Report) -> float:
    """Returns the expected calibration error, with five equal-width confidence bins."""
    confidence, correct = report.scores.max(axis=1), report.scores.argmax(axis=1) == report.labels
    gaps = np.bincount((confidence * 4.999).astype(int), confidence - correct)
    return float(np.abs(gaps).sum() / len(confidence))


def evaluate_fine_tuned(root: Path) -> None:
    rows = []
    for name in _DATASETS:
        models: list[keras.Model] = []
        seconds: list[float] = []
        for seed in _SEEDS:
            path = RUN_DIRECTORY / f"{name}-{seed}.keras"
            arguments = root / name / "train", "--val", root / name / "val", "--seed", seed
            with record_seconds(seconds):
                run_python("-m", "keras_gesture", "train", *arguments, "-o", path)
            models.append(kg.applications.load(path))
        val = kg.data.read_catalog(root / name / "val")
        reports = [kg.evaluate(model, val) for model in models]
        error = np.mean([*map(_compute_calibration_error, reports)])
        by_seed = ", ".join(f"{report.accuracy:.1%}" for report in reports)
        mean = np.mean([report.accuracy for report in reports])
        rows.append([name, f"{mean:.1%}", by_seed, f"{error:.1%}", f"{np.mean(seconds):.0f} s"])
        if name == "air-strokes":
            _evaluate_corruptions(models, val)
    print_table("keras-gesture train", ["Set", "val", "By seed", "Calibration error", "Time"], rows)


def _evaluate_corruptions(models: list[keras.Model], val: Catalog) -> None:
    catalogs = (_transform_videos(val, corrupt) for corrupt in _CORRUPTIONS.values())
    means = [np.mean([kg.evaluate(model, c).accuracy for model in models]) for c in catalogs]
    print_table("air-strokes, corrupted", list(_CORRUPTIONS), [[f"{mean:.1%}" for mean in means]])


def evaluate_three_shot(root: Path) -> None:
    train, accuracies = kg.data.read_catalog(root / "air-strokes/train"), []
    for seed in _SEEDS:
        rng, labels = np.random.default_rng(seed), train.get_label_indices()
        indices = [rng.choice(np.flatnonzero(labels == n), 3, False) for n in np.unique(labels)]
        subset = train.with_samples([train.samples[index] for index in np.concatenate(indices)])
        accuracies.append(kg.finetune(subset, root / "air-strokes/val", seed=seed).report.accuracy)
    cells = [f"{accuracy:.1%}" for accuracy in (*accuracies, np.mean(accuracies))]
    print_table("Three clips per class", [*(f"Seed {seed}" for seed in _SEEDS), "Mean"], [cells])


PARTS = {"shipped": evaluate_zero_shot, "tuned": evaluate_fine_tuned, "three": evaluate_three_shot}

if __name__ == "__main__":
    run_parts(PARTS, __doc__)
