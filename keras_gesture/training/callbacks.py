"""Callbacks for progress output and divergence detection."""

import math
import sys
from typing import Any

import keras
from tqdm import tqdm

from keras_gesture.utils.logging import logger
from keras_gesture.utils.progress import notify_progress

Logs = dict[str, Any]


class ProgressCallback(keras.callbacks.Callback):
    """Shows a progress bar and logs each epoch on standard error; Keras uses standard output."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self._title = title

    def on_epoch_begin(self, epoch: int, logs: Logs) -> None:
        self._epoch = epoch
        self._bar = tqdm(
            desc=f"{self._title} {epoch + 1}/{self.params['epochs']}",
            total=self.params["steps"],
            leave=False,
            mininterval=0.1 if sys.stderr.isatty() else 60,
            delay=0 if sys.stderr.isatty() else 60,
        )

    def on_train_batch_end(self, batch: int, logs: Logs) -> None:
        self._bar.set_postfix(loss=float(logs["loss"]), refresh=False)
        self._bar.update(batch + 1 - self._bar.n)
        if steps := self.params["steps"]:
            completed = self._epoch * steps + batch + 1
            notify_progress("Training", completed, self.params["epochs"] * steps)

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        self._bar.close()
        metrics = ", ".join(f"{name} {float(value):.3g}" for name, value in logs.items())
        logger.info(f"{self._bar.desc}: {metrics} ({self._bar.format_dict['elapsed']:.0f} s)")


class RaiseOnDivergence(keras.callbacks.Callback):
    """Raises on a non-finite loss. With `TerminateOnNaN`, `fit` would return as if it succeeded."""

    def on_epoch_end(self, epoch: int, logs: Logs) -> None:
        if not math.isfinite(loss := float(logs["loss"])):
            raise ValueError(f"The loss was {loss} in epoch {epoch + 1}. Lower the learning rate.")
