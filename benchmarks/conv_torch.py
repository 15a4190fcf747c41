"""Convolution jobs on PyTorch: `torch.conv3d`, and tvdcn's deformable convolution."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.conv_inputs import generate_inputs

_CLIP_AXES, _KERNEL_AXES = (0, 4, 1, 2, 3), (4, 3, 0, 1, 2)


def build_workload(
    shape: Sequence[int],
    groups: int,
    stride: int,
    backward: bool,
    deformable: bool,
    repeats: int = 1,
) -> Callable[[], Any]:
    layout = torch.contiguous_format if deformable else torch.channels_last_3d
    orders = _CLIP_AXES, _CLIP_AXES, _KERNEL_AXES, _CLIP_AXES
    x, offsets, kernel, dy = (
        torch.from_numpy(array).permute(order).contiguous(memory_format=layout)
        for array, order in zip(generate_inputs(shape, groups, stride), orders, strict=True)
    )
    inputs = [x, offsets, kernel] if deformable else [x, kernel]
    for tensor in inputs:
        tensor.requires_grad_(backward)
    # tvdcn's backward pass fails without a mask and a bias.
    mask = torch.ones(len(x), 27, *offsets.shape[2:]) if backward else None
    bias = torch.zeros(shape[-1]) if backward else None

    def run_once() -> list[Any]:
        if deformable:
            from tvdcn.ops import deform_conv3d

            y = deform_conv3d(
                x, kernel, offsets, mask, bias, [stride] * 3, [1] * 3, [1] * 3, groups
            )
        else:
            y = torch.conv3d(x, kernel, stride=stride, padding=1, groups=groups)
        return [y, *(torch.autograd.grad(y, inputs, dy) if backward else [])]

    def run_repeatedly() -> None:
        for _ in range(repeats):
            run_once()

    return run_once if repeats == 1 else run_repeatedly


def save_results(path: str, **case: Any) -> None:
    """Saves the deformable convolution's output and gradients, in the Keras layout."""
    results = build_workload(backward=True, deformable=True, **case)()
    orders = _CLIP_AXES, _CLIP_AXES, _CLIP_AXES, _KERNEL_AXES
    pairs = zip(results, orders, strict=True)
    np.savez(path, *(t.detach().numpy().transpose(np.argsort(order)) for t, order in pairs))
