"""Multi-device and multi-worker training give the same weights as a single device."""

import json
import socket
import sys

import keras
import numpy as np
import pytest

import keras_gesture as kg
from keras_gesture.data.dataset import ClipDataset
from tests.helpers import assert_close, build_tiny_model, start_python, wait_for_output

WORKER_CODE = "from tests.training.test_distribute import run_worker; run_worker()"


def train_model(strokes, directory, mode, interrupt_epoch=None):
    """Trains on 12 samples in batches of 10, so one replica's last batch is all padding."""

    class InterruptCallback(keras.callbacks.Callback):
        def on_epoch_begin(self, epoch, logs=None):
            if epoch == interrupt_epoch:
                raise KeyboardInterrupt

    with kg.training.distribute.create_strategy_scope(mode):
        keras.utils.set_random_seed(0)
        model = build_tiny_model()
    data = kg.data.from_directory(strokes, like=model, training=True, batch_size=10)
    val = kg.data.from_directory(strokes, like=model, batch_size=10)
    stages = [kg.training.Stage("all", 3, 0.05)]
    history = kg.training.fit_stages(
        model, data, val, folder=directory, stages=stages, callbacks=[InterruptCallback()]
    )
    return model, history["all"]


def run_worker():
    strokes, directory, mode, interrupt_epoch = sys.argv[1:]
    seen, get_example = [], ClipDataset.get_example

    def record_example(self, index, epoch, *rest):
        if self.describe()["augmentation"]["light"]:  # The training set only.
            seen.append((epoch, index))
        return get_example(self, index, epoch, *rest)

    ClipDataset.get_example = record_example
    try:
        model, history = train_model(strokes, directory, mode, json.loads(interrupt_epoch))
    except KeyboardInterrupt:
        return
    weights = [array.tolist() for array in model.get_weights()]
    reason = kg.ops.dispatch.get_fallback_reason()
    print(json.dumps({"weights": weights, "history": history, "seen": seen, "fallback": reason}))


@pytest.fixture(scope="module")
def single_device_run(strokes, tmp_path_factory, native):
    return train_model(strokes, tmp_path_factory.mktemp("run"), None)


def assert_matches_run(single_device_run, output):
    result = json.loads(output)
    assert result["fallback"] is None
    for actual, expected in zip(result["weights"], single_device_run[0].get_weights(), strict=True):
        assert_close(np.array(actual), expected, 1e-3)
    for actual, expected in zip(result["history"], single_device_run[1], strict=True):
        assert actual == pytest.approx(expected, rel=1e-3)
    return result


def test_mirrored_devices_match_a_single_device(single_device_run, strokes, tmp_path):
    output, _ = wait_for_output(start_python(WORKER_CODE, strokes, tmp_path, "cpus:2", "null"))
    result = assert_matches_run(single_device_run, output)
    assert {index for epoch, index in result["seen"] if epoch == 1} == set(range(12))


def run_two_workers(*arguments, code=WORKER_CODE):
    with socket.socket() as a, socket.socket() as b:
        for listener in (a, b):
            listener.bind(("127.0.0.1", 0))
        cluster = {"worker": [f"127.0.0.1:{listener.getsockname()[1]}" for listener in (a, b)]}
    configs = [
        json.dumps({"cluster": cluster, "task": {"type": "worker", "index": n}}) for n in (0, 1)
    ]
    workers = [start_python(code, *arguments, TF_CONFIG=config) for config in configs]
    try:
        return [wait_for_output(worker) for worker in workers]
    finally:
        for worker in workers:
            worker.kill()


def test_resumed_workers_match_a_single_device(single_device_run, strokes, tmp_path):
    run_two_workers(strokes, tmp_path, "workers", 1)
    (first, chief_log), (second, other_log) = run_two_workers(strokes, tmp_path, "workers", "null")
    results = [assert_matches_run(single_device_run, output) for output in (first, second)]
    for epoch in (1, 2):
        # Each worker reads half of the full batch. Both read the two samples of the last batch.
        a, b = ({i for e, i in result["seen"] if e == epoch} for result in results)
        assert (len(a - b), len(b - a), len(a & b)) == (5, 5, 2)
    assert "all 3/3" in chief_log
    assert "all 3/3" not in other_log
    assert len(list(tmp_path.glob("all/train/events*"))) == 2  # One per launch, from the chief.


def test_train_command_reports_only_on_the_chief(strokes, tmp_path):
    code = """
        import sys
        from keras_gesture.applications import registry
        from keras_gesture.cli import main
        from tests.helpers import TINY

        registry.register(TINY.network)
        sys.exit(main(sys.argv[1:]))
    """
    command = ["train", strokes, "--val", strokes, "-o", tmp_path / "m.keras", "--model", "Tiny"]
    command += ["--size", 16, "--epochs", 2, "--distribute", "workers"]
    (report, _), (other_output, log) = run_two_workers(*command, code=code)
    assert report.startswith(
        f"Accuracy {kg.evaluate(kg.applications.load(tmp_path / 'm.keras'), strokes).accuracy:.1%}"
    )
    assert (other_output, "Saved" in log) == ("", False)
