"""Resumable multi-stage SGD training, as in the papers' recipes."""

import dataclasses
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import keras

from keras_gesture import layers
from keras_gesture.data.leakage import count_held_out
from keras_gesture.data.splits import describe_held_out
from keras_gesture.graph.input_checks import match_labels
from keras_gesture.metadata import iterate_layers
from keras_gesture.training.callbacks import Logs
from keras_gesture.training.checkpoint import lock_run_directory
from keras_gesture.training.loop import fit_model
from keras_gesture.training.optimizers import SGD
from keras_gesture.utils.logging import logger
from keras_gesture.utils.types import Dataset, StrPath
from keras_gesture.utils.validation import check_integer


@dataclasses.dataclass(frozen=True)
class Stage:
    """A training stage: SGD with Nesterov momentum 0.9 and a step learning rate schedule.

    Args:
        name: The name of the stage and of its subdirectory in the run directory.
        epochs: The number of epochs.
        learning_rate: The initial learning rate.
        drops: The epoch counts after which the learning rate is multiplied by 0.1.
        l2: The L2 weight decay coefficient; see `SGD`.
        train_offsets: Whether the offset convolutions of deformable layers are trainable.

    Example:

    >>> stage = kg.training.Stage("all", epochs=30, learning_rate=1.0, drops=(15, 25))
    >>> stage.rate_at(14), stage.rate_at(15)
    (1.0, 0.1)
    """

    name: str
    epochs: int
    learning_rate: float
    drops: Sequence[int] = ()
    l2: float = 5e-4
    train_offsets: bool = True

    def __post_init__(self) -> None:
        check_integer("epochs", self.epochs)

    def rate_at(self, epoch: int) -> float:
        """Returns the learning rate for the zero-based `epoch`."""
        return self.learning_rate * 0.1 ** sum(epoch >= drop for drop in self.drops)

    def optimizer(self, accumulate: int = 1) -> SGD:
        """Returns a new optimizer that averages the gradients of `accumulate` batches per step."""
        options = {"gradient_accumulation_steps": accumulate if accumulate > 1 else None}
        return SGD(self.learning_rate, 0.9, nesterov=True, l2=self.l2, **options)

    def scaled(self, factor: float) -> "Stage":
        """Returns a copy with `epochs` and `drops` multiplied by `factor`, each at least 1."""
        drops = tuple(max(round(drop * factor), 1) for drop in self.drops)
        return dataclasses.replace(self, epochs=max(round(self.epochs * factor), 1), drops=drops)


# Zhang et al. (2020). The paper does not state the epoch count of the second stage.
DEFORMABLE_STAGES = (
    Stage("plain", 40, 1e-3, drops=(20, 30), train_offsets=False),
    Stage("deformable", 10, 1e-4),
)


def fit_stages(
    model: keras.Model,
    train: Dataset,
    val: Dataset | None = None,
    *,
    folder: StrPath,
    stages: Sequence[Stage] = DEFORMABLE_STAGES,
    accumulate: int = 1,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> dict[str, list[Logs]]:
    """Trains `model` in place through `stages`, with a checkpoint after each epoch.

    Calling it again with the same arguments resumes an interrupted run from its last completed
    epoch. For mixed precision, call `keras.config.set_dtype_policy` before building the model. A
    model built in the scope of a `tf.distribute` strategy trains under that strategy.

    Args:
        model: The classifier to train.
        train: A `tf.data.Dataset` of (clips, label indices).
        val: A validation dataset in the same format.
        folder: The run directory. Each stage gets a subdirectory with `log.csv`, TensorBoard event
            files and the latest checkpoint.
        stages: The stages to run. The default follows Zhang et al. (2020): one stage with the
            offsets frozen, then one with all layers trainable.
        accumulate: The number of batches over which each step's gradient is averaged.
        callbacks: Additional Keras callbacks.

    Returns:
        A dict from stage name to a list with the metrics of each epoch.

    Raises:
        ValueError: If stage names repeat, if `folder` is locked or belongs to a different run, or
            if the loss diverges.

    Example:

    >>> kg.data.draw_strokes("staged", clips=1)
    >>> train = kg.data.from_directory("staged", frames=4, size=32, training=True)
    >>> model = kg.applications.ShuffleNet3DV2(clip=train.clip, classes=train.class_names)
    >>> stages = [kg.training.Stage("short", epochs=2, learning_rate=0.01)]
    >>> len(kg.training.fit_stages(model, train, folder="run", stages=stages)["short"])
    2
    """
    if len({stage.name for stage in stages}) != len(stages):
        raise ValueError(f"`stages` must have unique names. Received: stages={stages}")
    check_integer("accumulate", accumulate)
    recipe = {"stages": [dataclasses.asdict(stage) for stage in stages], "accumulate": accumulate}
    train, val = match_labels(model, train), match_labels(model, val, train)
    if hasattr(train, "catalog") and hasattr(val, "catalog"):
        logger.info(describe_held_out(count_held_out(train.catalog, val.catalog)))
    deformable_layers = [x for x in iterate_layers(model) if isinstance(x, layers.DeformableConv3D)]
    offset_convs = [layer.offset_conv for layer in deformable_layers if layer.trainable]
    history: dict[str, list[Logs]] = {}
    with lock_run_directory(folder, model, train, val, recipe), ExitStack() as stack:
        for layer in offset_convs:
            stack.callback(setattr, layer, "trainable", True)
        for stage in stages:
            for layer in offset_convs:
                layer.trainable = stage.train_offsets
            history[stage.name] = fit_model(
                model,
                train,
                val,
                build_optimizer=partial(stage.optimizer, accumulate),
                epochs=stage.epochs,
                directory=Path(folder, stage.name),
                title=stage.name,
                epoch_offset=sum(map(len, history.values())),
                callbacks=[keras.callbacks.LearningRateScheduler(stage.rate_at), *callbacks],
            )
    return history
