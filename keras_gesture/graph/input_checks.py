"""Validates the data of `fit`, `evaluate` and `predict` against a model's metadata."""

import functools
import unicodedata
import warnings
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import keras
import numpy as np
from keras.layers import InputLayer

from keras_gesture import compat, metadata
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.modalities import get_modality_type, is_hands
from keras_gesture.utils.logging import logger

_SAMPLING_FIELDS = "sampling", "runs", "fps", "crop", "zoom"
_MAX_CHECKED_VALUES = 2**16
_BATCH_METHODS = "train_on_batch", "test_on_batch", "predict_on_batch"
_LIKE_HINT = "Load the dataset with `from_directory(..., like=model)`."
_input_layer_cache = weakref.WeakKeyDictionary[keras.Model, tuple[list[Any], bool]]()


def _is_float(array: Any) -> bool:
    return "float" in str(getattr(array, "dtype", ""))


def _find_sources(data: Any) -> Iterator[Any]:
    """Yields the `from_directory` datasets that `data` is, or is derived from."""
    if isinstance(getattr(data, "clip", None), ClipSpec):
        yield data
    elif hasattr(data, "element_spec") and hasattr(data, "take"):
        for parent in compat.list_input_datasets(data):
            yield from _find_sources(parent)


def _is_mapped(data: Any) -> bool:
    """Whether a user's `map` function may have changed the labels since `from_directory`."""
    parents = [] if hasattr(data, "clips") else compat.list_input_datasets(data)
    return "Map" in type(data).__name__ or any(map(_is_mapped, parents))


def _check_modalities(model: keras.Model, expected: ClipSpec, actual: ClipSpec) -> None:
    types = [sorted(map(get_modality_type, clip.modalities)) for clip in (expected, actual)]
    if len(types[0]) == len(types[1]) and types[0] != types[1]:
        raise ValueError(
            f"{model.name!r} expects the modalities {expected.modalities}. Received: a dataset "
            f"with {actual.modalities}. Build the model with `clip=train.clip`."
        )


def _adopt_sampling(model: keras.Model, data: Any, clip: ClipSpec) -> None:
    """Records the sampling of the training data, so that prediction samples in the same way."""
    changes = {name: getattr(clip, name) for name in _SAMPLING_FIELDS}
    spec = data.element_spec[0] if isinstance(data.element_spec, tuple) else data.element_spec
    shape = tuple(keras.tree.flatten(spec)[0].shape)[1:4]
    if len(shape) == 3 and None not in shape and None in model.inputs[0].shape[1:4]:
        changes |= {"frames": shape[0], "size": shape[1:]}
    current = metadata.clip_of(model)
    if (adopted := current.replace(**changes)) != current:
        metadata.replace_metadata(model, clip=adopted)
        logger.info(f"{model.name!r} now records the sampling of its training data: {changes}.")


def _check_sampling(model: keras.Model, expected: ClipSpec, actual: ClipSpec) -> None:
    for name in _SAMPLING_FIELDS:
        if getattr(expected, name) != getattr(actual, name):
            raise ValueError(
                f"{model.name!r} expects clips with {name}={getattr(expected, name)!r}. Received: "
                f"a dataset with {name}={getattr(actual, name)!r}. {_LIKE_HINT}"
            )


def _normalize_names(names: Sequence[str]) -> list[str]:
    return [unicodedata.normalize("NFC", name.strip()) for name in names]


def match_labels(model: keras.Model, data: Any, train: Any = None) -> Any:
    """Returns `data` with its labels indexed by the model's class names, or those of `train`."""
    for source in _find_sources(data):
        names = metadata.class_names_of(model) or getattr(train, "class_names", None)
        names = names or getattr(model, "training_class_names", None)
        actual = _normalize_names(source.class_names)
        if names and _normalize_names(names)[: len(actual)] != actual:
            if _is_mapped(data) and not {*actual} <= {*_normalize_names(names)}:
                continue  # The function maps the dataset's classes to other ones.
            if source is not data:
                raise ValueError(
                    f"{model.name!r} expects class_names={names}. Received: a transformed dataset "
                    f"with class_names={source.class_names}. {_LIKE_HINT}"
                )
            return data.with_classes(names)
    return data


def _get_float_batch(data: Any) -> Any:
    """Returns the inputs of `data` or its first batch; None if integer or unsafe to read."""
    if hasattr(data, "element_spec") and hasattr(data, "take"):
        specs = keras.utils.unpack_x_y_sample_weight(data.element_spec)[0]
        if not any(spec.dtype.is_floating for spec in keras.tree.flatten(specs)):
            return None
        if data.cardinality() == -2 and not list(_find_sources(data)):
            return None  # Unknown cardinality: it may be a generator that cannot restart.
        data = next(iter(data.take(1)), None)
    elif isinstance(data, keras.utils.PyDataset):
        data = data[0]
    else:
        return data
    return None if data is None else keras.utils.unpack_x_y_sample_weight(data)[0]


def _check_pixel_range(model: keras.Model, layers: list[Any], inputs: Any) -> None:
    """Raises if float clips are already normalized, or not in the model's units."""
    for layer in layers:
        clips: Any = inputs.get(layer.modality) if isinstance(inputs, dict) else inputs
        if (
            len(getattr(clips, "shape", ())) != 5
            or not _is_float(clips)
            or is_hands(layer.modality)
        ):
            continue
        if not isinstance(clips, np.ndarray):
            clips = keras.ops.convert_to_numpy(clips[:4])
        flat = clips.reshape(-1) if clips.flags.c_contiguous else clips.flat  # Neither copies.
        values = flat[:: clips.size // _MAX_CHECKED_VALUES | 1] if clips.size else np.zeros(1)
        low, high = float(values.min()), float(values.max())
        expected = layer.clip.ranges.get(layer.modality, (0, 255))
        is_sensor = get_modality_type(layer.modality) in ("depth", "infrared")
        # Bicubic resizing overshoots a little below zero.
        if low < -0.25 * abs(high) or (is_sensor and 0 < high < expected[0] / 10):
            message = (
                f"{model.name!r} expects raw {layer.modality} values from about {expected[0]:g} to "
                f"{expected[1]:g}, and normalizes them itself. Received: {low:.3g} to {high:.3g}."
            )
            # White noise, as in a smoke test, has no correct output, so it only warns.
            if np.diff(clips[0], axis=2).var() <= 1.5 * clips[0].var():
                raise ValueError(message)
            warnings.warn(message, stacklevel=4)


def _inspect_input_layers(model: keras.Model) -> tuple[list[Any], bool]:
    """Returns the `Preprocessing` layers, and whether no layer rescales the input before them.

    Listing the layers takes milliseconds, so the result is cached unless the model can change.
    """
    if result := _input_layer_cache.get(model):
        return result
    layers = (x for x in metadata.iterate_layers(model) if not isinstance(x, InputLayer))
    reads_raw_input = type(next(layers, None)).__name__ in ("Preprocessing", "ModalityDropout")
    result = metadata.list_preprocessing_layers(model), reads_raw_input
    if compat.get_functional(model) is model:
        _input_layer_cache[model] = result
    return result


def prepare_data(model: keras.Model, data: Any, *, is_training: bool = False) -> None:
    """Raises if `data` does not match `model`. Training data sets the model's sampling."""
    is_dataset = hasattr(data, "element_spec") or isinstance(data, keras.utils.PyDataset)
    has_floats = not is_dataset and any(map(_is_float, keras.tree.flatten(data)))
    layers, reads_raw_input = _inspect_input_layers(model)
    if not (is_dataset or has_floats) or not layers:
        return
    for source in _find_sources(data):
        _check_modalities(model, layers[0].clip, source.clip)
        if is_training:
            _adopt_sampling(model, data, source.clip)
            is_training = False
        _check_sampling(model, layers[0].clip, source.clip)
    if reads_raw_input:
        _check_pixel_range(model, layers, _get_float_batch(data))


def _call_with_checks(
    model: keras.Model, method: str, x: Any = None, *args: Any, **kwargs: Any
) -> Any:
    prepare_data(model, x, is_training=method == "fit")
    if method == "fit":  # For a model without class names, these define the label order.
        vars(model)["training_class_names"] = getattr(x, "class_names", None)
    if method in ("fit", "evaluate"):
        original, x = x, match_labels(model, x)
        if x is not original and kwargs.get("class_weight"):
            raise ValueError(
                f"`class_weight` is ambiguous: the model's class order differs. {_LIKE_HINT}"
            )
    if (validation := kwargs.get("validation_data")) is not None:
        prepare_data(model, validation[0] if isinstance(validation, tuple | list) else validation)
        kwargs["validation_data"] = match_labels(model, validation, next(_find_sources(x), None))
    return getattr(type(model), method)(model, x, *args, **kwargs)


def install_input_checks(model: keras.Model) -> None:
    """Makes `fit`, `evaluate`, `predict` and their `*_on_batch` variants validate their data."""
    for method in ("fit", "evaluate", "predict", *_BATCH_METHODS):
        checked = functools.partial(_call_with_checks, model, method)
        checked.__doc__ = getattr(type(model), method).__doc__
        setattr(model, method, checked)
