"""HandNet: a temporal network on hand landmarks."""

from functools import partial

import keras

from keras_gesture.applications.builder import Builder
from keras_gesture.applications.network import Network, Stages
from keras_gesture.applications.registry import register
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.layers.hand_geometry import HandGeometry
from keras_gesture.layers.sequences import MeanAndMax, TemporalWindow
from keras_gesture.utils.types import Tensor

CLIP = ClipSpec(frames=32, modalities=("hands",))
EMBEDDING_SIZE = 256


def _add_dense(net: Builder, x: Tensor, name: str, units: int) -> Tensor:
    return net.add(keras.layers.Dense, x, name, units, "relu", kernel_initializer="he_normal")


def _add_temporal_conv(net: Builder, x: Tensor, name: str, units: int, stride: int = 1) -> Tensor:
    return _add_dense(net, net.add(TemporalWindow, x, f"{name}_window", stride), name, units)


def _build_hand_stage(steps: int, net: Builder, x: Tensor) -> Tensor:
    pose, motion = net.add(HandGeometry, x, "geometry", steps)
    pose = _add_dense(net, _add_dense(net, pose, "pose1", 96), "pose2", 64)
    return _add_dense(net, net.concatenate([pose, motion], "frame"), "hand", 96)


def _build_pair_stage(net: Builder, x: Tensor) -> Tensor:
    return _add_dense(net, net.add(MeanAndMax, x, "pair_pool", 2), "pair", 96)


def _build_summary_stage(net: Builder, x: Tensor) -> Tensor:
    y = _add_temporal_conv(net, _add_temporal_conv(net, x, "motion1", 112, 2), "motion2", 128, 2)
    y = net.sum([y, _add_temporal_conv(net, y, "motion3", 128)], "motion3")
    pooled = [net.add(MeanAndMax, z, f"{name}_pool", 1) for name, z in (("short", x), ("long", y))]
    return _add_dense(net, net.concatenate(pooled, "pooled"), "summary", EMBEDDING_SIZE)


def _create_stages(steps: int = 32) -> Stages:
    """HandNet: a compact network that classifies sequences of hand landmarks.

    Its input is the `"hands"` modality, of shape `(frames, 2, 21, 4)`. The `hand` stage describes
    the pose and motion of each hand with shared weights. The `pair` stage pools the two hands. The
    `summary` stage applies temporal convolutions and pools over time, so its output has the shape
    `(1, 1, 1, 256)`. The result does not depend on the position or scale of the clip, or on the
    order of the two hands. There is no batch normalization.

    The architecture is original to this package. Its weights were trained on synthetic landmarks
    only, and `load("gesturenet.hands")` is another name for them.

    Args:
        steps: The number of frames that each clip is interpolated to inside the model. It must
            be even.
    """
    return {
        "hand": partial(_build_hand_stage, steps),
        "pair": _build_pair_stage,
        "summary": _build_summary_stage,
    }


def _build_head(net: Builder, x: Tensor, class_count: int, dropout: float) -> Tensor:
    x = net.dropout(net.global_pool(x, "avg", "embedding"), dropout)
    return net.dense(x, "logits", class_count)


_NETWORK = Network(
    "HandNet",
    _create_stages,
    _build_head,
    places={"pair": 4},
    clip=CLIP,
    endpoints={"embedding": "embedding"},
)
HandNet = register(_NETWORK)
