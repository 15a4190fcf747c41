"""A `ClipDataset` as a `tf.data.Dataset`. Importing this module imports TensorFlow."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from keras_gesture import compat
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.catalog import Catalog
from keras_gesture.data.dataset import ClipDataset
from keras_gesture.data.recording import match_files_to_modalities
from keras_gesture.data.streams import get_modality_dtype
from keras_gesture.data.video.tfio import DecodedFile, load_tfio_decoder
from keras_gesture.utils.concurrency import THREAD_COUNT
from keras_gesture.utils.validation import check_choice, check_integer


@dataclasses.dataclass(frozen=True)
class LoaderOptions:
    """Iteration options of a `TFClipDataset`.

    Args:
        modalities: The modalities to output. Defaults to all.
        epochs: The epochs to output consecutively. By default, each iteration is the next epoch.
        context: A `tf.distribute.InputContext`. If set, the dataset yields per-replica batches
            for one worker, with sample weights; see `_shard_batches`.
        on_error: Called with each read error, because `tf.data` propagates only its message.
        label_mode: The encoding of the labels; see `from_directory`.
        subset: `"training"` or `"validation"`, if the samples are one subset of a split.
    """

    batch_size: int | None
    shuffle: bool
    decoder: str
    modalities: Sequence[str] | None = None
    epochs: range | None = None
    context: Any = None
    on_error: Callable[[Exception], None] = lambda _: None
    label_mode: str | None = "int"
    subset: str | None = None


class TFClipDataset(compat.DatasetWrapperMixin, tf.data.Dataset):
    """The `tf.data.Dataset` of (clip, label) that `from_directory` returns."""

    def __init__(self, clips: ClipDataset, loader_options: LoaderOptions) -> None:
        self.clips, self.loader_options = clips, loader_options
        self.wrapped = _build_pipeline(clips, self.clip, loader_options)
        super().__init__(tf.data.experimental.to_variant(self.wrapped))

    @property
    def element_spec(self) -> Any:
        return self.wrapped.element_spec

    @property
    def catalog(self) -> Catalog:
        return self.clips.catalog

    @property
    def class_names(self) -> list[str]:
        return list(self.catalog.class_names)

    @property
    def file_paths(self) -> list[str]:
        """The path of each sample's first modality, in unshuffled order."""
        return [sample.name for sample in self.catalog.samples]

    @property
    def clip(self) -> ClipSpec:
        modalities = self.loader_options.modalities or self.clips.clip.modalities
        return self.clips.clip.replace(modalities=modalities)

    def with_classes(self, class_names: Sequence[str]) -> "TFClipDataset":
        return TFClipDataset(self.clips.with_classes(class_names), self.loader_options)

    def with_loader_options(self, **changes: Any) -> "TFClipDataset":
        """Returns a dataset with updated `LoaderOptions` that shares this one's frame cache."""
        return TFClipDataset(self.clips, dataclasses.replace(self.loader_options, **changes))


def check_label_mode(label_mode: str | None, class_names: Sequence[str]) -> None:
    check_choice("label_mode", label_mode, ("int", "categorical", "binary", None))
    if label_mode == "binary" and len(class_names) != 2:
        raise ValueError(f'`label_mode="binary"` requires 2 classes. Received: {class_names=}')


def _encode_label(index: Any, label_mode: str, class_count: int) -> Any:
    if label_mode == "categorical":
        return tf.one_hot(index, class_count)
    return tf.cast(index, tf.float32)[None] if label_mode == "binary" else index


def _build_pipeline(clips: ClipDataset, clip: ClipSpec, options: LoaderOptions) -> tf.data.Dataset:
    names, batch_size, context = clip.modalities, options.batch_size, options.context
    replica_count = context.num_replicas_in_sync if context else 1
    check_label_mode(options.label_mode, class_names := clips.catalog.class_names)
    if batch_size is not None:
        check_integer("batch_size", batch_size)
    if context and (not batch_size or batch_size % replica_count):
        raise ValueError(
            f"`batch_size` must be a multiple of the {replica_count} replicas. "
            f"Received: batch_size={batch_size}"
        )
    files = _list_tfio_files(clips) if options.decoder == "tfio" else None
    epoch_counter = itertools.count()

    def plan_epoch(epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns rows of (sample index, epoch), and their sample weights."""
        epoch = next(epoch_counter) if options.epochs is None else epoch
        order, weights = np.arange(len(clips)), np.ones(len(clips))
        if options.shuffle:
            order = np.random.default_rng([clips.seed, epoch]).permutation(order)
        if context and batch_size:
            order, weights = _shard_batches(order, batch_size, context)
        rows = np.stack([order, np.full_like(order, epoch)], 1)
        return rows.astype("int64"), weights.astype("float32")

    def load_arrays(row: np.ndarray, *pixels: np.ndarray) -> list[Any]:
        (index, epoch), sample = row.tolist(), None
        try:
            if files:
                key, path = files[index]
                decoded = {key: DecodedFile(Path(path), *pixels)}
                sample = dataclasses.replace(clips.catalog.samples[index], files=decoded)
            streams, label = clips.get_example(index, epoch, sample)
        except (ValueError, OSError) as error:
            options.on_error(error)
            raise
        return [*(streams[name] for name in names), np.int32(label)]

    @tf.autograph.experimental.do_not_convert
    def load_tensors(row: Any, weight: Any) -> Any:
        pixels = [load_tfio_decoder()(tf.gather([x for _, x in files], row[0]))] if files else []
        dtypes = [*map(get_modality_dtype, names), tf.int32]
        *streams, label = tf.numpy_function(load_arrays, [row, *pixels], dtypes)
        named = {m: tf.ensure_shape(x, clip.shape(m)) for m, x in zip(names, streams, strict=True)}
        inputs = named if len(names) > 1 else named[names[0]]
        if options.label_mode is None:
            return inputs
        label = _encode_label(tf.ensure_shape(label, ()), options.label_mode, len(class_names))
        return (inputs, label, weight) if context else (inputs, label)

    @tf.autograph.experimental.do_not_convert
    def load_epoch(epoch: Any) -> tf.data.Dataset:
        rows, weights = tf.numpy_function(plan_epoch, [epoch], [tf.int64, tf.float32])
        plan = tf.ensure_shape(rows, (None, 2)), tf.ensure_shape(weights, (None,))
        examples = tf.data.Dataset.from_tensor_slices(plan).map(load_tensors, THREAD_COUNT)
        return examples.batch(batch_size // replica_count) if batch_size else examples

    epochs, worker_count = options.epochs or range(1), context.num_input_pipelines if context else 1
    batch_count = -(-len(clips) // (batch_size or 1)) * len(epochs) * replica_count // worker_count
    dataset = tf.data.Dataset.range(epochs.start, epochs.stop).flat_map(load_epoch)
    dataset = dataset.apply(tf.data.experimental.assert_cardinality(batch_count)).prefetch(2)
    tf_options = tf.data.Options()
    tf_options.experimental_warm_start = False  # Or each unused Keras iterator uses an epoch.
    return dataset.with_options(tf_options)


def _shard_batches(
    order: np.ndarray, batch_size: int, context: Any
) -> tuple[np.ndarray, np.ndarray]:
    """Returns one worker's sample indices for every batch, and their weights.

    Keras weights replicas equally regardless of their sample counts, and an empty replica gives
    NaN. A partial last batch is therefore padded with repeats of weight 0, and its real samples
    are upweighted, which reproduces the single-device gradient.
    """
    weights = np.ones(len(order))
    if remainder := len(order) % batch_size:
        order = np.append(order, np.resize(order[-remainder:], batch_size - remainder))
        weights[-remainder:] = batch_size / remainder
        weights = np.append(weights, np.zeros(batch_size - remainder))
    shape = -1, context.num_input_pipelines, batch_size // context.num_input_pipelines
    worker = context.input_pipeline_id
    return order.reshape(shape)[:, worker].ravel(), weights.reshape(shape)[:, worker].ravel()


def _list_tfio_files(clips: ClipDataset) -> list[tuple[str, str]]:
    """Returns each sample's (file key, path). Raises if tensorflow-io cannot decode a sample."""
    files = []
    for sample in clips.catalog.samples:
        key, *others = set(match_files_to_modalities(sample, clips.clip.modalities).values())
        if others:
            raise ValueError(f"{sample.name}: decoder='tfio' supports only one file per sample.")
        path = Path(str(sample.files[key])).absolute()
        DecodedFile(path)
        files.append((key, str(path)))
    return files
