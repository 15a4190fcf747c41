"""Saves and loads `.keras` files."""

import errno
import math
import os
import shutil
import zipfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import keras

from keras_gesture.graph.acceleration import accelerate
from keras_gesture.layers import pooling
from keras_gesture.utils.filesystem import atomic_path, check_writable
from keras_gesture.utils.types import StrPath
from keras_gesture.weights.model_limits import check_saved_model
from keras_gesture.weights.state_dict import WeightsError

CONFIG_FILE = "config.json"
MODEL_FILES = (CONFIG_FILE, "metadata.json", "model.weights.h5")  # The entries of a `.keras` file.
_OVERHEAD_BYTES = 8192  # HDF5 overhead per variable.


def reserve_space(path: Path, variables: Sequence[Any]) -> None:
    """Raises `ENOSPC` if `variables` will not fit at `path`, since HDF5 crashes on a full disk."""
    size = sum(4 * math.prod(variable.shape) + _OVERHEAD_BYTES for variable in variables)
    if shutil.disk_usage(path.parent).free < size + 2**17:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), str(path))


def check_model_path(path: StrPath, inputs: Iterable[StrPath] = ()) -> None:
    """Checks that `path` is a writable `.keras` path that overwrites none of `inputs`."""
    if Path(path).suffix != ".keras":
        raise ValueError(f"The model path must end in .keras. Received: {path}")
    check_writable(path, inputs)


def strip_optimizer(model: keras.Model) -> keras.Model:
    """Returns an uncompiled model that shares the layers of `model`."""
    if isinstance(model, keras.Sequential):
        inputs = keras.Input(batch_shape=model.input_shape)
        return keras.Sequential([inputs, *model.layers], name=model.name)
    return keras.Model(model.input, model.output, name=model.name)


def save_model(model: keras.Model, path: StrPath) -> None:
    """Saves a model atomically and without the optimizer state, which would triple the file size.

    Args:
        model: A Functional or Sequential model.
        path: The output path, which must end in `.keras`.

    Raises:
        ValueError: If `path` has another suffix.
        OSError: If the file cannot be written. An existing file is then left unchanged.

    Example:

    >>> kg.weights.save_model(kg.applications.ResNet3D18(classes=2), "model.keras")
    """
    check_model_path(path)
    with atomic_path(path) as temporary_path:
        reserve_space(temporary_path, model.weights)
        strip_optimizer(model).save(temporary_path)


def load_model(path: StrPath, name: str | None = None) -> keras.Model:
    """Loads a local `.keras` file in safe mode.

    `kg.applications.load` also accepts pretrained names, Hub addresses and PyTorch checkpoints.

    Args:
        path: A `.keras` file, or a directory with its unzipped contents.
        name: The name of the source in error messages. Defaults to `path`.

    Returns:
        The uncompiled model.

    Raises:
        FileNotFoundError: If `path` does not exist.
        WeightsError: If the file is corrupt, contains code, or declares excessive sizes.

    Example:

    >>> kg.weights.save_model(kg.applications.GestureNet(classes=2), "small.keras")
    >>> kg.weights.load_model("small.keras").output_shape
    (None, 2)
    """
    path, name = Path(path), name or str(path)
    if not path.exists():
        raise FileNotFoundError(f"{name}: there is no such model file.")
    if not (zipfile.is_zipfile(path) or (path / CONFIG_FILE).is_file()):
        raise WeightsError(f"{name}: it is not a .keras model, or it is truncated.")
    try:
        check_saved_model(path)
        model = keras.saving.load_model(
            path.absolute(), pooling.POOLING_OVERRIDES, compile=False, safe_mode=True
        )
    except Exception as error:  # Keras, zipfile and h5py raise many types for a corrupt file.
        cause: BaseException = error
        while cause.__context__:
            cause = cause.__context__
        raise WeightsError(f"{name}: the model cannot be loaded: {str(cause)[:600]}") from error
    return accelerate(model)
