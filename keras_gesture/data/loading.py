"""Loads labeled videos from any supported layout as a dataset."""

import dataclasses
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.augmentation import NO_AUGMENTATION, Augmentation
from keras_gesture.data.cache import FrameCache
from keras_gesture.data.catalog import UNTAGGED, Catalog
from keras_gesture.data.dataset import ClipDataset
from keras_gesture.data.leakage import remove_training_samples
from keras_gesture.data.readers.directories import (
    read_class_directories,
)
from keras_gesture.data.readers.packed import is_packed, read_packed
from keras_gesture.data.readers.tables import read_table
from keras_gesture.data.readers.unlabeled import read_unlabeled
from keras_gesture.data.subsets import check_subset_arguments, select_subsets
from keras_gesture.data.video import open_video
from keras_gesture.data.video.tfio import load_tfio_decoder
from keras_gesture.metadata import class_names_of, clip_of, iterate_layers
from keras_gesture.modalities import CHANNELS, get_modality_type
from keras_gesture.utils.logging import format_list, logger
from keras_gesture.utils.types import Dataset, StrPath
from keras_gesture.utils.validation import check_choice

LabeledData = StrPath | Catalog
MAX_VERIFIED_SAMPLES = 10_000


def read_catalog(data: LabeledData, modalities: Sequence[str] = ()) -> Catalog:
    """Lists the samples of a dataset without decoding them.

    Args:
        data: A directory with one subdirectory per class, a CSV file, a packed set, a `Catalog`,
            or a dataset returned by `from_directory`.
        modalities: Custom modality names to recognize in file names and CSV columns.

    Returns:
        A `Catalog`.

    Raises:
        FileNotFoundError: If `data` does not exist.
        ValueError: If the layout is invalid or ambiguous.

    Example:

    >>> kg.data.draw_strokes("listed", clips=5)
    >>> train, val = kg.data.read_catalog("listed").split(0.2)
    >>> val
    <Catalog of 4 samples in 4 classes>
    """
    if isinstance(catalog := getattr(data, "catalog", data), Catalog):
        return catalog
    if not isinstance(data, str | os.PathLike):
        raise TypeError(
            "`data` must be a directory, a CSV file, a `Catalog`, or a dataset returned by "
            f"`from_directory`. Received: type(data)={type(data).__name__}"
        )
    if not (path := Path(data)).is_file() and not path.is_dir():
        raise FileNotFoundError(f"{data}: there is no such file or directory.")
    read = read_table if path.is_file() else read_class_directories
    catalog = read_packed(path) if is_packed(path) else read(path, modalities)
    return dataclasses.replace(catalog, root=path)


def align_classes_with_model(catalog: Catalog, model: Any) -> Catalog:
    """Returns `catalog` with the label order of `model`."""
    if (names := class_names_of(model)) is not None:
        return catalog.with_classes(names)
    last_layer = list(iterate_layers(model))[-1]
    is_classifier = hasattr(last_layer, "class_names") or hasattr(last_layer, "units")
    if is_classifier and model.output_shape[1:] != (len(catalog.class_names),):
        raise ValueError(
            f"The model has no class names, and its output of shape {model.output_shape} does not "
            f"match the {len(catalog.class_names)} classes {list(catalog.class_names)}. Build it "
            "with `classes=train.class_names`."
        )
    return catalog


def infer_clip_spec(catalog: Catalog) -> ClipSpec:
    """Returns the default `ClipSpec` for the modalities of `catalog`."""
    return ClipSpec(modalities=catalog.modalities or _infer_modalities(catalog))


def _infer_modalities(catalog: Catalog) -> list[str]:
    """Returns the modality tags in the file names. Without tags, uses the first frame's dtype."""
    tags = {tag for sample in catalog.samples for tag in sample.files}
    if tags != {UNTAGGED}:
        names = {tag or "rgb" for tag in tags}
        return sorted(names, key=lambda name: (list(CHANNELS).index(get_modality_type(name)), name))
    for sample in catalog.samples:
        with suppress(ValueError, OSError):  # `ClipDataset.verify` reports unreadable files.
            frame = next(open_video(sample.files[UNTAGGED]).iterate_frames(np.zeros(1, int)))
            return [{"uint16": "depth", "float32": "hands"}.get(frame.dtype.name, "rgb")]
    return ["rgb"]


def check_no_empty_classes(catalog: Catalog) -> None:
    if empty := {*catalog.class_names} - {sample.label for sample in catalog.samples}:
        raise ValueError(f"These classes have no videos to train on: {sorted(empty)}")


def from_directory(
    path: LabeledData,
    *,
    frames: int | None = None,
    size: int | tuple[int, int] | None = None,
    modalities: Sequence[str] | None = None,
    clip: ClipSpec | None = None,
    like: Any = None,
    class_names: Sequence[str] | None = None,
    label_mode: str | None = "int",
    validation_split: float | None = None,
    subset: str | None = None,
    batch_size: int | None = 8,
    shuffle: bool | None = None,
    training: bool = False,
    augmentation: Augmentation | None = None,
    seed: int = 0,
    skip_broken: bool = False,
    cache_gb: float = 4,
    decoder: str = "pyav",
) -> Dataset:
    """Creates a `tf.data.Dataset` of (clip, label) from labeled videos.

    A clip holds raw pixel values, with shape (frames, height, width, channels). With several
    modalities it is a dict by modality. A dataset of up to 10,000 samples is decoded before this
    function returns, so that unreadable files raise here and not during training.

    Args:
        path: A directory with one subdirectory per class, a CSV file, a packed set or a `Catalog`.
        frames: The number of frames per clip. Defaults to 16.
        size: The frame size, as an integer or (height, width). Defaults to 112.
        modalities: The modalities to read. Defaults to those that the files have.
        clip: A complete `ClipSpec`. `frames`, `size` and `modalities` override its fields.
        like: A model or dataset whose `ClipSpec` and label order to use.
        class_names: The label order. Defaults to the natural sort order of the class names.
        label_mode: `"int"` for int32 indices, `"categorical"` for one-hot float32 vectors, or
            `"binary"` for float32 of shape (1,) with two classes. With None, the dataset yields
            only clips, and `path` may be a directory of video files without class directories.
        validation_split: The approximate fraction of each class to hold out. People, recordings
            and duplicates stay in one subset; see `Catalog.split`.
        subset: `"training"`, `"validation"` or `"both"`. Requires `validation_split`.
        batch_size: The batch size, or None for unbatched clips.
        shuffle: Whether to shuffle, differently in each epoch. Defaults to True with `training`
            and for a training subset. The validation subset of `"both"` is never shuffled.
        training: Whether to augment, differently in each epoch. A validation subset never is.
        augmentation: The augmentation options. Defaults to `Augmentation()`. Requires `training`.
        seed: The random seed for the split, shuffling and augmentation.
        skip_broken: Whether to skip unreadable samples with a warning instead of raising.
        cache_gb: The memory limit for decoded frames, in GB. Samples that do not fit are decoded
            in every epoch.
        decoder: `"pyav"`, or `"tfio"` to decode inside the graph with tensorflow-io.

    Returns:
        A `tf.data.Dataset` with the attributes `class_names`, `file_paths` (in unshuffled order),
        `clip` (a `ClipSpec`) and `catalog`. With `subset="both"`, a list of the training and the
        validation dataset.

    Raises:
        FileNotFoundError: If `path` does not exist.
        ValueError: If an argument or the layout is invalid, or a sample cannot be read.

    Example:

    >>> kg.data.draw_strokes("strokes", clips=2)
    >>> train = kg.data.from_directory("strokes", frames=8, size=48, training=True)
    >>> train.class_names, train.clip.frames
    (['down', 'left', 'right', 'up'], 8)
    >>> train, val = kg.data.from_directory("strokes", validation_split=0.5, subset="both")
    >>> len(train.file_paths), len(val.file_paths)
    (4, 4)
    """
    from keras_gesture.data.tf_dataset import LoaderOptions, TFClipDataset, check_label_mode

    check_choice("decoder", decoder, ("pyav", "tfio"))
    check_subset_arguments(validation_split, subset)
    if decoder == "tfio":
        load_tfio_decoder()
        cache_gb = 0
    if augmentation and not training:
        raise ValueError("`augmentation` requires `training=True`. Received: training=False")
    if like is not None:
        clip = clip or (like.clip if hasattr(like, "catalog") else clip_of(like))
    if isinstance(modalities, str):
        modalities = [modalities]
    tags = modalities or (clip.modalities if clip else ())
    catalog = (label_mode is None and read_unlabeled(path, tags)) or read_catalog(path, tags)
    # Benchmarks set `modalities` and have fixed classes.
    if training and class_names is None and like is None and not catalog.modalities:
        check_no_empty_classes(catalog)
    names = _resolve_class_names(catalog, class_names, like, label_mode)
    check_label_mode(label_mode, names)
    overrides = {"frames": frames, "size": size, "modalities": modalities}
    clip = clip or (ClipSpec() if modalities else infer_clip_spec(catalog))
    clip = clip.replace(**{name: value for name, value in overrides.items() if value is not None})
    if not catalog.samples:
        raise ValueError(f"There are no samples.{format_list(catalog.gaps)}")
    if shuffle is None:
        shuffle = subset != "validation" and bool(training or subset)

    datasets = []
    for name, part in select_subsets(catalog, validation_split, subset, seed, like).items():
        is_augmented = training and name != "validation"
        transforms = (augmentation or Augmentation()) if is_augmented else NO_AUGMENTATION
        count = len(part.samples)
        cache = FrameCache(cache_gb * 2**30, count)
        clips = ClipDataset(part.with_classes(names), clip, transforms, seed, cache, range(count))
        clips = _verify_samples(clips, skip_broken, training, label_mode)
        clips = clips.with_measured_ranges() if like is None else clips
        clip = clips.clip  # The validation subset gets the ranges of the training subset.
        is_shuffled = shuffle and (subset, name) != ("both", "validation")
        options = LoaderOptions(
            batch_size, is_shuffled, decoder, label_mode=label_mode, subset=name
        )
        datasets.append(TFClipDataset(clips, options))
    return datasets if subset == "both" else datasets[0]


def _resolve_class_names(
    catalog: Catalog, class_names: Sequence[str] | None, like: Any, label_mode: str | None
) -> Sequence[str]:
    """Returns the label order. Raises if it lacks a label of `catalog`."""
    if class_names is None and (like is None or label_mode is None):
        return catalog.class_names
    if class_names is not None or hasattr(like, "catalog"):
        return catalog.with_classes(class_names or like.class_names).class_names
    if label_mode == "binary" and class_names_of(like) is None:  # It may have one sigmoid output.
        return catalog.class_names
    return align_classes_with_model(catalog, like).class_names


def _verify_samples(
    clips: ClipDataset, skip_broken: bool, training: bool, label_mode: str | None
) -> ClipDataset:
    """Returns the readable samples. Raises if one lacks a label that the arguments require."""
    decode = len(clips) <= MAX_VERIFIED_SAMPLES or skip_broken
    clips = clips.verify(skip_broken, decode)
    if not decode:
        logger.warning(
            f"Skipped verifying {len(clips)} samples. Run `keras-gesture inspect` to do so."
        )
    if clips.labels.min() < 0 and (training or label_mode in ("categorical", "binary")):
        argument = "training=True" if training else f"{label_mode=}"
        raise ValueError(f"`{argument}` requires a label for every sample.")
    return clips


def load_train_and_val(
    train: LabeledData,
    val: LabeledData | None,
    *,
    batch_size: int = 8,
    skip_broken: bool = False,
    **options: Any,
) -> tuple[Dataset, Dataset | None]:
    """Loads both sets with one `ClipSpec`, without validation samples that overlap training."""
    shared: dict[str, Any] = {"batch_size": batch_size, "skip_broken": skip_broken}
    train_set = from_directory(train, training=True, **shared, **options)
    if len(names := train_set.class_names) < 2:
        raise ValueError(f"Training requires two or more gestures. Received: class_names={names}")
    logger.info(f"Training on {len(train_set.clips)} videos of {names}.")
    if val is None:
        return train_set, None
    val = remove_training_samples(train_set.catalog, read_catalog(val, train_set.clip.modalities))
    return train_set, from_directory(val, like=train_set, **shared)
