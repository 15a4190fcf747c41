"""A channels-last PyTorch implementation of the CTFB, following the paper."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn


def _apply_layer_norm(x: torch.Tensor) -> torch.Tensor:
    return nn.functional.layer_norm(x, x.shape[1:])


class _Bottleneck(nn.Sequential):
    def __init__(self, channels: int) -> None:
        hidden = channels // 4
        depthwise = nn.Conv3d(hidden, hidden, 3, padding=1, groups=hidden)
        super().__init__(nn.Linear(channels, hidden), depthwise, nn.Linear(hidden, channels))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self[2](self[1](self[0](x).permute(0, 4, 1, 2, 3)).permute(0, 2, 3, 4, 1))


class _ECSA(nn.Module):
    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q, self.k, self.v, self.output = (_Bottleneck(channels) for _ in range(4))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        projections = self.q(x), self.k(x), self.v(x)
        q, k, v = (y.flatten(1, 3).unflatten(2, (self.heads, -1)) for y in projections)
        context = torch.einsum("bnhi,bnhj->bhij", k.softmax(1), v)
        attended = torch.einsum("bnhi,bhij->bnhj", q.softmax(3), context)
        return _apply_layer_norm(x + self.output(attended.reshape(x.shape)))


class CTFB(nn.Module):
    def __init__(self, channels: int, heads: int, streams: int) -> None:
        super().__init__()
        self.attentions = nn.ModuleList(_ECSA(channels, heads) for _ in range(streams))
        self.mlp = nn.Sequential(
            nn.Linear(channels, channels), nn.Dropout(0.1), nn.ReLU(), nn.Linear(channels, channels)
        )

    def forward(self, *maps: torch.Tensor) -> torch.Tensor:
        first, *others = (attend(x) for attend, x in zip(self.attentions, maps, strict=True))
        fused = sum(others, first)
        return _apply_layer_norm(fused + self.mlp(fused))


def build_ctfb_workload(shape: Sequence[int], heads: int) -> Callable[[], Any]:
    block = CTFB(shape[-1], heads, streams=2)
    block.to(memory_format=torch.channels_last_3d)
    a, b, dy = (torch.randn(shape, requires_grad=n < 2) for n in range(3))
    return lambda: torch.autograd.grad(block(a, b), [a, b, *block.parameters()], dy)
