import json
import shutil

import cv2
import keras
import numpy as np
import pytest

import keras_gesture as kg
from applications.__main__ import EXPERIMENTS, main

SMALL_RUN_FLAGS = ["--frames", "4", "--size", "32", "--epochs-factor", "0.01", "--batch-size", "4"]


pytestmark = pytest.mark.usefixtures("tiny")


def test_experiments_refer_to_existing_splits_protocols_and_models(capsys):
    assert main([]) == 0
    assert len(capsys.readouterr().out.splitlines()) == len(EXPERIMENTS)
    for experiment in EXPERIMENTS.values():
        assert set(experiment.splits) <= set(kg.data.benchmarks.NAMES[experiment.dataset].SPLITS)
        protocols = {evaluation.protocol for evaluation in experiment.evaluations}
        assert protocols <= set(kg.inference.protocols.PROTOCOLS)
        application = kg.applications.get(experiment.model)
        application.network.get_deformable_patterns(experiment.options.get("deformable", 0))


def test_fusion_at_last_two_stages_has_the_published_shapes():
    experiment = EXPERIMENTS["fusion/table5/rgb-flow"]
    with keras.StatelessScope(initialize_variables=False):
        model = kg.applications.Fusion(clip=experiment.clip, **experiment.options)
    actual = [x.output.shape[1:] for x in model.layers if isinstance(x, kg.layers.CTFB)]
    assert actual == [(8, 7, 7, 832), (8, 7, 7, 1024)]


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["typo", "."], "name='typo'"),
        (["fusion/table1/rgb"], "root=None"),
        (["fusion/table1/rgb", ".", "--modalities", "rgb,depth"], "--modalities rgb,depth"),
    ],
)
def test_invalid_arguments_are_reported(argv, message, capsys):
    assert main(argv) == 1
    assert message in capsys.readouterr().err


def test_jester_experiment_end_to_end(tmp_path, capsys):
    labels = ["Swiping Left", "Swiping Right", "Thumb Up"]
    (tmp_path / "jester-v1-labels.csv").write_text("\n".join(labels))
    annotations = "".join(f"{index};{labels[index % 3]}\n" for index in range(6))
    for split in ("train", "validation"):
        (tmp_path / f"jester-v1-{split}.csv").write_text(annotations)
    for index, frames in enumerate(np.random.default_rng(0).integers(256, size=(6, 5, 32, 48, 3))):
        (directory := tmp_path / f"20bn-jester-v1/{index}").mkdir(parents=True)
        for number, frame in enumerate(frames.astype("uint8"), 1):
            cv2.imwrite(str(directory / f"{number:06}.jpg"), frame)
    options = ["--run-dir", str(tmp_path / "run"), "--model", "Tiny", "--accumulate", "2"]
    assert main(["deformable/table9/reversed", str(tmp_path), *options, *SMALL_RUN_FLAGS]) == 0
    assert "reversed-swapped: " in capsys.readouterr().out
    plain, swapped = (
        json.loads((tmp_path / f"run/{n}.json").read_text())
        for n in ("reversed", "reversed-swapped")
    )
    assert (plain["samples"], plain["class_names"]) == (4, labels[:2])
    assert plain["accuracy"] + swapped["accuracy"] == 1


@pytest.mark.parametrize(
    ("name", "options", "stages"),
    [
        ("deformable/table1/lstm", [], ["plain"]),
        (
            "fusion/table6/SqueezeNet3D",
            ["--modalities", "rgb,flow"],
            ["rgb/alone", "flow/alone", "shared/fused"],
        ),
    ],
)
def test_lstm_and_fusion_experiments_train_on_class_directories(
    name, options, stages, strokes, tmp_path, capsys
):
    for split in ("train", "val"):
        shutil.copytree(strokes, tmp_path / split)
    options = [*options, "--dataset", "folders", "--model", "Tiny", "--run-dir", f"{tmp_path}/run"]
    assert main([name, str(tmp_path), *options, *SMALL_RUN_FLAGS]) == 0
    assert "authors report" not in capsys.readouterr().out
    assert all((tmp_path / "run" / stage / "log.csv").exists() for stage in stages)
