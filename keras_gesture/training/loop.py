"""A wrapper around `model.fit` that adds progress output, checkpoints and distribution."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import keras

from keras_gesture.inference.predict import outputs_logits
from keras_gesture.training import distribute
from keras_gesture.training.callbacks import Logs, ProgressCallback, RaiseOnDivergence
from keras_gesture.training.checkpoint import CheckpointCallback
from keras_gesture.utils.logging import logger
from keras_gesture.utils.types import Dataset


def fit_model(
    model: keras.Model,
    train: Dataset,
    val: Dataset | None,
    *,
    build_optimizer: Callable[[], keras.Optimizer],
    epochs: int,
    directory: Path | None,
    title: str = "Epoch",
    epoch_offset: int = 0,
    callbacks: Sequence[keras.callbacks.Callback] = (),
) -> list[Logs]:
    """Compiles and trains `model`, resuming from the checkpoint in `directory` if there is one.

    Args:
        model: The classifier to train in place.
        train: The training set.
        val: The validation set, if any.
        build_optimizer: Returns a new optimizer. It is called in the model's strategy scope.
        epochs: The total number of epochs, including those already checkpointed.
        directory: The directory for logs and checkpoints, or `None` to write nothing.
        title: The prefix of each progress line.
        epoch_offset: The number of epochs in earlier stages, so that every epoch of a run gets a
            different shuffle order and augmentation.
        callbacks: Additional Keras callbacks.

    Returns:
        The metrics of each epoch.
    """
    import tensorflow as tf

    checkpoint = CheckpointCallback(directory)
    with distribute.get_strategy_scope(model):
        trainer = distribute.build_training_model(model)
        loss = keras.losses.SparseCategoricalCrossentropy(from_logits=outputs_logits(model))
        trainer.compile(build_optimizer(), loss, weighted_metrics=["accuracy"])
        trainer.optimizer.build(trainer.trainable_variables)  # Required to restore its state.
        checkpoint.restore(trainer)
    if (initial_epoch := len(checkpoint.history)) >= epochs:
        logger.info(f"The run in {directory} has finished already. Loaded its final weights.")
        return checkpoint.history
    if initial_epoch:
        logger.info(f"Resuming {directory} after epoch {initial_epoch}.")

    steps, val_steps = None, None
    read_errors: list[Exception] = []
    shard = partial(distribute.distribute_dataset, model=model, on_error=read_errors.append)
    if hasattr(train, "clips"):
        remaining_epochs = range(epoch_offset + initial_epoch, epoch_offset + epochs + 1)
        steps, train = len(train), shard(train, epochs=remaining_epochs)
    if val is not None and hasattr(val, "clips"):
        val_steps, val = len(val), shard(val, epochs=range(2))
    callbacks = [*callbacks, RaiseOnDivergence(), checkpoint]
    if distribute.is_chief(model):
        callbacks.append(ProgressCallback(title))
        if directory:
            callbacks.append(keras.callbacks.TensorBoard(directory, write_graph=False))
    try:
        trainer.fit(
            train,
            validation_data=val,
            steps_per_epoch=steps,
            validation_steps=val_steps,
            initial_epoch=initial_epoch,
            epochs=epochs,
            callbacks=callbacks,
            shuffle=False,
            verbose=0,
        )
    except tf.errors.ResourceExhaustedError as error:  # TensorBoard raises it on a full disk.
        raise OSError(f"Training ran out of memory or disk space: {error.message}") from error
    except Exception:
        if read_errors:  # The original error is clearer than TensorFlow's wrapper.
            raise read_errors[0] from None
        raise
    return checkpoint.history
