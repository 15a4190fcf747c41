"""Maps PyTorch module names and axis orders to those of the Keras models."""

import re
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from keras_gesture.weights.state_dict import WeightsError

# A regex for a PyTorch module name, and the Keras layer name: a template or a function of the
# match. If the regex's `norm` group matches, "_bn" is appended.
Rule = tuple[str, str | Callable[[re.Match[str]], str]]

_MOBILENET_CONVS = "expand", "depthwise", "project"
_CONV_PARAMETERS = {"weight": "kernel", "bias": "bias"}
_NORM_PARAMETERS = {
    "weight": "gamma",
    "bias": "beta",
    "running_mean": "moving_mean",
    "running_var": "moving_variance",
}
# The children of a module that wraps a convolution and its batch norm, by index and by name.
_INDEXED = r"\.(?:0|(?P<norm>1))"
_CONV3D = r"\.(?:conv3d|(?P<norm>bn))"
_CONV = r"\.(?:conv|(?P<norm>bn))"


def _get_resnet_name(match: re.Match[str]) -> str:
    suffix = "abc"[int(match["conv"]) - 1] if match["conv"] else "shortcut"
    return f"conv{int(match[1]) + 1}_{int(match[2]) + 1}_{suffix}"


RESNET: Sequence[Rule] = (
    (r"conv1|stem\.0", "stem"),
    (r"bn1|stem\.1", "stem_bn"),
    (r"layer(\d)\.(\d+)\.(?:conv|(?P<norm>bn))(?P<conv>[123])", _get_resnet_name),
    # Shortcuts, and all convolutions of torchvision's video models, are in a Sequential.
    (r"layer(\d)\.(\d+)\.(?:conv(?P<conv>[123])|downsample)" + _INDEXED, _get_resnet_name),
    ("fc", "logits"),
)

I3D: Sequence[Rule] = (
    ("Conv3d_1a_7x7" + _CONV3D, "stem"),
    (r"Conv3d_(2[bc])_\dx\d" + _CONV3D, r"conv\1"),
    (r"Mixed_(\w+)\.(b\w+)" + _CONV3D, r"mixed_\1_\2"),
    (r"logits\.conv3d", "logits"),
)

# Köpüklü's blocks are flat (convolution, norm, activation) triples. Block 1 has no expansion.
MOBILENET: Sequence[Rule] = (
    (r"features\.0" + _INDEXED, "stem"),
    (r"features\.18" + _INDEXED, "top"),
    (r"features\.1\.conv\.(?:0|(?P<norm>1))", "unit1_depthwise"),
    (r"features\.1\.conv\.(?:3|(?P<norm>4))", "unit1_project"),
    (r"features\.(\d+)\.conv\.(?:0|(?P<norm>1))", r"unit\1_expand"),
    (r"features\.(\d+)\.conv\.(?:3|(?P<norm>4))", r"unit\1_depthwise"),
    (r"features\.(\d+)\.conv\.(?:6|(?P<norm>7))", r"unit\1_project"),
    (r"classifier\.1", "logits"),
)

SQUEEZENET: Sequence[Rule] = (
    ("features" + _INDEXED, "stem"),
    (
        r"features\.(4|5|7|8|10|11|13|14)\.(squeeze|expand1|expand3)(?:x[13])?(?P<norm>_bn)?",
        lambda match: f"fire{(2 * int(match[1]) - 4) // 3}_{match[2]}",
    ),
    (r"classifier\.1", "logits"),
)


def _create_shufflenet_rule(branch: int, index: int, suffix: str) -> Rule:
    """Returns the rule for one convolution and its norm. The checkpoints misspell "branch"."""
    pattern = rf"features\.(\d+)\.banch{branch}\.(?:{index}|(?P<norm>{index + 1}))"
    return pattern, lambda match: f"unit{int(match[1]) + 1}_{suffix}"


SHUFFLENET: Sequence[Rule] = (
    ("conv1" + _INDEXED, "stem"),
    ("conv_last" + _INDEXED, "top"),
    _create_shufflenet_rule(1, 0, "left_depthwise"),
    _create_shufflenet_rule(1, 2, "left_project"),
    _create_shufflenet_rule(2, 0, "right_expand"),
    _create_shufflenet_rule(2, 3, "right_depthwise"),
    _create_shufflenet_rule(2, 5, "right_project"),
    (r"classifier\.1", "logits"),
)


def _get_timm_mobilenet_name(match: re.Match[str]) -> str:
    stage, modules = int(match[1]), ("conv_pw", "bn1", "conv_dw", "bn2", "conv_pwl", "bn3")
    if stage == 0:  # The first block has no expansion.
        modules = ("", "", "conv_dw", "bn1", "conv_pw", "bn2")
    block = (1, 2, 4, 7, 11, 14, 17)[stage] + int(match[2])
    return f"unit{block}_{_MOBILENET_CONVS[modules.index(match[3]) // 2]}"


TIMM_MOBILENET: Sequence[Rule] = (
    *(("conv_stem", "stem"), ("bn1", "stem_bn"), ("conv_head", "top"), ("bn2", "top_bn")),
    (r"blocks\.([0-6])\.(\d)\.((?P<norm>bn)?\w+)", _get_timm_mobilenet_name),
    ("classifier", "logits"),
)


def _get_inception_block_name(name: str) -> str:
    if match := re.fullmatch(r"repeat(?:_(\d))?\.(\d+)", name):
        return f"{'abc'[int(match[1] or 0)]}{int(match[2]) + 1}"
    return {"mixed_5b": "mixed", "mixed_6a": "reduce_a", "mixed_7a": "reduce_b"}.get(name, "c10")


TIMM_INCEPTION_RESNET: Sequence[Rule] = (
    ("conv2d_1a" + _CONV, "stem"),
    ("conv2d_7b" + _CONV, "top"),
    (r"conv2d_(\d[ab])" + _CONV, r"conv\1"),
    (r"mixed_5b\.branch3\.1" + _CONV, "mixed_b3a"),
    (
        r"(.+)\.branch(\d)(?:\.(\d))?" + _CONV,
        lambda m: f"{_get_inception_block_name(m[1])}_b{m[2]}{'abc'[int(m[3] or 0)]}",
    ),
    (r"(.+)\.conv2d", lambda match: f"{_get_inception_block_name(match[1])}_up"),
    ("classif", "logits"),
)


def convert_tensors(
    state_dict: Mapping[str, np.ndarray], rules: Sequence[Rule], origin: str
) -> dict[str, np.ndarray]:
    """Renames and transposes a PyTorch state dict. `origin` names it in error messages."""
    tensors = {}
    for key, value in state_dict.items():
        module, _, parameter = key.rpartition(".")
        if parameter == "num_batches_tracked":
            continue
        layer = _get_layer_name(module, rules)
        parameters = _NORM_PARAMETERS if layer.endswith("_bn") else _CONV_PARAMETERS
        if not layer or parameter not in parameters:
            raise WeightsError(f"{origin} has an unexpected tensor: {key}")
        if (name := f"{layer}/{parameters[parameter]}") in tensors:
            raise WeightsError(f"{origin} has a duplicate tensor for {name}: {key}")
        if value.ndim >= 2:  # (out, in, *kernel_size) becomes (*kernel_size, in, out).
            value = value.transpose(*range(2, value.ndim), 1, 0)
        tensors[name] = value.astype("float32", copy=False)
    return tensors


def _get_layer_name(module: str, rules: Sequence[Rule]) -> str:
    """Applies the first rule that matches `module`. Returns `""` if none does."""
    for pattern, template in rules:
        if match := re.fullmatch(pattern, module):
            name = template(match) if callable(template) else match.expand(template)
            return f"{name}_bn" if match.groupdict().get("norm") else name
    return ""
