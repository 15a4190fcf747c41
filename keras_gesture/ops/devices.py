"""Describes the device that Keras computes on."""

import ctypes
import os
import shutil
import sys

import keras

_INSTALL_HINTS = {
    "tensorflow": 'Install the `and-cuda` extra: pip install ".[and-cuda]"',
    "jax": 'Install JAX with CUDA: pip install "jax[cuda13]"',
    "torch": "Install a CUDA build of PyTorch",
}


def list_gpu_names() -> list[str]:
    """Returns the names of the accelerators that the backend can use."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        gpus = tf.config.get_visible_devices("GPU")
        details = map(tf.config.experimental.get_device_details, gpus)
        return [device.get("device_name", "GPU") for device in details]
    if keras.backend.backend() == "jax":
        import jax

        return [device.device_kind for device in jax.local_devices() if device.platform != "cpu"]
    if keras.backend.backend() == "torch":
        import torch

        names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        return names or ["Apple MPS"] * torch.backends.mps.is_available()
    return []


def get_nvidia_driver_version() -> int | None:
    """Returns the driver's latest supported CUDA version, such as 13000; None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    return version.value


def describe_device() -> str:
    """Returns the GPU names or "CPU", with a hint if an NVIDIA driver is installed but unused."""
    if names := list_gpu_names():
        return f"GPU ({', '.join(names)})"
    if get_nvidia_driver_version() is None and not shutil.which("nvidia-smi"):
        return "CPU"
    backend = keras.backend.backend()
    hint = _INSTALL_HINTS.get(backend, "Use another backend")
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        hint = f"CUDA_VISIBLE_DEVICES={visible!r} hides every GPU"
    elif sys.platform == "win32" and backend != "torch":
        hint = "On Windows it supports GPUs only under WSL"
    return f"CPU. An NVIDIA driver is installed, but {backend} has no usable GPU. {hint}"
