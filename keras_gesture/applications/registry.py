"""The registry of model constructors."""

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_gesture.applications.application import Application
from keras_gesture.applications.network import Network
from keras_gesture.metadata import clip_of, iterate_layers, list_preprocessing_layers
from keras_gesture.utils.types import StrPath
from keras_gesture.weight_index import ALIASES, matches_any_pattern
from keras_gesture.weights.pretrained import FILE_SUFFIXES, list_tags, load_source

_APPLICATIONS: dict[str, Application] = {}


def register(network: Network, deformable: bool = False) -> Application:
    """Registers and returns the constructor of `network`, or of its deformable variant."""
    application = Application(network, deformable)
    _APPLICATIONS[application.__name__] = application
    return application


def get(name: str) -> Application:
    """Returns the constructor of a model.

    Args:
        name: A name from `list_models()`; case-insensitive.

    Raises:
        ValueError: If no model has this name.

    Example:

    >>> kg.applications.get("i3d") is kg.applications.I3D
    True
    """
    for registered_name, application in _APPLICATIONS.items():
        if registered_name.lower() == name.lower():
            return application
    raise ValueError(f"There is no model named {name!r}. Available: {', '.join(list_models())}")


def list_models(
    filter: str | Sequence[str] = "*",
    pretrained: bool = False,
    *,
    exclude_filters: str | Sequence[str] = (),
) -> list[str]:
    """Lists the model names.

    Args:
        filter: A case-insensitive wildcard pattern that the names must match, or a list of which
            they must match one.
        pretrained: Whether to list the pretrained weights instead, as `"model.tag"`.
        exclude_filters: One or more patterns for the names to omit.

    Returns:
        The matching names, in order of registration.

    Example:

    >>> kg.applications.list_models("*mobile*", pretrained=True)
    ['MobileNet3DV2.imagenet']
    >>> kg.applications.list_models(["*18", "*34"], exclude_filters="deformable*")
    ['ResNet3D18', 'ResNet3D34']
    """
    included = _parse_patterns("filter", filter) or ["*"]
    excluded = _parse_patterns("exclude_filters", exclude_filters)
    names = list(_APPLICATIONS)
    if pretrained:
        names = [f"{name}.{tag}" for name in names for tag in list_tags(get(name).network.name)]
    return [
        name
        for name in names
        if matches_any_pattern(name, included) and not matches_any_pattern(name, excluded)
    ]


def _parse_patterns(name: str, value: Any) -> list[str]:
    patterns = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise TypeError(
            f"`{name}` must be a pattern such as '*resnet*', or a list. Received: {name}={value!r}"
        )
    return [pattern for pattern in patterns if pattern]


def load(source: StrPath, **hub_options: Any) -> keras.Model:
    """Loads a trained model. No code from the source is executed.

    Args:
        source: A `.keras` file; `"hf://owner/repo"`, optionally with `@revision`; a checkpoint
            that `kg.weights.convert` reads; or a name from `list_models(pretrained=True)`. A name
            without a tag selects the model's default weights, and `"gesturenet.hands"` is
            `"HandNet.gestures"`.
        **hub_options: `revision`, `token`, `cache_dir` and `local_files_only`, as in
            `huggingface_hub`. They require an `hf://` source.

    Returns:
        The uncompiled model.

    Raises:
        FileNotFoundError: If the file does not exist.
        ValueError: If `source` is not recognized.
        WeightsError: If the model cannot be downloaded or read.

    Example:

    >>> kg.applications.ResNet3D18(classes=["wave", "push"]).save("gestures.keras")
    >>> kg.class_names_of(kg.applications.load("gestures.keras"))
    ['wave', 'push']
    """
    path, source, application = Path(source), str(source), None
    if hub_options and not source.startswith("hf://"):
        raise ValueError(f"`source` must be hf://... to use {[*hub_options]}. Received: {source=}")
    pattern = glob.escape(ALIASES.get(source.lower(), source)) or "?"
    if matches := list_models(pattern, pretrained=True):
        name, _, tag = matches[0].partition(".")
        application = get(name)
        source = f"{application.network.name}.{tag}"
    elif not (path.exists() or path.suffix in FILE_SUFFIXES or "://" in source):
        names = ", ".join([*list_models(pretrained=True), *ALIASES])
        raise ValueError(f"`source` must be a model file or one of {names}. Received: {source=}")
    loaded = load_source(source, **hub_options)
    if isinstance(loaded, keras.Model):
        return loaded
    return (application or get(loaded.network))(weights=loaded)


def find_network(model: keras.Model) -> Network | None:
    """Returns the registered architecture that `model` was built from, or `None`."""
    names = (layer.metadata.network for layer in list_preprocessing_layers(model))
    application = _APPLICATIONS.get(next(names, ""))
    return application.network if application else None


def get_endpoint(model: keras.Model, endpoint: str) -> Any:
    """Returns the layer that the model's architecture declares for `endpoint`, or `None`."""
    network = find_network(model)
    if not (name := network and network.endpoints.get(endpoint)):
        return None
    names = name, f"{clip_of(model).modalities[0]}_{name}"  # Fused models prefix the modality.
    return next((layer for layer in iterate_layers(model) if layer.name in names), None)
