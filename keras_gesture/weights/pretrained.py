"""The registry of pretrained weights, and the resolution of the `weights` argument."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras

from keras_gesture.layers.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from keras_gesture.metadata import WeightsOrigin
from keras_gesture.utils.types import StrPath
from keras_gesture.weights.converters import torch_layout
from keras_gesture.weights.converters.published import CHECKPOINT_SUFFIXES, convert, list_sources
from keras_gesture.weights.hub import HubFile, load_from_hub
from keras_gesture.weights.serialization import load_model
from keras_gesture.weights.state_dict import PretrainedWeights, WeightsError

type Weights = StrPath | keras.Model | PretrainedWeights | None

BUNDLED_DIRECTORY = Path(__file__).with_name("gesturenet")
FILE_SUFFIXES = ".keras", *CHECKPOINT_SUFFIXES


@dataclasses.dataclass(frozen=True)
class PretrainedConfig:
    """One set of weights for one network.

    Args:
        source: A timm checkpoint of the 2D network; or a saved model, as a path or as
            `"hf://owner/repo@commit"`.
        modalities: The input modalities.
        layout: For a timm checkpoint, the rules that rename its tensors.
        mean: For a timm checkpoint, the per-channel input mean, on a scale of 0 to 255.
        std: For a timm checkpoint, the per-channel standard deviation, on the same scale.
    """

    source: HubFile | StrPath
    modalities: Sequence[str] = ("rgb",)
    layout: Sequence[torch_layout.Rule] = ()
    mean: Sequence[float] = IMAGENET_MEAN
    std: Sequence[float] = IMAGENET_STD


def _create_timm_config(name: str, revision: str, sha256: str, **fields: Any) -> PretrainedConfig:
    file = HubFile(f"timm/{name}", "model.safetensors", revision, sha256)
    return PretrainedConfig(file, **fields)


# Keyed by "network.tag". A network's first tag is its default. See also `WEIGHT_INDEX`.
PRETRAINED_CONFIGS = {
    "GestureNet.rgb": PretrainedConfig(BUNDLED_DIRECTORY / "rgb.keras"),
    "GestureNet.depth": PretrainedConfig(BUNDLED_DIRECTORY / "depth.keras", ("depth",)),
    "GestureNet.rgbd": PretrainedConfig(BUNDLED_DIRECTORY / "rgbd.keras", ("rgb", "depth")),
    "HandNet.gestures": PretrainedConfig(BUNDLED_DIRECTORY / "hands.keras", ("hands",)),
    "ResNet3D18.imagenet": _create_timm_config(
        "resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        layout=torch_layout.RESNET,
    ),
    "ResNet3D34.imagenet": _create_timm_config(
        "resnet34.a1_in1k",
        "0e8757122c4c09b15fb9300c0fd09b3fe89e28bf",
        "829a220f9529d2b1ffdc8719d3273463001e0daf411eaf1916865d9db62c0ed2",
        layout=torch_layout.RESNET,
    ),
    "ResNet3D50.imagenet": _create_timm_config(
        "resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        layout=torch_layout.RESNET,
    ),
    "MobileNet3DV2.imagenet": _create_timm_config(
        "mobilenetv2_100.ra_in1k",
        "5afa12513b048c79b9147a5d210e9bdc50035481",
        "55ea4fb3a96010b933710ebf44fc965b070d5cd054d3f35e44f2d1320b4a714e",
        layout=torch_layout.TIMM_MOBILENET,
    ),
    "InceptionResNet3DV2.imagenet": _create_timm_config(
        "inception_resnet_v2.tf_in1k",
        "836b07d7d599da247de92f148c7a07fda18afced",
        "dbea26b13a5fc8351919fed6a94222c0577ce324b2765fd081a798f837ca9d72",
        layout=torch_layout.TIMM_INCEPTION_RESNET,
        mean=(127.5,) * 3,
        std=(127.5,) * 3,
    ),
}


def list_tags(network: str, modalities: Sequence[str] | None = None) -> list[str]:
    """Lists the tags of a network's weights, optionally only those for exactly `modalities`."""
    return [
        name.partition(".")[2]
        for name, config in PRETRAINED_CONFIGS.items()
        if name.startswith(f"{network}.") and modalities in (None, config.modalities)
    ]


def describe_weights(network: str) -> str:
    """Returns a Markdown list of the weights available for `network`, for its docstring."""
    items = []
    for tag in list_tags(network):
        name, config = f"{network}.{tag}", PRETRAINED_CONFIGS[f"{network}.{tag}"]
        usage = f'weights="{tag}"' if len(config.modalities) == 1 else f'load("{name}")'
        if isinstance(config.source, HubFile):
            items.append(f"`{usage}`: downloaded from `{config.source.repo}` and inflated to 3D.")
        else:
            items.append(f"`{usage}`: trained for {' and '.join(config.modalities)} input.")
    items = items or ["None are bundled or downloaded."]
    if sources := ", ".join(list_sources(network)):
        items.append(f"`kg.weights.convert` reads local checkpoints from:\n  {sources}.")
    return "\n- ".join(["Pretrained weights:\n", *items])


def _load_timm_weights(network: str, config: PretrainedConfig, file: HubFile) -> PretrainedWeights:
    from safetensors.numpy import load_file

    origin, state_dict = WeightsOrigin(f"ImageNet ({file})"), load_file(file.fetch())
    tensors = torch_layout.convert_tensors(state_dict, config.layout, origin.description)
    return PretrainedWeights((origin,), network, tensors, mean=config.mean, std=config.std)


def load_source(source: StrPath, **hub_options: Any) -> keras.Model | PretrainedWeights:
    """Loads a key of `PRETRAINED_CONFIGS`, a Hub address, a checkpoint or a `.keras` file."""
    if config := PRETRAINED_CONFIGS.get(str(source)):
        if isinstance(config.source, HubFile):
            return _load_timm_weights(str(source).partition(".")[0], config, config.source)
        source = config.source
    if str(source).startswith("hf://"):
        return load_from_hub(str(source), **hub_options)
    return convert(source) if Path(source).suffix in CHECKPOINT_SUFFIXES else load_model(source)


def resolve_weights(
    weights: Weights, network: str, inflation: str = "auto"
) -> PretrainedWeights | None:
    """Loads the tensors that a `weights` argument refers to, and checks their `network`."""
    name, tags = None, list_tags(network)
    if isinstance(weights, str | os.PathLike):
        if weights in tags:
            weights = name = f"{network}.{weights}"
        elif str(weights).startswith("hf://"):
            name = str(weights)
        elif Path(weights).suffix in FILE_SUFFIXES:
            name = Path(weights).name
        else:
            tags = [x for x in tags if len(PRETRAINED_CONFIGS[f"{network}.{x}"].modalities) == 1]
            raise WeightsError(
                f"`weights` for {network} must be {', '.join(map(repr, [None, *tags]))}, a model, "
                f"hf://owner/repo, or a .keras, .safetensors or .pth file. Received: {weights=}"
            )
        weights = load_source(weights)
    result: Any = weights
    if isinstance(weights, keras.Model):
        result = PretrainedWeights.from_model(weights, name)
    if result and result.network != network:
        raise WeightsError(f"{result.origin}: the weights are for {result.network}, not {network}.")
    return result and dataclasses.replace(result, inflation=inflation)
