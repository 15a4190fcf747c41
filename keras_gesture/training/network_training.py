"""Fine-tuning of all layers of a network."""

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import keras

from keras_gesture import applications
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.loading import (
    LabeledData,
    infer_clip_spec,
    load_train_and_val,
    read_catalog,
)
from keras_gesture.metadata import clip_of
from keras_gesture.modalities import get_modality_type, is_hands
from keras_gesture.training.checkpoint import get_run_inflation, lock_run_directory
from keras_gesture.training.loop import fit_model
from keras_gesture.training.optimizers import Adam
from keras_gesture.utils.types import StrPath
from keras_gesture.utils.validation import check_integer
from keras_gesture.weights.pretrained import Weights, list_tags

_PIXEL_MODEL, _HAND_MODEL = "DeformableResNet3D18", "HandNet"
_DEFAULT_FRAME_COUNT = 8
_DEFAULT_EXAMPLE_COUNT = 2400  # Summed over all epochs; sets the default epoch count.


def _select_weights(network: str, modalities: Sequence[str]) -> Any:
    """Returns each modality's pretrained tag, or a single tag if all match, to load it once."""
    tags = {}
    for modality in modalities:
        name = _HAND_MODEL if is_hands(modality) else network
        candidates = list_tags(name, (get_modality_type(modality),)) or list_tags(name)
        tags[modality] = next(iter(candidates), None)
    return tags if len(set(tags.values())) > 1 else tags[modalities[0]]


def _get_requested_modalities(options: Mapping[str, Any]) -> Sequence[str]:
    """Returns the modalities that the options of `from_directory` select, if any."""
    if modalities := options.get("modalities"):
        return ClipSpec(modalities=modalities).modalities
    if (like := options.get("like")) is not None:
        return (clip_of(like) if isinstance(like, keras.Model) else like.clip).modalities
    return clip.modalities if (clip := options.get("clip")) else ()


def _build_optimizer(learning_rate: float, step_count: int) -> Adam:
    """Returns Adam with a linear warmup over the first tenth of the steps, then cosine decay."""
    warmup = step_count // 10
    schedule = keras.optimizers.schedules.CosineDecay(
        learning_rate / 10, step_count - warmup, warmup_target=learning_rate, warmup_steps=warmup
    )
    return Adam(schedule)


def fit_network(
    train: LabeledData,
    val: LabeledData | None,
    *,
    model: str | None = None,
    weights: Weights = "auto",
    epochs: int | None = None,
    learning_rate: float = 1e-3,
    modality_dropout: float = 0.0,
    folder: StrPath | None = None,
    callbacks: Sequence[keras.callbacks.Callback] = (),
    **options: Any,
) -> keras.Model:
    """Implements `finetune(method="network")`. See `finetune` for the arguments."""
    modalities = _get_requested_modalities(options)
    if model is None:
        modalities = modalities or infer_clip_spec(read_catalog(train)).modalities
        model = _HAND_MODEL if all(map(is_hands, modalities)) else _PIXEL_MODEL
    build_model: Any = applications.get(model)
    network = build_model.network
    if network.takes_hands and not modalities:
        options["modalities"] = network.clip.modalities
    if epochs is not None:
        check_integer("epochs", epochs)
    if not learning_rate > 0:
        raise ValueError(f"`learning_rate` must be > 0. Received: learning_rate={learning_rate}")
    if not (options.get("clip") or "like" in options):
        frames = _DEFAULT_FRAME_COUNT if network.clip == ClipSpec() else network.clip.frames
        options = {"frames": frames, "size": network.clip.size} | options
        if any(map(is_hands, modalities)) and not network.takes_hands:
            hand_frames = applications.get(_HAND_MODEL).network.clip.frames
            options["clip"] = ClipSpec(modalities=modalities, hand_frames=hand_frames)
    train_set, val_set = load_train_and_val(train, val, **options)
    clip = train_set.clip
    if len(clip.modalities) > 1:
        build_model = partial(applications.Fusion, build_model, modality_dropout=modality_dropout)
    result = build_model(
        weights=_select_weights(network.name, clip.modalities) if weights == "auto" else weights,
        classes=train_set.class_names,
        clip=clip,
        inflation=get_run_inflation(folder),
    )
    epochs = epochs or min(max(math.ceil(_DEFAULT_EXAMPLE_COUNT / len(train_set.clips)), 5), 30)
    directory = None if folder is None else Path(folder)
    recipe = {"epochs": epochs, "rate": learning_rate}
    file = weights if isinstance(weights, str | Path) and Path(weights).is_file() else None
    lock = directory and lock_run_directory(directory, result, train_set, val_set, recipe, file)
    with lock or nullcontext():
        fit_model(
            result,
            train_set,
            val_set,
            build_optimizer=partial(_build_optimizer, learning_rate, epochs * len(train_set)),
            epochs=epochs,
            directory=directory,
            callbacks=callbacks,
        )
    return result
