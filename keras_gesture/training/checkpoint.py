"""The run directory: the settings, logs and checkpoints from which an interrupted run resumes."""

import csv
import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import filelock
import h5py
import keras
import numpy as np

from keras_gesture.data.catalog import fingerprint_source
from keras_gesture.graph.input_checks import prepare_data
from keras_gesture.metadata import iterate_layers
from keras_gesture.training.callbacks import Logs
from keras_gesture.training.distribute import check_same_epoch, is_chief, redirect_unless_chief
from keras_gesture.utils.concurrency import parallel_map
from keras_gesture.utils.filesystem import atomic_path, check_outside_inputs, read_json
from keras_gesture.utils.types import Dataset, StrPath
from keras_gesture.weights.serialization import reserve_space

_SETTINGS_FILE = "run.json"
_MAX_SETTINGS_BYTES = 2**24
_CONTENT_KEY = "set of input files"  # Absent from runs written by version 0.4.0.
_SEED_STATES_KEY = "seed_states"
_HASHED_FORMAT_VERSION = 3  # A later model format must not change the hash of a run.


def _hash_json(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=repr).encode()).hexdigest()[:16]


def _read_settings(directory: StrPath | None) -> dict[str, Any]:
    """Returns the contents of `run.json`, or an empty dict for a new run."""
    if not directory or not (path := Path(directory, _SETTINGS_FILE)).exists():
        return {}
    try:
        return dict(read_json(path, _MAX_SETTINGS_BYTES))
    except (ValueError, TypeError) as error:
        raise ValueError(f"Cannot read {path} ({error}). Use another run directory.") from error


def get_run_inflation(directory: StrPath | None) -> str:
    """Returns the `inflation` argument that rebuilds the model of the run in `directory`."""
    return (
        settings.get("inflation", "center") if (settings := _read_settings(directory)) else "auto"
    )


def _describe_layer(layer: keras.Layer) -> tuple[str, dict[str, Any]]:
    config = layer.get_config() | {"name": None}
    if "format_version" in config:
        config["format_version"] = _HASHED_FORMAT_VERSION
    return type(layer).__name__, config


def _describe_model(model: keras.Model) -> dict[str, Any]:
    layers = [_describe_layer(layer) for layer in iterate_layers(model)]
    return {"parameters": model.count_params(), "layers": _hash_json(layers)}


@contextmanager
def lock_run_directory(
    directory: StrPath,
    model: keras.Model,
    train: Dataset,
    val: Dataset | None,
    recipe: dict[str, Any],
    weights_file: StrPath | None = None,
) -> Iterator[None]:
    """Locks `directory` for one run, and records the run's settings in its `run.json`.

    Args:
        directory: The run directory. It is created if it does not exist.
        model: The model to train.
        train: The training set.
        val: The validation set, if any.
        recipe: JSON-serializable hyperparameters that a resumed run must repeat.
        weights_file: The file of initial weights, which is fingerprinted with the videos.

    Raises:
        ValueError: If `directory` is locked, is inside an input, or belongs to a different run.
    """
    catalogs = [catalog for data in (train, val) if (catalog := getattr(data, "catalog", None))]
    check_outside_inputs(directory, (path for catalog in catalogs for path in catalog.list_paths()))
    sources: list[Any] = [weights_file] if weights_file else []
    sources += [x for data in catalogs for sample in data.samples for x in sample.files.values()]
    as_built = _describe_model(model)
    prepare_data(model, train, is_training=True)  # May change the model's `ClipSpec`.
    prepare_data(model, val)
    matches_as_built = _read_settings(directory).get("model") == as_built
    settings = {
        "model": as_built if matches_as_built else _describe_model(model),
        "precision": sorted({layer.dtype_policy.name for layer in iterate_layers(model)}),
        "dataset": train.clips.describe() if hasattr(train, "clips") else None,
        "number of batches": int(train.cardinality()),
        "validation": val is not None,
        "recipe": recipe,
        _CONTENT_KEY: _hash_json(list(parallel_map(fingerprint_source, sources))),
    }
    settings, path = json.loads(json.dumps(settings, default=str)), Path(directory, _SETTINGS_FILE)
    with ExitStack() as stack:
        if is_chief(model):
            path.parent.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(filelock.FileLock(path.with_name(".lock"), blocking=False))
            except filelock.Timeout:
                raise ValueError(
                    f"{directory} is locked by another run. Wait for it, or use another directory."
                ) from None
        saved = _read_settings(directory)
        if not saved and (log_path := path.with_name("log.csv")).exists():
            raise ValueError(f"Training would overwrite {log_path}. Use another run directory.")
        if changed := [key for key, value in settings.items() if saved.get(key, value) != value]:
            raise ValueError(
                f"{directory} contains a run with a different {' and '.join(changed)}; see its "
                f"{path.name}. Use the same settings to resume it, or use another run directory."
            )
        if _CONTENT_KEY not in saved:
            settings["inflation"] = get_run_inflation(directory)
            with redirect_unless_chief(model, path) as path, atomic_path(path) as temporary_path:
                temporary_path.write_text(json.dumps(settings, indent=2))
        yield


def _list_seed_states(model: keras.Model) -> list[keras.Variable]:
    """Returns the states of the dropout seed generators, which a weights file omits."""
    return [variable for variable in model.variables if variable.name == "seed_generator_state"]


class CheckpointCallback(keras.callbacks.Callback):
    """Atomically saves the weights, the optimizer state and `log.csv` after each epoch.

    The epoch number is part of the checkpoint's file name, so the two cannot disagree.

    Args:
        directory: The output directory. If `None`, only `history` is recorded.

    Attributes:
        history: The metrics of each completed epoch, including restored epochs.
    """

    def __init__(self, directory: Path | None) -> None:
        super().__init__()
        self._directory = directory
        self.history: list[Logs] = []

    def restore(self, model: keras.Model) -> None:
        """Loads the latest checkpoint, if there is one, into `model` and `history`."""
        if self._directory is None:
            return
        latest = max(self._directory.glob("epoch-*.weights.h5"), default=None)
        epoch_count = int(latest.name.removeprefix("epoch-").partition(".")[0]) if latest else 0
        check_same_epoch(model, epoch_count, self._directory)
        if latest:
            model.load_weights(latest)
            with h5py.File(latest) as checkpoint:
                states = np.array(checkpoint.get(_SEED_STATES_KEY, ()))
            for variable, state in zip(_list_seed_states(model), states, strict=False):
                variable.assign(state)
            rows = list(csv.DictReader((self._directory / "log.csv").read_text().splitlines()))
            self.history = [
                {k: json.loads(v) for k, v in row.items()} for row in rows[:epoch_count]
            ]

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self.history.append({"epoch": epoch + 1} | {k: float(v) for k, v in logs.items()})
        if self._directory is None:
            return
        with redirect_unless_chief(self.model, self._directory) as directory:
            with atomic_path(directory / "log.csv") as path, path.open("w", newline="") as file:
                writer = csv.DictWriter(file, self.history[-1])
                writer.writeheader()
                writer.writerows({k: json.dumps(v) for k, v in row.items()} for row in self.history)
            stale_paths = list(directory.glob("epoch-*.weights.h5"))
            with atomic_path(directory / f"epoch-{epoch + 1:06}.weights.h5") as path:
                reserve_space(path, [*self.model.variables, *self.model.optimizer.variables])
                self.model.save_weights(path)
                with h5py.File(path, "r+") as file:
                    file[_SEED_STATES_KEY] = [x.numpy() for x in _list_seed_states(self.model)]
            for path in stale_paths:
                path.unlink()
