import csv
import signal

import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.training import Stage, fit_stages
from tests.helpers import TINY, assert_close, build_tiny_model, list_offset_convs, start_python

STAGES = [Stage("plain", 3, 0.1, drops=[2], train_offsets=False), Stage("all", 3, 0.02)]


def train_model(strokes, directory, callbacks=(), stages=STAGES, **options):
    keras.utils.set_random_seed(0)
    model = build_tiny_model()
    data = kg.data.from_directory(strokes, like=model, training=True, batch_size=5)
    val = kg.data.from_directory(strokes, like=model)
    return model, fit_stages(
        model, data, val, folder=directory, stages=stages, callbacks=callbacks, **options
    )


@pytest.fixture(scope="module")
def completed_run(strokes, tmp_path_factory):
    directory, offsets_changed = tmp_path_factory.mktemp("run"), []

    class RecordOffsets(keras.callbacks.Callback):
        def on_epoch_end(self, *_):
            offsets_changed.append(list_offset_convs(self.model)[0].kernel.numpy().any())

    return directory, offsets_changed, *train_model(strokes, directory, [RecordOffsets()])


def test_offsets_train_only_in_the_second_stage(completed_run):
    _, offsets_changed, model, _ = completed_run
    assert offsets_changed == [False] * 3 + [True] * 3
    assert list_offset_convs(model)[0].trainable


def test_schedule_logs_and_checkpoint_are_written(completed_run):
    directory, _, _, history = completed_run
    rows = list(csv.DictReader((directory / "plain/log.csv").read_text().splitlines()))
    assert [float(row["learning_rate"]) for row in rows] == pytest.approx([0.1, 0.1, 0.01])
    assert [float(row["val_loss"]) for row in rows] == [row["val_loss"] for row in history["plain"]]
    for split in ("train", "validation"):
        assert list((directory / "all" / split).glob("events.out.tfevents.*"))
    assert [path.name for path in directory.glob("all/*.h5")] == ["epoch-000003.weights.h5"]


def test_killed_run_resumes_to_the_same_weights(completed_run, strokes, tmp_path):
    code = """
        import os, signal, sys, keras
        from tests.training.test_stages import train_model

        batches = iter(range(99))
        def kill_at_batch(batch, logs):
            if next(batches) == 13:  # In the second epoch of the second stage.
                os.kill(os.getpid(), signal.SIGKILL)
        callback = keras.callbacks.LambdaCallback(on_train_batch_end=kill_at_batch)
        train_model(*sys.argv[1:], [callback])
    """
    process = start_python(code, strokes, tmp_path)
    process.communicate()
    assert process.returncode == -signal.SIGKILL
    epochs = []
    callback = keras.callbacks.LambdaCallback(on_epoch_begin=lambda epoch, _: epochs.append(epoch))
    model, history = train_model(strokes, tmp_path, [callback])
    assert epochs == [1, 2]
    assert [row["epoch"] for row in history["all"]] == [1, 2, 3]
    for actual, expected in zip(model.get_weights(), completed_run[2].get_weights(), strict=True):
        assert_close(actual, expected, 1e-5)


def test_resuming_with_a_different_recipe_raises(completed_run, strokes):
    with pytest.raises(ValueError, match="contains a run with a different recipe"):
        train_model(strokes, completed_run[0], stages=STAGES[:1])


@pytest.mark.parametrize("name", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_with_accumulation_trains_and_resumes(name, policy, strokes, tmp_path):
    policy(name)
    stages = [Stage("all", 4, 0.05)]
    model, history = train_model(strokes, tmp_path, stages=stages, accumulate=2)
    assert history["all"][-1]["val_loss"] < history["all"][0]["val_loss"]
    resumed, _ = train_model(strokes, tmp_path, stages=stages, accumulate=2)
    np.testing.assert_array_equal(resumed.get_weights()[0], model.get_weights()[0])


def test_resuming_with_a_different_layer_config_raises(strokes, tmp_path):
    data = kg.data.from_directory(strokes, frames=2, size=8)
    lock = kg.training.checkpoint.lock_run_directory
    for _ in range(2):
        with lock(tmp_path, TINY(clip=data.clip, classes=4), data, None, {}):
            pass
    other = TINY(clip=data.clip, classes=4, implementation="gather")
    with (
        pytest.raises(ValueError, match="a different model"),
        lock(tmp_path, other, data, None, {}),
    ):
        pass


def test_read_error_during_training_is_raised_unwrapped(tmp_path):
    kg.data.draw_strokes(tmp_path / "clips", clips=1)
    model = build_tiny_model()
    data = kg.data.from_directory(tmp_path / "clips", like=model, cache_gb=0)
    (tmp_path / "clips/up/01.mp4").write_bytes(b"")
    with pytest.raises(kg.data.VideoError, match=r"01\.mp4: the file is empty"):
        fit_stages(model, data, folder=tmp_path / "run")


def test_divergence_raises_before_a_checkpoint_is_written(strokes, tmp_path):
    with pytest.raises(ValueError, match="Lower the learning rate"):
        train_model(strokes, tmp_path, stages=[Stage("divergent", 2, 1e30)])
    assert not list(tmp_path.rglob("*.h5"))
