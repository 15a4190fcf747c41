import shutil
from types import SimpleNamespace

import keras
import numpy as np
import pytest

import keras_gesture as kg
from tests.helpers import TINY

STAGES = [kg.training.Stage("first", 2, 0.1), kg.training.Stage("second", 1, 0.1)]


def train_model(clips, directory, on_epoch_begin=None):
    keras.utils.set_random_seed(0)
    dataset = kg.data.from_directory(clips, frames=2, size=8, training=True)
    model = TINY(clip=dataset.clip, classes=dataset.class_names, dropout=0.5)
    callbacks = [keras.callbacks.LambdaCallback(on_epoch_begin=on_epoch_begin)]
    kg.training.fit_stages(model, dataset, folder=directory, stages=STAGES, callbacks=callbacks)
    return model


def test_dropout_resumes_with_the_same_masks(strokes, tmp_path):
    def interrupt(epoch, _):
        if epoch == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train_model(strokes, tmp_path / "resumed", interrupt)
    resumed, reference = (
        train_model(strokes, tmp_path / name) for name in ("resumed", "reference")
    )
    for actual, expected in zip(resumed.get_weights(), reference.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_locked_run_directory_raises(strokes, tmp_path):
    with pytest.raises(ValueError, match="locked by another run"):
        train_model(strokes, tmp_path, lambda *_: train_model(strokes, tmp_path))


def test_run_is_identified_by_video_content_not_path(strokes, tmp_path):
    expected = train_model(strokes, tmp_path / "run").get_weights()[0]
    moved = shutil.copytree(strokes, tmp_path / "moved")
    np.testing.assert_array_equal(train_model(moved, tmp_path / "run").get_weights()[0], expected)
    shutil.copy(moved / "up/02.mp4", moved / "up/01.mp4")
    with pytest.raises(ValueError, match="different set of input files"):
        train_model(moved, tmp_path / "run")
    with pytest.raises(ValueError, match="would add a file to the input"):
        train_model(moved, moved / "run")


def test_full_disk_raises_before_hdf5_writes(strokes, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10_000))
    with pytest.raises(OSError, match=r"Cannot write .*epoch-000001.*No space left"):
        train_model(strokes, tmp_path)


def test_unrelated_log_file_is_not_overwritten(strokes, tmp_path):
    (tmp_path / "log.csv").write_text("path,label")
    with pytest.raises(ValueError, match=r"would overwrite .*log\.csv"):
        train_model(strokes, tmp_path)
