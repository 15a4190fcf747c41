"""A training loop that resumes from its last checkpoint."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_gesture.utils.filesystem import atomic_path
from keras_gesture.utils.logging import logger
from keras_gesture.utils.types import Tensor

_CHECKPOINT_INTERVAL = 1000


class Muon(keras.optimizers.Adam):
    """Muon (Jordan et al., 2024) for kernels larger than 1x1x1, and Adam for other variables.

    `keras.optimizers.Muon` does not orthogonalize 3D convolution kernels.
    """

    def is_orthogonalized(self, variable: Any) -> bool:
        return len(variable.shape) == 5 and max(variable.shape[:3]) > 1

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        shape = int(np.prod(variable.shape[:-1])), variable.shape[-1]
        if not self.is_orthogonalized(variable):
            super().update_step(gradient, variable, learning_rate)
            return
        momentum = self._momentums[self._get_variable_index(variable)]
        self.assign(momentum, 0.95 * momentum + gradient)
        x = ops.reshape(0.95 * momentum + gradient, shape)
        x = x / (ops.sqrt(ops.sum(ops.square(x))) + 1e-7)
        for _ in range(5):  # Newton-Schulz iteration moves every singular value toward 1.
            gram = ops.matmul(ops.transpose(x), x)
            x = 3.4445 * x + ops.matmul(x, 2.0315 * ops.matmul(gram, gram) - 4.775 * gram)
        step_size = ops.cast(learning_rate, x.dtype) * 0.2 * max(shape) ** 0.5
        self.assign_sub(variable, ops.reshape(step_size * x, variable.shape))


class _WarmupStableDecay(keras.optimizers.schedules.LearningRateSchedule):
    """Linear warmup over 200 steps, a constant phase, and linear decay over the last 60%."""

    def __init__(self, peak: float, steps: int) -> None:
        self.peak, self.steps = peak, steps

    def __call__(self, step: Tensor) -> Tensor:
        step = ops.cast(step, "float32")
        factor = ops.minimum((step + 1) / min(200, self.steps), (1 - step / self.steps) / 0.6)
        return self.peak * ops.minimum(factor, 1.0)


class _CheckpointCallback(keras.callbacks.Callback):
    """Saves a checkpoint and logs the metrics after each epoch. Raises on a non-finite loss."""

    def __init__(self, checkpoint: Path, initial_step: int, steps: int) -> None:
        super().__init__()
        self._checkpoint, self._step, self._steps = checkpoint, initial_step, steps
        self._start_time = time.monotonic()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._step += self.params["steps"]
        if not np.isfinite(logs["loss"]):
            raise ValueError(f"Training diverged before step {self._step}: loss={logs['loss']}.")
        with atomic_path(self._checkpoint) as temporary_path:
            self.model.save_weights(temporary_path)
        metrics = ", ".join(f"{name} {value:.3f}" for name, value in logs.items())
        seconds = time.monotonic() - self._start_time
        logger.info(f"Step {self._step} of {self._steps}, {seconds:.0f} s: {metrics}")


def train(
    model: keras.Model,
    loss: Any,
    iterate_batches: Callable[[int], Iterator[tuple[Any, ...]]],
    *,
    steps: int,
    learning_rate: float,
    checkpoint: Path,
    optimizer_class: type[Muon] = Muon,
) -> None:
    """Trains `model`, resuming from `checkpoint` if that file exists.

    Args:
        iterate_batches: Takes the initial step, and yields the batches from that step on.
        steps: The total number of steps. Above 1,000, it is rounded up to a multiple of 1,000,
            the checkpoint interval.
        learning_rate: The peak learning rate.
    """
    interval = min(steps, _CHECKPOINT_INTERVAL)
    steps += -steps % interval
    schedule = _WarmupStableDecay(learning_rate, steps)
    optimizer = optimizer_class(schedule, beta_2=0.99, weight_decay=0.03, global_clipnorm=2.0)
    model.compile(optimizer, loss)
    optimizer.build(model.trainable_variables)
    if checkpoint.exists():
        model.load_weights(checkpoint)
    if (initial_step := int(ops.convert_to_numpy(optimizer.iterations))) < steps:
        model.fit(
            iterate_batches(initial_step),
            epochs=(steps - initial_step) // interval,
            steps_per_epoch=interval,
            shuffle=False,
            callbacks=[_CheckpointCallback(checkpoint, initial_step, steps)],
            verbose=0,
        )
