"""Files that 0.4.0 wrote, other than models, open with the results that 0.4.0 gave."""

import shutil
from pathlib import Path

import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.data.videos import read_frame_numbers
from tests.helpers import assert_close

FIXTURES = Path(__file__).with_name("fixtures")


def test_packed_set_format_1():
    dataset = kg.data.from_directory(FIXTURES / "packed_set_1", frames=4, size=(32, 72))
    clips, labels = next(iter(dataset))
    assert [read_frame_numbers(clip) for clip in clips] == [[1, 4, 7, 10], [104, 105, 106, 107]]
    assert [dataset.class_names[label] for label in labels] == ["wave", "push"]
    assert [sample.person for sample in dataset.catalog.samples] == ["ann", "bob"]


def test_an_interrupted_run_resumes(tmp_path):
    train = kg.data.from_directory(FIXTURES / "clips", frames=4, size=16, training=True)
    inputs = keras.Input((4, 16, 16, 3))
    x = kg.layers.DeformableConv3D(2, 1, offset_gain=0.01)(
        kg.layers.Preprocessing(train.clip)(inputs)
    )
    x = keras.layers.Dense(2)(keras.layers.GlobalAveragePooling3D()(x))
    model = keras.Model(inputs, kg.layers.Labels(train.class_names)(x))
    directory = shutil.copytree(FIXTURES / "run_0.4.0", tmp_path / "run")
    stages = [kg.training.Stage("all", 3, 0.1)]
    rows = kg.training.fit_stages(model, train, folder=directory, stages=stages)["all"]
    assert [row["loss"] for row in rows] == pytest.approx([1.18518, 0.71001, 0.710006], abs=1e-3)
    expected = [[-0.533042, -0.643942], [-0.230189, 0.140540]]
    assert_close(model.layers[-2].kernel, np.array(expected), 1e-3)


def test_weights_of_a_deformable_layer_keep_their_gain(tmp_path):
    def load(path):
        model = keras.Sequential([keras.Input((2, 2, 2, 32)), kg.layers.DeformableConv3D(1, 1)])
        assert model.layers[0].offset_gain == pytest.approx(0.16)
        model.predict_on_batch(np.zeros((1, 2, 2, 2, 32)))  # Traced before the weights change.
        model.load_weights(path)
        return model

    load(FIXTURES / "deformable_0.4.0.weights.h5").save_weights(tmp_path / "new.weights.h5")
    actual = load(tmp_path / "new.weights.h5").predict_on_batch(
        np.linspace(0, 1, 256).reshape(1, 2, 2, 2, 32)
    )
    expected = [59.892, 200.376, 69.695, 0.0, 770.89, 1062.56, 0.0, 101.783]
    assert_close(1000 * actual.ravel(), np.array(expected))
