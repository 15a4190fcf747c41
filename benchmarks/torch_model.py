"""Rebuilds a Keras model from the output of `speed_keras.write_model` as channels-last PyTorch.

Each layer maps to the idiomatic PyTorch module. This file does not import Keras, so it also runs in
tvdcn's environment.
"""

import functools
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.zoo_torch import CTFB

Layer = dict[str, Any]  # An entry of `layers` in graph.json.


class _Lambda(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.forward = function


def _load_weights(module: nn.Module, arrays: Sequence[np.ndarray]) -> nn.Module:
    """Copies Keras weights, which are in `state_dict` order, into `module`."""
    targets = [tensor for tensor in module.state_dict().values() if tensor.ndim]
    for target, array in zip(targets, arrays, strict=True):
        source = torch.from_numpy(array)
        if source.ndim > 1:
            source = source.movedim((-1, -2), (0, 1))
        target.copy_(source.reshape(target.shape))
    return module


def _compute_padding(layer: Layer, size: Sequence[int]) -> list[tuple[int, int]]:
    padding, strides = layer["config"]["padding"], layer["config"]["strides"]
    if padding != "same":
        return [(n, n) for n in ([0] * 3 if padding == "valid" else padding)]
    axes = zip(layer["shape"][1:4], size, strides, strict=True)
    totals = [max(k - 1 - (n - 1) % stride, 0) for n, k, stride in axes]
    return [(total // 2, total - total // 2) for total in totals]


class _DeformableConv(nn.Module):
    def __init__(self, conv: nn.Conv3d, gain: float) -> None:
        super().__init__()
        self.conv, self.gain = conv, gain
        strides: Any = conv.stride
        self.offsets = nn.Conv3d(conv.in_channels, 3 * conv.weight[0, 0].numel(), 3, strides, 1)

    def forward(self, x: Tensor) -> Tensor:
        from tvdcn.ops import deform_conv3d

        conv, offsets = self.conv, self.offsets(x * self.gain).contiguous()
        mask, bias = None, conv.bias
        if self.training:  # tvdcn's backward pass fails without a mask and a bias.
            mask = torch.ones_like(offsets[:, ::3])
            bias = torch.zeros(conv.out_channels) if bias is None else bias
        geometry = conv.stride, conv.padding, conv.dilation, conv.groups
        y = deform_conv3d(x.contiguous(), conv.weight.contiguous(), offsets, mask, bias, *geometry)
        return y.contiguous(memory_format=torch.channels_last_3d)


def _build_conv(layer: Layer) -> nn.Module:
    config = layer["config"]
    pads = _compute_padding(layer, config["kernel_size"])
    symmetric = all(before == after for before, after in pads)
    conv = nn.Conv3d(
        layer["shape"][4],
        config["filters"],
        config["kernel_size"],
        config["strides"],
        (pads[0][0], pads[1][0], pads[2][0]) if symmetric else 0,
        groups=config["groups"],
        bias=config["use_bias"],
    )
    if "offset_gain" in config:
        return _DeformableConv(conv, config["offset_gain"])
    padding: Any = sum(pads[::-1], ())
    return conv if symmetric else nn.Sequential(nn.ZeroPad3d(padding), conv)


def _build_pool(factory: Callable[..., nn.Module], layer: Layer) -> nn.Module:
    """Emulates asymmetric SAME padding with `ceil_mode`, which avoids a padded copy."""
    size, pads = layer["config"]["pool_size"], _compute_padding(layer, layer["config"]["pool_size"])
    ceil_mode = any(before != after for before, after in pads)
    return factory(
        size, layer["config"]["strides"], [before for before, _ in pads], ceil_mode=ceil_mode
    )


def _build_preprocessing(layer: Layer) -> nn.Module:
    mean, std = (torch.tensor(layer["config"][name]) for name in ("mean", "std"))

    def normalize(clips: Tensor) -> Tensor:
        x = clips.float()
        if layer["config"]["modality"] == "depth":
            high = x.amax((1, 2, 3, 4), keepdim=True)
            low = torch.where(x > 0, x, high).amin((1, 2, 3, 4), keepdim=True)
            x = torch.where(x > 0, 255 * (high - x) / (high - low), 0)
        return ((x - mean) / std).movedim(-1, 1)

    return _Lambda(normalize)


def _build_dense(layer: Layer) -> nn.Module:
    activations = {"linear": nn.Identity, "relu": nn.ReLU, "sigmoid": nn.Sigmoid}
    linear = nn.Linear(layer["shape"][1], layer["config"]["units"])
    return nn.Sequential(linear, activations[layer["config"]["activation"]]())


class _ChannelsFirstCTFB(CTFB):
    def forward(self, *maps: Tensor) -> Tensor:
        return super().forward(*(x.movedim(1, -1) for x in maps)).movedim(-1, 1)


def _interleave(*maps: Tensor) -> Tensor:
    return torch.stack([x.movedim(1, -1) for x in maps], -1).flatten(-2).movedim(-1, 1)


def _build_relu(layer: Layer) -> nn.Module:
    return (nn.ReLU6 if layer["config"]["max_value"] else nn.ReLU)(inplace=True)


_BUILDERS: dict[str, Callable[[Layer], nn.Module]] = {
    "Add": lambda _: _Lambda(torch.add),
    "Average": lambda _: _Lambda(lambda *maps: sum(maps[1:], maps[0]) / len(maps)),
    "AveragePooling3D": functools.partial(
        _build_pool, functools.partial(nn.AvgPool3d, count_include_pad=False)
    ),
    "BatchNormalization": lambda x: nn.BatchNorm3d(x["shape"][4], x["config"]["epsilon"]),
    "CTFB": lambda x: _ChannelsFirstCTFB(x["shape"][4], x["config"]["heads"], len(x["inputs"])),
    "Concatenate": lambda _: _Lambda(lambda *maps: torch.cat(maps, 1)),
    "DeformableConv3D": _build_conv,
    "Dense": _build_dense,
    "Dropout": lambda x: nn.Dropout(x["config"]["rate"]),
    "Flatten": lambda _: _Lambda(lambda x: x.movedim(1, -1).flatten(1)),
    "GlobalAveragePooling3D": lambda _: _Lambda(lambda x: x.mean((2, 3, 4))),
    "GroupedConv3D": _build_conv,
    "Halves": lambda _: _Lambda(lambda x: x.chunk(2, 1)),
    "Interleave": lambda _: _Lambda(_interleave),
    "Labels": lambda _: nn.Identity(),
    "MaxPooling3D": functools.partial(_build_pool, nn.MaxPool3d),
    "MeanOfSoftmaxes": lambda _: _Lambda(
        lambda *logits: F.log_softmax(torch.stack(logits), -1).logsumexp(0)
    ),
    "Multiply": lambda _: _Lambda(torch.mul),
    "Preprocessing": _build_preprocessing,
    "ReLU": _build_relu,
    "Rescaling": lambda x: _Lambda(functools.partial(torch.mul, other=x["config"]["scale"])),
    "Reshape": lambda _: _Lambda(lambda gate: gate[:, :, None, None, None]),
}


def _fold_zero_padding(layers: Sequence[Layer]) -> list[Layer]:
    paddings = {x["outputs"][0]: x for x in layers if x["class_name"] == "ZeroPadding3D"}
    for layer in layers:
        if padding := paddings.get(layer["inputs"][0]):
            layer["config"]["padding"] = [before for before, _ in padding["config"]["padding"]]
            layer["inputs"] = padding["inputs"]
    return [layer for layer in layers if layer["class_name"] != "ZeroPadding3D"]


class TorchModel(nn.Module):
    """Maps unnormalized clips, one tensor per modality, to logits."""

    def __init__(self, directory: Path) -> None:
        super().__init__()
        graph = json.loads((directory / "graph.json").read_text())
        weights = np.load(directory / "weights.npz")
        layers = _fold_zero_padding(graph["layers"])
        self.layers = nn.ModuleList(
            _load_weights(
                _BUILDERS[layer["class_name"]](layer), [weights[name] for name in layer["weights"]]
            )
            for layer in layers
        )
        last_use = {name: n for n, layer in enumerate(layers) for name in layer["inputs"]}
        self.inputs = graph["inputs"]
        self.edges = [
            (x["inputs"], x["outputs"], [name for name in x["inputs"] if last_use[name] == n])
            for n, x in enumerate(layers)
        ]
        self.to(memory_format=torch.channels_last_3d)

    def forward(self, *clips: Tensor) -> Tensor:
        values = dict(zip(self.inputs, clips, strict=True))
        for module, (inputs, outputs, released) in zip(self.layers, self.edges, strict=True):
            y = module(*[values[name] for name in inputs])
            values.update(zip(outputs, y if len(outputs) > 1 else [y], strict=True))
            for name in released:  # Frees each tensor after its last use, as plain code would.
                del values[name]
        return y
