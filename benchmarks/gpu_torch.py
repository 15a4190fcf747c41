"""GPU jobs on the PyTorch backend."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import torch

import keras_gesture as kg
from benchmarks.conv_inputs import generate_inputs

torch.backends.cuda.matmul.allow_tf32 = True  # For the baseline; cuDNN uses TF32 by default.
torch.backends.cudnn.benchmark = True


@functools.cache
def _get_base_grid(*size: int) -> tuple[Any, Any]:
    """Returns the sampling positions for zero offsets, and `size`, as device tensors."""
    base_grid = np.moveaxis(np.indices(size), 0, -1)[..., None, :] + list(np.ndindex(3, 3, 3)) - 1
    return keras.ops.array(base_grid, "float32"), keras.ops.array(size, "float32")


def _deform_conv_grid_sample(x: Any, offsets: Any, kernel: Any) -> Any:
    batch, channels = len(x), x.shape[4]
    base_grid, size = _get_base_grid(*x.shape[1:4])
    points = offsets.unflatten(4, (27, 3)) + base_grid
    grid = ((2 * points + 1) / size - 1).flip(-1).reshape(batch, -1, 27, 1, 3)
    samples = torch.nn.functional.grid_sample(
        x.permute(0, 4, 1, 2, 3), grid.to(x.dtype), align_corners=False
    )
    groups = channels // kernel.shape[3]
    samples = samples[..., 0].unflatten(1, (groups, -1))
    weights = kernel.reshape(27, -1, groups, kernel.shape[3])
    return torch.einsum("bgipn,nigo->bpgo", samples, weights).reshape(x.shape)


def _conv_plain(x: Any, _: Any, kernel: Any) -> Any:
    groups = x.shape[4] // kernel.shape[3]
    y = torch.conv3d(
        x.permute(0, 4, 1, 2, 3), kernel.permute(4, 3, 0, 1, 2), padding=1, groups=groups
    )
    return y.permute(0, 2, 3, 4, 1)


_IMPLEMENTATIONS: dict[str, Callable[..., Any]] = {
    "native": lambda *tensors: kg.ops.deform_conv3d(*tensors, padding=1, implementation="native"),
    "grid_sample": _deform_conv_grid_sample,
    "plain": _conv_plain,
}


_get_inputs = functools.lru_cache(1)(generate_inputs)


def build_workload(
    shape: Sequence[int], groups: int, dtype: str, implementation: str
) -> Callable[[], Any]:
    arrays, dtypes = _get_inputs(tuple(shape), groups, 1), (dtype, "float32", dtype, dtype)
    *inputs, dy = map(keras.ops.cast, arrays, dtypes)
    if implementation == "plain":  # Stores the kernel in cuDNN's channels-last layout.
        inputs[2] = inputs[2].permute(4, 0, 1, 2, 3).contiguous().permute(1, 2, 3, 4, 0)
    for tensor in inputs:
        tensor.requires_grad_()

    def step() -> None:
        torch.autograd.grad(
            _IMPLEMENTATIONS[implementation](*inputs), inputs, dy, allow_unused=True
        )
        torch.cuda.synchronize()

    return step


def measure_peak_mb(**case: Any) -> float:
    step = build_workload(**case)
    torch.cuda.reset_peak_memory_stats()
    baseline = torch.cuda.memory_allocated()
    step()
    return (torch.cuda.max_memory_allocated() - baseline) / 2**20


def describe_device() -> str:
    reason = kg.ops.dispatch.get_fallback_reason()
    return f"{torch.cuda.get_device_name()}, {torch.__version__}; auto: {reason or 'native'}"
