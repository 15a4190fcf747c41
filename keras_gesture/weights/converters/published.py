"""Converts published PyTorch checkpoints, adding the training settings that they do not store."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.metadata import WeightsOrigin
from keras_gesture.modalities import infer_modality
from keras_gesture.utils.types import StrPath
from keras_gesture.utils.validation import check_choice
from keras_gesture.weights.converters import torch_layout
from keras_gesture.weights.converters.torch_checkpoint import read_state_dict
from keras_gesture.weights.state_dict import HEAD, STEM, PretrainedWeights, WeightsError

CHECKPOINT_SUFFIXES = (".safetensors", ".pth", ".pt", ".tar")
_Tensors = Mapping[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class _Source:
    """The training settings of one publisher. `networks` is a regex for the networks published."""

    title: str
    networks: str
    mean: Sequence[float]
    std: Sequence[float]
    clip: ClipSpec
    bgr: bool = False


def _scale_to_255(*values: float) -> tuple[float, ...]:
    return tuple(255 * value for value in values)


def _read_labels(dataset: str) -> list[str]:
    return Path(__file__).with_name(f"{dataset}.txt").read_text().splitlines()[1:]


JESTER_LABELS = _read_labels("jester")
_ACTIVITYNET_STATS = (114.77, 107.74, 99.48), (1, 1, 1)
_KOPUKLU = "ResNe(t3D(18|50|101)|Xt)|Mobile|Shuffle|Squeeze", *_ACTIVITYNET_STATS
_CLIP = ClipSpec(16, 112, sampling="consecutive", crop="center")
SOURCES = {
    "hara2018": _Source("Hara et al., 2018", "ResNet|ResNeXt", *_ACTIVITYNET_STATS, _CLIP),
    "hara2020": _Source(
        "Kataoka, Hara et al., 2020",
        "ResNet",
        _scale_to_255(0.4345, 0.4051, 0.3775),
        _scale_to_255(0.2768, 0.2713, 0.2737),
        _CLIP,
    ),
    "kopuklu-kinetics": _Source("Köpüklü et al., Kinetics-600", *_KOPUKLU, _CLIP, bgr=True),
    # 16 frames at a stride of 2 span a whole Jester video, which has about 35.
    "kopuklu-jester": _Source("Köpüklü et al., Jester", *_KOPUKLU, _CLIP.replace(sampling="even")),
    "piergiaj": _Source(
        "piergiaj's I3D",
        "I3D",
        (127.5,) * 3,
        (127.5,) * 3,
        _CLIP.replace(frames=64, size=224, fps=25, zoom=224 / 256),
    ),
    "torchvision": _Source(
        "torchvision's r3d_18",
        "ResNet3D18",
        _scale_to_255(0.43216, 0.394666, 0.37645),
        _scale_to_255(0.22803, 0.22145, 0.216989),
        _CLIP.replace(fps=15, zoom=112 / 128),
    ),
}

# Keyed by a state dict key that is unique to the layout.
_LAYOUTS = {
    "Conv3d_1a_7x7.conv3d.weight": ("I3D", torch_layout.I3D),
    "features.1.conv.0.weight": ("MobileNet3DV2", torch_layout.MOBILENET),
    "features.4.squeeze.weight": ("SqueezeNet3D", torch_layout.SQUEEZENET),
    "features.0.banch1.0.weight": ("ShuffleNet3DV2", torch_layout.SHUFFLENET),
    "layer1.0.conv1.weight": ("ResNet", torch_layout.RESNET),
    "layer1.0.conv1.0.weight": ("ResNet", torch_layout.RESNET),
}
# For each source, a regex for its file names, and their class counts. A fine-tuned file can have
# any class count and any normalization, so both must match.
_PUBLISHED_FILES = {
    "kopuklu-jester": (r"jester", (27,)),
    "kopuklu-kinetics": (r"kinetics", (600,)),
    "hara2018": (r"kinetics", (400,)),
    # Kinetics-700, Moments in Time and STAIR Actions, alone and together.
    "hara2020": (r"r3d\d+_[kms]+_200ep", (700, 339, 100, 1039, 800, 439, 1139)),
}


def list_sources(network: str) -> list[str]:
    """Lists the sources that publish checkpoints of `network`."""
    return [name for name, source in SOURCES.items() if re.match(source.networks, network)]


def convert(
    path: StrPath, source: str | None = None, class_names: Sequence[str] | None = None
) -> PretrainedWeights:
    """Converts a published PyTorch checkpoint. PyTorch is not required.

    The architecture options, such as the width multiplier `alpha`, are inferred from the tensors.

    Args:
        path: A `.safetensors` file, or a `.pth` or `.pt` file from any PyTorch version.
        source: The code that trained it, which determines the normalization and pooling:
            `"hara2018"`, `"hara2020"`, `"kopuklu-kinetics"`, `"kopuklu-jester"`, `"piergiaj"` or
            `"torchvision"`. By default, it is inferred from the layers, file name and class count.
        class_names: The labels of the head, in order. They are built in for Jester, and for the
            Kinetics-400 checkpoints of I3D and torchvision.

    Returns:
        Weights to pass as a model's `weights` argument.

    Raises:
        FileNotFoundError: If `path` does not exist.
        WeightsError: If the file is corrupt, or its layout or source cannot be determined.

    Example:

    >>> weights = kg.weights.convert("jester_mobilenetv2_1.0x_RGB_16_best.pth")  # doctest: +SKIP
    >>> model = kg.applications.MobileNet3DV2(weights=weights)  # doctest: +SKIP
    """
    path = Path(path)
    state = _read_checkpoint(path)
    network, rules = next((_LAYOUTS[key] for key in _LAYOUTS if key in state), ("", ()))
    if not network:
        raise WeightsError(f"{path}: the layout is unknown. Its first keys are {[*state][:3]}.")
    tensors = torch_layout.convert_tensors(state, rules, str(path))
    if tensors.get(STEM, np.zeros(0)).ndim != 5:
        raise WeightsError(f"{path}: it has no 3D stem. Only video networks can be converted.")
    class_count = len(tensors.get(HEAD + "bias", ()))
    source = source or _infer_source(path, state, network, class_count)
    check_choice("source", source, SOURCES)
    settings, options = SOURCES[source], _infer_options(network, source, tensors)
    names = _get_published_labels(source, class_count) if class_names is None else class_names
    if names is not None and len(names) != class_count:
        raise WeightsError(f"{path} has {class_count} classes. Received: {len(names)} class names")

    channel_order = slice(None, None, -1 if settings.bgr else 1)
    tensors[STEM] = tensors[STEM][:, :, :, channel_order]
    mean, std = settings.mean[channel_order], settings.std[channel_order]
    clip = settings.clip.replace(modalities=infer_modality(tensors[STEM].shape[3]))
    if match := re.search(r"_RGB_(\d+)_", path.name):  # Köpüklü's names include the frame count.
        clip = clip.replace(frames=int(match[1]))
    network = _infer_resnet_name(path, tensors) if network == "ResNet" else network
    origins = (WeightsOrigin(f"{path.name} ({settings.title})"),)
    return PretrainedWeights(origins, network, tensors, options, mean, std, names, clip)


def _get_published_labels(source: str, class_count: int) -> Sequence[str] | None:
    if source in ("piergiaj", "torchvision") and class_count == 400:
        return _read_labels("kinetics400")
    is_jester = source == "kopuklu-jester" and class_count == len(JESTER_LABELS)
    return JESTER_LABELS if is_jester else None


def _read_checkpoint(path: Path) -> dict[str, np.ndarray]:
    from safetensors.numpy import load_file

    if not path.is_file():
        raise FileNotFoundError(f"{path}: there is no such checkpoint.")
    try:
        state = load_file(path) if path.suffix == ".safetensors" else read_state_dict(path)
    except Exception as error:  # The parsers raise many types for a corrupt file.
        raise WeightsError(f"{path}: the checkpoint cannot be read: {error}.") from error
    return {key.removeprefix("state_dict.").removeprefix("module."): v for key, v in state.items()}


def _infer_source(path: Path, state: _Tensors, network: str, class_count: int) -> str:
    if network == "I3D" or "stem.0.weight" in state:
        return "piergiaj" if network == "I3D" else "torchvision"
    for source, (pattern, class_counts) in _PUBLISHED_FILES.items():
        is_candidate = class_count in class_counts and (network == "ResNet" or "hara" not in source)
        if is_candidate and re.search(pattern, path.name.lower()):
            return source
    raise WeightsError(
        f"{path}: no published file has this name, these layers and {class_count} classes, so its "
        "normalization is unknown. Specify the source with `kg.weights.convert(path, source)` or "
        f"`keras-gesture convert --source`: {', '.join(SOURCES)}."
    )


def _infer_options(network: str, source: str, tensors: _Tensors) -> dict[str, Any]:
    if network in ("MobileNet3DV2", "ShuffleNet3DV2"):
        return {} if (alpha := _infer_alpha(network, tensors)) == 1 else {"alpha": alpha}
    if network != "ResNet":
        return {"pair_steps": True} if network == "I3D" else {}
    return {
        "stem_size": list(tensors[STEM].shape[:3]),
        "pool_strides": None if source == "torchvision" else 2,
        "shortcut": "B" if any("shortcut" in name for name in tensors) else "A",
    }


def _infer_alpha(network: str, tensors: _Tensors) -> float:
    """Returns the width multiplier, from the input channel count of the top convolution.

    If that is missing or unknown, returns 1, so that loading reports the mismatched tensors.
    """
    if "top/kernel" not in tensors:
        return 1
    channels = tensors["top/kernel"].shape[-2]
    if network == "ShuffleNet3DV2":
        return {128: 0.25, 192: 0.5, 704: 1.5, 976: 2.0}.get(channels, 1)
    # MobileNet has int(320 * alpha) channels, which at most one `alpha` of two decimals gives.
    alpha = math.ceil(100 * channels / 320) / 100
    return alpha if int(320 * alpha) == channels else channels / 320


def _infer_resnet_name(path: Path, tensors: _Tensors) -> str:
    depth = len({name.split("_")[1] for name in tensors if name.startswith("conv4_")})
    shape = tensors.get("conv2_1_b/kernel", np.zeros((1,) * 5)).shape
    bottleneck_type = "grouped" if shape[-2] < shape[-1] else "bottleneck"
    block_type = bottleneck_type if "conv2_1_c/kernel" in tensors else "basic"
    names = {
        ("basic", 2): "ResNet3D18",
        ("basic", 6): "ResNet3D34",
        ("bottleneck", 6): "ResNet3D50",
        ("bottleneck", 23): "ResNet3D101",
        ("grouped", 23): "ResNeXt3D101",
    }
    if (block_type, depth) not in names:
        raise WeightsError(
            f"{path}: conv4 has {depth} {block_type} blocks, unlike any of {[*names.values()]}."
        )
    return names[block_type, depth]
