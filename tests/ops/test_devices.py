"""Simulates GPU hosts by mocking TensorFlow's device list, the driver and the self-test process."""

import pytest
import tensorflow as tf

from keras_gesture.ops import cuda, devices
from keras_gesture.ops.cuda import self_test
from tests.helpers import TINY

CPU, GPU = (tf.config.PhysicalDevice(f"/physical_device:{x}:0", x) for x in ("CPU", "GPU"))


def mock_devices(monkeypatch, function, *listed):
    def list_devices(device_type=None):
        return [device for device in listed if device_type in (None, device.device_type)]

    monkeypatch.setattr(tf.config, function, list_devices)


@pytest.mark.parametrize("visible", [[CPU], [CPU, GPU]])
def test_native_cpu_ops_run_when_gpu_is_unused(visible, monkeypatch, native):
    mock_devices(monkeypatch, "list_physical_devices", CPU, GPU)
    mock_devices(monkeypatch, "get_visible_devices", *visible)
    with tf.device("CPU:0"):
        model = TINY(input_shape=(4, 16, 16, 3))
        model.compile("adam", "mse")
        assert model.jit_compile is False
        function = tf.function(model).get_concrete_function(tf.TensorSpec(model.input_shape))
    assert "KerasGesturePipeline" in {op.type for op in function.graph.get_operations()}


def test_driver_without_usable_gpu_gives_install_hint(monkeypatch):
    mock_devices(monkeypatch, "get_visible_devices", CPU)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setenv("PATH", "")
    monkeypatch.setattr(devices, "get_nvidia_driver_version", lambda: None)
    assert devices.describe_device() == "CPU"
    monkeypatch.setattr(devices, "get_nvidia_driver_version", lambda: 13000)
    assert devices.describe_device().endswith('pip install ".[and-cuda]"')


@pytest.mark.parametrize(
    ("code", "error", "run_count"),
    [
        ("print('true')", None, 1),
        ("import os; os.abort()", "exited with", 1),
        ("raise SystemExit('CUDA_ERROR_OUT_OF_MEMORY')", "OUT_OF_MEMORY", 2),
    ],
)
def test_self_test_result_is_cached_unless_out_of_memory(
    code, error, run_count, monkeypatch, tmp_path
):
    monkeypatch.setenv("KERAS_GESTURE_CACHE", str(tmp_path))
    count_run = f"open({str(tmp_path / 'runs')!r}, 'a', buffering=1).write('\\n')"
    monkeypatch.setattr(self_test, "_CHILD_CODE", f"{count_run}; {code}")
    monkeypatch.setattr(cuda, "create_launcher", object)
    for _ in range(2):
        status = cuda._get_device_status.__wrapped__(None)
        assert (status.launcher is None) == (error is not None)
        assert error in status.reason if error else status.reason is None
    assert len((tmp_path / "runs").read_text()) == run_count
