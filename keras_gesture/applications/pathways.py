"""The fusion pathways of Hampiholi et al. (2023), for any backbone and number of streams.

Each pathway returns the inputs of the heads: one feature map, or one per stream.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import keras

from keras_gesture import layers
from keras_gesture.applications.builder import Builder
from keras_gesture.applications.stream import BackboneStream
from keras_gesture.layers.pooling import MaxPooling3D
from keras_gesture.layers.sequences import AlignToMap
from keras_gesture.utils.types import Tensor


@dataclasses.dataclass
class FusionBuilder:
    """Advances several streams through their stages in lockstep, and adds the fusion layers.

    Args:
        streams: The backbone of each modality.
        maps: The current feature map of each stream.
        head_counts: The stages after which streams are fused, in order, mapped to the number of
            attention heads.
        net: Builds the layers that belong to no stream.
        ctfb_options: The arguments of each `CTFB`, other than `heads` and `implementation`.
        hand_features: For each stream of landmarks beside a pixel backbone, its features over time
            and its pooled features. They are a further input of every `CTFB`.
        adapts_heads: Whether to reduce each head count to a divisor of the channel count.
    """

    streams: Mapping[str, BackboneStream]
    maps: list[Tensor]
    head_counts: Mapping[str, int]
    net: Builder
    ctfb_options: Mapping[str, Any]
    hand_features: Mapping[str, Sequence[Tensor]] = dataclasses.field(default_factory=dict)
    adapts_heads: bool = False

    def __post_init__(self) -> None:
        self._first_stream = next(iter(self.streams.values()))
        self._remaining = list(self._first_stream.stages)
        self.last_stage = next(reversed(list(self.head_counts)), None)

    def iterate_fusion_stages(self) -> Iterator[str]:
        """Advances `maps` to each fusion point in turn, and yields the name of its stage."""
        for stage in self.head_counts:
            count = self._remaining.index(stage) + 1
            stages, self._remaining = self._remaining[:count], self._remaining[count:]
            self.maps = [self.streams[name].apply_stages(x, stages) for name, x in self.zip_maps()]
            yield stage

    def zip_maps(self) -> Iterator[tuple[str, Tensor]]:
        """Pairs each modality with its current feature map."""
        return zip(self.streams, self.maps, strict=True)

    def apply_remaining(self, x: Tensor, stream: BackboneStream | None = None) -> Tensor:
        """Applies the stages after the last fusion point, of `stream` or of the first stream."""
        return (stream or self._first_stream).apply_stages(x, self._remaining)

    def fuse(self, maps: Sequence[Tensor], stage: str, name: str = "ctfb") -> Tensor:
        options = {"implementation": self.net.implementation, **self.ctfb_options}
        name, head_count = f"{stage}_{name}", self.head_counts[stage]
        if self.adapts_heads:
            head_count = math.gcd(head_count, maps[0].shape[-1])
        hand_maps = [self._build_hand_map(x, maps[0], stage) for x in self.hand_features]
        return self.net.add(layers.CTFB, [*maps, *hand_maps], name, head_count, **options)

    def _build_hand_map(self, modality: str, like: Tensor, stage: str) -> Tensor:
        """Projects the features of a landmark stream to the shape of the feature map `like`."""
        name, (sequence, pooled) = f"{stage}_{modality}", self.hand_features[modality]
        sequence = self.net.dense(sequence, f"{name}_sequence", like.shape[-1])
        x = self.net.sum([sequence, self.net.dense(pooled, f"{name}_pooled", like.shape[-1])], name)
        return self.net.add(AlignToMap, [x, like], f"{name}_align")

    def sum_with_maps(self, addends: Iterable[Tensor], stage: str) -> list[Tensor]:
        pairs = zip(self.zip_maps(), addends, strict=True)
        return [self.net.sum([x, addend], f"{stage}_{name}") for (name, x), addend in pairs]

    def average(self, maps: Sequence[Tensor], name: str) -> Tensor:
        return self.net.add(keras.layers.Average, list(maps), name) if len(maps) > 1 else maps[0]


def _build_shared(fusion: FusionBuilder) -> list[Tensor]:
    """Adds the output of one CTFB to every stream."""
    for stage in fusion.iterate_fusion_stages():
        fused = fusion.fuse(fusion.maps, stage)
        if stage != fusion.last_stage:
            fusion.maps = fusion.sum_with_maps([fused] * len(fusion.maps), stage)
    return [fusion.apply_remaining(fused)]


def _build_bidirectional(fusion: FusionBuilder) -> list[Tensor]:
    """Applies one CTFB per stream, and adds to each stream the mean of the others' outputs."""
    for stage in fusion.iterate_fusion_stages():
        fused = {name: fusion.fuse([x], stage, f"ctfb_{name}") for name, x in fusion.zip_maps()}
        if stage != fusion.last_stage:
            others = {name: [x for key, x in fused.items() if key != name] for name in fused}
            means = [fusion.average(maps, f"{stage}_for_{name}") for name, maps in others.items()]
            fusion.maps = fusion.sum_with_maps(means, stage)
    return [fusion.apply_remaining(fusion.average(list(fused.values()), "average"))]


def _build_central(fusion: FusionBuilder) -> list[Tensor]:
    """Adds the projected output of each CTFB to the next CTFB's inputs, not to the streams."""

    def project(x: Tensor, stage: str, filters: int) -> Tensor:
        return fusion.net.project(x, f"{stage}_project", filters, math.gcd(4, x.shape[-1], filters))

    fused: Tensor = None
    previous_stage = ""
    for stage in fusion.iterate_fusion_stages():
        maps = fusion.maps
        if fused is not None:
            x = project(fused, previous_stage, maps[0].shape[-1])
            strides = list(map(_infer_stride, fused.shape[1:4], maps[0].shape[1:4]))
            if max(strides) > 1:
                name = f"{previous_stage}_project_pool"
                x = fusion.net.add(MaxPooling3D, x, name, strides, strides, "same", "channels_last")
            maps = fusion.sum_with_maps([x] * len(maps), stage)
        fused, previous_stage = fusion.fuse(maps, stage), stage
    return [fusion.apply_remaining(project(fused, previous_stage, fused.shape[-1]))]


def _infer_stride(input_size: int | None, output_size: int | None) -> int:
    """Returns the power-of-two stride that reduces `input_size` to `output_size`."""
    if input_size is None or output_size is None:
        raise ValueError("`input_shape` must not contain None with `pathway='central'`.")
    return 1 if input_size <= output_size else 2 * _infer_stride(-(-input_size // 2), output_size)


def _build_early(fusion: FusionBuilder) -> list[Tensor]:
    return [fusion.apply_remaining(fusion.net.concatenate(fusion.maps, "concatenate"))]


def _build_mid(fusion: FusionBuilder) -> list[Tensor]:
    (_,) = fusion.iterate_fusion_stages()
    x = fusion.net.concatenate(fusion.maps, "concatenate")
    return [fusion.apply_remaining(fusion.net.project(x, "narrow", fusion.maps[0].shape[-1]))]


def _build_mmtm(fusion: FusionBuilder) -> list[Tensor]:
    """Cross-stream squeeze and excitation (Joze et al., 2020); with no stages, late fusion."""
    net = fusion.net
    for stage in fusion.iterate_fusion_stages():
        means = [net.global_pool(x, "avg", f"{stage}_mean_{name}") for name, x in fusion.zip_maps()]
        joint = net.concatenate(means, f"{stage}_means")
        joint = net.dense(joint, f"{stage}_squeeze", joint.shape[-1] // 4, "relu")
        gated = []
        for name, x in fusion.zip_maps():
            gate = net.dense(joint, f"{stage}_excite_{name}", x.shape[-1], "sigmoid")
            gate = net.add(keras.layers.Rescaling, gate, f"{stage}_double_{name}", 2.0)
            shape = 1, 1, 1, x.shape[-1]
            gate = net.add(keras.layers.Reshape, gate, f"{stage}_gate_{name}", shape)
            gated.append(net.add(keras.layers.Multiply, [x, gate], f"{stage}_gated_{name}"))
        fusion.maps = gated
    return [fusion.apply_remaining(x, fusion.streams[name]) for name, x in fusion.zip_maps()]


HAND_PATHWAYS = "shared", "central", "late"  # Those that can fuse landmarks with pixels.
PATHWAYS: dict[str, Callable[[FusionBuilder], list[Tensor]]] = {
    "shared": _build_shared,
    "bidirectional": _build_bidirectional,
    "central": _build_central,
    "early": _build_early,
    "mid": _build_mid,
    "late": _build_mmtm,
    "mmtm": _build_mmtm,
}
