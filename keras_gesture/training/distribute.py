"""Multi-device and multi-worker training with `tf.distribute`."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import keras

from keras_gesture import compat
from keras_gesture.utils.types import Dataset, StrPath


def create_strategy_scope(mode: str | None) -> AbstractContextManager[Any]:
    """Returns the strategy scope for `--distribute`. Call it before TensorFlow runs any op."""
    if mode is None:
        return nullcontext()
    import tensorflow as tf

    if mode == "workers":
        if "TF_CONFIG" not in os.environ:
            raise ValueError("--distribute workers requires the TF_CONFIG environment variable.")
        return tf.distribute.MultiWorkerMirroredStrategy().scope()
    if mode == "gpus":
        if not tf.config.get_visible_devices("GPU"):
            raise ValueError("--distribute gpus requires a GPU that is visible to TensorFlow.")
        return tf.distribute.MirroredStrategy().scope()
    if not (match := re.fullmatch("cpus:([1-9][0-9]?)", mode)):
        raise ValueError(f"--distribute must be gpus, cpus:N or workers. Received: {mode}")
    devices = [tf.config.LogicalDeviceConfiguration()] * int(match[1])
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
    return tf.distribute.MirroredStrategy(tf.config.list_logical_devices("CPU")).scope()


def is_in_strategy() -> bool:
    if keras.backend.backend() != "tensorflow":
        return False
    import tensorflow as tf

    return bool(tf.distribute.has_strategy())


def get_strategy(model: keras.Model) -> Any:
    """Returns the strategy in whose scope `model` was built, or `None` for a single device."""
    strategy = getattr(model, "distribute_strategy", None)
    return strategy if strategy and strategy.num_replicas_in_sync > 1 else None


def get_strategy_scope(model: keras.Model) -> AbstractContextManager[Any]:
    strategy = getattr(model, "distribute_strategy", None)
    return strategy.scope() if strategy else nullcontext()


def is_chief(model: keras.Model) -> bool:
    strategy = get_strategy(model)
    return not (strategy and strategy.cluster_resolver) or strategy.extended.should_checkpoint


@contextmanager
def redirect_unless_chief(model: keras.Model, path: StrPath) -> Iterator[Path]:
    """Yields `path` on the chief and a temporary path on other workers.

    Every worker must save, since reading a distributed variable may be a collective op.
    """
    if is_chief(model):
        yield Path(path)
        return
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory, Path(path).name)


def check_same_epoch(model: keras.Model, epoch_count: int, directory: Path) -> None:
    """Raises if the workers would resume at different epochs, which would deadlock."""
    if strategy := get_strategy(model):
        per_replica = strategy.run(lambda: keras.ops.array([epoch_count]))
        if len(epochs := set(strategy.gather(per_replica, axis=0).numpy().tolist())) > 1:
            raise ValueError(
                f"The workers found checkpoints of different epochs, {sorted(epochs)}, in "
                f"{directory}. To resume, the run directory must be on a shared file system."
            )


def distribute_dataset(dataset: Dataset, model: keras.Model, **options: Any) -> Dataset:
    """Shards a `TFClipDataset`, so that each worker reads only its replicas' part of a batch."""
    if not (strategy := get_strategy(model)):
        return dataset.with_loader_options(**options)
    return strategy.distribute_datasets_from_function(
        lambda context: dataset.with_loader_options(context=context, **options)
    )


class _ReplicaModel(compat.PerReplicaBuildMixin, keras.Model):
    """Corrects the metrics that Keras reports for padded batches and for multiple workers."""

    def compile(self, optimizer: Any, loss: Any, weighted_metrics: list[Any]) -> None:
        exact_loss = keras.metrics.MeanMetricWrapper(loss.call, name="exact_loss")
        super().compile(optimizer, loss, weighted_metrics=[*weighted_metrics, exact_loss])

    def compute_metrics(self, x: Any, y: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        """Counts each non-padding sample once. `sample_weight` scales the gradient only."""
        mask = None if sample_weight is None else keras.ops.sign(sample_weight)
        return super().compute_metrics(x, y, y_pred, mask)

    def get_metrics_result(self) -> dict[str, Any]:
        results = super().get_metrics_result()
        results["loss"] = results.pop("exact_loss")
        return results

    def _expand_logs(self, logs: dict[str, Any]) -> dict[str, Any]:
        """Adds the axis along which Keras averages multi-worker logs, which scalars lack."""
        is_multi_worker = self.distribute_strategy.cluster_resolver
        return {name: value[None] if is_multi_worker else value for name, value in logs.items()}

    def train_step(self, data: Any) -> dict[str, Any]:
        return self._expand_logs(super().train_step(data))

    def test_step(self, data: Any) -> dict[str, Any]:
        return self._expand_logs(super().test_step(data))


def build_training_model(model: keras.Model) -> keras.Model:
    """Returns the model to fit: `model`, or under a strategy a wrapper that shares its layers."""
    return (
        _ReplicaModel(model.input, model.output, name=model.name) if get_strategy(model) else model
    )
