"""The `finetune` entry point, which selects between the linear probe and network training."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import keras

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.augmentation import Augmentation, LabelPairs, build_label_permutation
from keras_gesture.data.catalog import Catalog
from keras_gesture.data.loading import LabeledData, from_directory, read_catalog
from keras_gesture.training.distribute import is_in_strategy
from keras_gesture.training.network_training import fit_network
from keras_gesture.training.probe_training import fit_probe, select_modalities
from keras_gesture.training.video_set import remove_hands
from keras_gesture.utils.logging import logger
from keras_gesture.utils.progress import ProgressFunction, notify_progress, send_progress_to
from keras_gesture.utils.types import StrPath
from keras_gesture.utils.validation import check_choice
from keras_gesture.weights.pretrained import Weights, list_tags

_MAX_PROBE_SAMPLE_COUNT = 5000


def finetune(
    train: LabeledData,
    val: LabeledData | None = None,
    *,
    method: str = "auto",
    model: str | None = None,
    weights: Weights = "auto",
    frames: int | None = None,
    size: int | None = None,
    epochs: int | None = None,
    batch_size: int | None = None,
    learning_rate: float | None = None,
    modality_dropout: float = 0.0,
    folder: StrPath | None = None,
    seed: int = 0,
    modalities: Sequence[str] | None = None,
    flip: LabelPairs | None = None,
    skip_broken: bool = False,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    progress: ProgressFunction | None = None,
    **options: Any,
) -> keras.Model:
    """Trains a gesture classifier on labeled videos, with defaults that need no tuning.

    `kg.finetune("clips")` fits a linear probe. With `method="auto"`, any argument other than `val`,
    `seed`, `modalities`, `flip`, `skip_broken` and `progress` selects network training, as in the
    example.

    Args:
        train: A directory with one subdirectory per class, a CSV file, a packed dataset or a
            `Catalog`.
        val: Validation videos, in the same formats. They are only scored, and never used for model
            selection.
        method: `"probe"` fits a classifier to hand landmarks and to frozen GestureNet and
            ImageNet features. `"network"` trains all layers with Adam, a linear warmup and cosine
            decay. `"auto"` selects `"probe"`, except if a network argument is given, in the scope
            of a `tf.distribute` strategy, for over 5,000 videos, or for modalities other than RGB
            and depth.
        model: A name from `kg.applications.list_models()`. Defaults to `"DeformableResNet3D18"`,
            or to `"HandNet"` for landmarks alone.
        weights: The initial weights. `"auto"` uses the model's pretrained weights, if it has any,
            and `None` initializes randomly.
        frames: The number of frames per clip. Defaults to 8, or to the value of GestureNet, of
            HandNet or of a `clip` in `options`.
        size: The frame height and width in pixels. Defaults to the model's input size.
        epochs: Defaults to between 5 and 30, with fewer epochs for more videos.
        batch_size: Defaults to 8. `method="probe"` accepts it too.
        learning_rate: The peak learning rate. Defaults to 0.001.
        modality_dropout: Passed to `kg.applications.Fusion`, which is built if the data has more
            than one modality.
        folder: The run directory, for logs and checkpoints. An interrupted run resumes from it.
        seed: The seed for the data pipeline and for Keras's global random generators.
        modalities: The modalities to train on. Defaults to those of the files, to which the
            probe adds `"hands"` if it can track them. `["rgb"]` gives a model of pixels alone.
        flip: The label pairs that mirroring swaps, such as `[("left", "right")]`, or `[]` if it
            changes no label. If set, training also uses mirrored videos.
        skip_broken: Whether to skip unreadable videos with a warning instead of raising.
        callbacks: Additional Keras callbacks for network training.
        progress: Called as `progress(stage, completed, total)` in the calling thread, after each
            video or training step. `stage` is a short title, such as `"Extracting features"`. An
            exception that it raises cancels the training, and propagates to the caller.
        **options: Passed to `kg.data.from_directory`.

    Returns:
        The trained model. Its `method` attribute is `"probe"` or `"network"`. After `"probe"`, its
        `report` attribute is a `Report` on `val`, or else a cross-validation `Report` on `train`,
        or `None` if there are too few videos for that.

    Raises:
        ValueError: If `method="probe"` does not support the arguments or the data, if `folder`
            belongs to a different run, or if the loss diverges.

    Example:

    >>> kg.data.draw_strokes("clips", clips=1)
    >>> model = kg.finetune("clips", model="SqueezeNet3D", weights=None, size=32, epochs=1)
    >>> model.method, kg.class_names_of(model)
    ('network', ['down', 'left', 'right', 'up'])
    """
    check_choice("method", method, ("auto", "probe", "network"))
    inspect.signature(from_directory).bind(train, **options)  # Raises for an unknown keyword.
    optional: dict[str, Any] = {"model": model, "frames": frames, "size": size, "epochs": epochs}
    optional |= {"folder": folder, "batch_size": batch_size, "learning_rate": learning_rate}
    optional |= {"modality_dropout": modality_dropout or None, "callbacks": callbacks or None}
    options = {name: value for name, value in optional.items() if value is not None} | options
    options |= {} if weights == "auto" else {"weights": weights}
    train = read_catalog(train, ClipSpec(modalities=modalities).modalities if modalities else ())
    if method != "network":
        reason = _find_probe_limitation(train, modalities, options, method)
        if reason and method == "probe":
            raise ValueError(f"method='probe' does not support {reason}. Use method='network'.")
        method = "network" if reason else "probe"
        logger.info(f"Method: {method}" + (f", because of {reason}." if reason else "."))
    if flip is not None:
        build_label_permutation(flip, train.class_names)  # Raises before any video is read.
        augmentation = dataclasses.replace(options.get("augmentation") or Augmentation(), flip=flip)
        options |= {"flip": flip} if method == "probe" else {"augmentation": augmentation}
    if method == "probe":
        options.pop("batch_size", None)  # The probe's result does not depend on it.
    keras.utils.set_random_seed(seed)
    fit: Any = fit_probe if method == "probe" else fit_network
    options |= {"modalities": modalities, "seed": seed, "skip_broken": skip_broken}
    with send_progress_to(progress):
        notify_progress("Reading", 0, len(train.samples))
        result = fit(train, val, **options)
    result.method = method
    return result


def _find_probe_limitation(
    train: Catalog, modalities: Sequence[str] | None, options: dict[str, Any], method: str
) -> str | None:
    """Returns the reason why the linear probe cannot be used, or `None` if it can."""
    if names := [name for name in options if (name, method) != ("batch_size", "probe")]:
        return f"the argument `{names[0]}`"
    if is_in_strategy():
        return "a distribution strategy"
    modalities = select_modalities(train, modalities)
    if not list_tags("GestureNet", remove_hands(modalities)) or modalities == ("hands", "depth"):
        return f"the modalities {modalities}"
    is_large = method == "auto" and len(train.samples) > _MAX_PROBE_SAMPLE_COUNT
    return f"over {_MAX_PROBE_SAMPLE_COUNT:,} videos" if is_large else None
