import importlib.util
import itertools

import keras
import numpy as np
import pytest

import keras_gesture as kg
from applications.gesturenet import loop, motion, recipe
from keras_gesture.data.synthetic import VOCABULARY
from tests.helpers import assert_close, run_python


def test_recipe_runs_without_tensorflow_or_pyav(tmp_path, require_dependency):
    require_dependency(importlib.util.find_spec("torch"), "needs torch")
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["tensorflow", "av"]))
        from applications.gesturenet.__main__ import main
        sys.exit(main(["rgbd", "--clips", "2", "--scale", "0.0003", "--folder", sys.argv[1]]))
    """
    assert "rgbd: accuracy" in run_python(code, tmp_path, KERAS_BACKEND="torch")[0]
    actual, expected = (
        [(weight.path, weight.shape) for weight in kg.applications.load(source).weights]
        for source in (tmp_path / "rgbd.keras", "gesturenet.rgbd")
    )
    assert actual == expected


def test_from_shipped_initializes_trackers_with_the_bundled_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(recipe.tracker, "train_trackers", lambda *args, **kwargs: None)
    actual = recipe.Run(tmp_path, ["depth"], from_shipped=True)._trackers["depth"]
    expected = kg.applications.load("gesturenet.depth")
    np.testing.assert_equal(actual.get_weights(), expected.get_weights())


def test_run_directory_with_other_settings_is_rejected(tmp_path):
    recipe.Run(tmp_path, ["rgb"], seed=1)
    with pytest.raises(ValueError, match=r"'seed': 1.*Received: .*'seed': 2"):
        recipe.Run(tmp_path, ["rgb"], seed=2)


def test_equalize_class_priors_counts_procedural_gestures_as_background():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(12, name="logits")])
    # Each count is smoothed by 1, and a procedural gesture's has the weight 0.25.
    motion.equalize_class_priors(model, np.array([0, 0, *[len(VOCABULARY)] * 3]))
    counts = np.array([3, *[1] * 10, 2])
    assert_close(model.get_layer("logits").bias, -np.log(counts / counts.mean()))


def test_resumed_training_matches_uninterrupted_training(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECKPOINT_INTERVAL", 4)

    def train(name, interrupt_step=None):
        def iterate_batches(initial_step):
            for step in itertools.count(initial_step):
                x = np.random.default_rng(step).normal(0, 1, (4, 1, 5, 5, 2)).astype("float32")
                yield x, x[:, :, 1:-1, 1:-1]

        def interrupt(callback, step, logs=None):
            if int(callback.model.optimizer.iterations) == interrupt_step:
                raise KeyboardInterrupt

        monkeypatch.setattr(loop._CheckpointCallback, "on_train_batch_end", interrupt)
        keras.utils.set_random_seed(0)
        model = keras.Sequential([keras.Input((1, 5, 5, 2)), keras.layers.Conv3D(2, (1, 3, 3))])
        loop.train(
            model,
            "mse",
            iterate_batches,
            steps=12,
            learning_rate=0.1,
            checkpoint=tmp_path / f"{name}.weights.h5",
        )
        return model.get_weights()[0]

    with pytest.raises(KeyboardInterrupt):
        train("resumed", interrupt_step=6)
    assert_close(train("resumed"), train("uninterrupted"), 1e-6)
