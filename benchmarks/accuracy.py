"""The papers' accuracy comparisons, at a size that takes minutes on two cores.

    python -m benchmarks.accuracy deformable DIR
    python -m benchmarks.accuracy fusion DIR MODALITY MODALITY

DIR contains `train` and `val`, each with one directory per class.
"""

import dataclasses
import sys
import tempfile
from pathlib import Path
from typing import Any

import keras
import numpy as np

import keras_gesture as kg
from applications.deformable_3d import AUGMENTATION, CLIP
from benchmarks.harness import print_table
from keras_gesture.training import Stage, fit_stages

_SEEDS = range(3)
_RESNET, _RESNET_WEIGHTS, _RESNET_CLIP = "ResNet3D18", "imagenet", CLIP.replace(frames=4, size=80)
_RESNET_STAGES = Stage("first", 6, 0.01, drops=(5,)), Stage("second", 2, 0.001)
_FUSION_BACKBONE = "SqueezeNet3D"
_UNIMODAL_STAGE = Stage("alone", 20, 0.005, drops=(16,), l2=1e-4)


def compare_deformable(root: Path, run_directory: Path) -> None:
    """Trains stage 1 once, since it is the same for both variants, then stage 2 for each."""
    rows = []
    for seed in _SEEDS:
        train = kg.data.from_directory(
            root / "train", clip=_RESNET_CLIP, training=True, augmentation=AUGMENTATION, seed=seed
        )
        keras.utils.set_random_seed(seed)
        build = kg.applications.get(_RESNET)
        plain = build(weights=_RESNET_WEIGHTS, clip=train.clip, classes=train.class_names)
        fit_stages(plain, train, folder=run_directory / f"{seed}", stages=_RESNET_STAGES[:1])
        row = [kg.evaluate(plain, root / "val").accuracy]
        variants = {"plain": plain, "deformable": kg.applications.make_deformable(plain)}
        for name, model in variants.items():
            directory = run_directory / f"{seed}-{name}"
            fit_stages(model, train, folder=directory, stages=_RESNET_STAGES[1:])
            row.append(kg.evaluate(model, root / "val").accuracy)
        rows.append(row)
    named_rows = zip([*_SEEDS, "Mean"], [*rows, np.mean(rows, axis=0).tolist()], strict=True)
    cells = [[name, *(f"{accuracy:.1%}" for accuracy in row)] for name, row in named_rows]
    header = ["Seed", "After stage 1", "Plain", "Deformable"]
    print_table(f"{_RESNET} on {root.name}", header, cells)


def compare_fusion(root: Path, run_directory: Path, *modalities: str) -> None:
    """Compares each modality, the CTFB, and late fusion: mean scores, with no further training."""
    train = kg.data.from_directory(
        root / "train", frames=16, size=48, modalities=modalities, training=True
    )
    fused = dataclasses.replace(_UNIMODAL_STAGE.scaled(0.5), name="fused", learning_rate=0.001)
    keras.utils.set_random_seed(0)
    options: dict[str, Any] = {"backbone": _FUSION_BACKBONE, "reduction": 8, "mlp_reduction": 4}
    ctfb = kg.training.fit_fusion(
        train, folder=run_directory, alone=_UNIMODAL_STAGE, fused=fused, **options
    )
    models = {m: kg.applications.load(run_directory / m / "model.keras") for m in modalities}
    late = kg.applications.Fusion(
        _FUSION_BACKBONE, pathway="late", classes=train.class_names, clip=train.clip, weights=models
    )
    models |= {"late fusion": late, "CTFB, shared": ctfb}
    cells = [f"{kg.evaluate(model, root / 'val').accuracy:.1%}" for model in models.values()]
    print_table(f"{_FUSION_BACKBONE} on {root.name}", list(models), [cells])


PARTS: dict[str, Any] = {"deformable": compare_deformable, "fusion": compare_fusion}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in PARTS:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary_directory:
        PARTS[sys.argv[1]](Path(sys.argv[2]), Path(temporary_directory), *sys.argv[3:])
