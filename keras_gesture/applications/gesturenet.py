"""GestureNet: a hand keypoint tracker followed by a temporal classifier."""

from functools import partial

from keras_gesture.applications.builder import Builder
from keras_gesture.applications.fusion import Fusion
from keras_gesture.applications.network import Network, Stages
from keras_gesture.applications.registry import register
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.layers.reshaping import Enlarge
from keras_gesture.layers.tracking import TRACK_WIDTH, Contrast, HandPath, HandTrack
from keras_gesture.ops.geometry import IntOrTriple
from keras_gesture.utils.types import Tensor

CLIP = ClipSpec(frames=16, size=64)
_SPATIAL, _TEMPORAL, _STRIDES = (1, 3, 3), (3, 1, 1), (1, 2, 2)
_conv = partial(Builder.conv, bias=True, norm=False)


def _res_block(net: Builder, x: Tensor, name: str, size: IntOrTriple) -> Tensor:
    return net.sum([x, _conv(net, x, name, x.shape[-1], size)], name)


def _build_pixel_stage(net: Builder, x: Tensor) -> Tensor:
    x = _conv(net, net.add(Contrast, x, "contrast", CLIP.size[0]), "conv1", 16, _SPATIAL, _STRIDES)
    x = _res_block(net, _conv(net, x, "conv2", 32, _SPATIAL, _STRIDES), "conv3", _SPATIAL)
    return _res_block(net, _conv(net, x, "conv4", 64, _SPATIAL, _STRIDES), "conv5", _SPATIAL)


def _build_hand_stage(net: Builder, x: Tensor) -> Tensor:
    """Adds low-resolution context from the arm and adjacent frames, to identify the active hand."""
    y = _res_block(net, _conv(net, x, "conv6", 96, _SPATIAL, _STRIDES), "conv7", _SPATIAL)
    y = _res_block(net, _res_block(net, y, "conv8", _TEMPORAL), "conv9", _SPATIAL)
    y = net.add(Enlarge, net.project(y, "conv10", 64), "enlarge")
    return _conv(net, net.sum([x, y], "context"), "hands", 64, _SPATIAL)


def encode_trajectory(net: Builder, track: Tensor) -> Tensor:
    """Normalizes the output of `HandTrack`, and encodes it with temporal convolutions."""
    x = _conv(net, net.add(HandPath, track, "path", CLIP.frames), "motion1", 96, _TEMPORAL)
    x = _conv(net, _res_block(net, x, "motion2", _TEMPORAL), "motion3", 128, _TEMPORAL, (2, 1, 1))
    x = _conv(net, _res_block(net, x, "motion4", _TEMPORAL), "motion5", 128, _TEMPORAL, (2, 1, 1))
    return _conv(net, x, "motion", 256, (4, 1, 1), (4, 1, 1))


def _build_motion_stage(net: Builder, x: Tensor) -> Tensor:
    return encode_trajectory(net, net.add(HandTrack, net.project(x, "maps", TRACK_WIDTH), "track"))


def _create_stages() -> Stages:
    """GestureNet: a small network that tracks the hand and classifies its trajectory and pose.

    The `pixels` stage resizes frames to 64x64 and computes an 8x8 feature map. The `hands` stage
    adds spatial and temporal context. The `motion` stage extracts keypoints from each frame,
    normalizes their position and scale, and applies temporal convolutions. There is no batch
    normalization, so training behaves like inference at any batch size. The blocks that can be
    deformable are `conv7`, `conv9` and `hands`.

    The architecture is original to this package and has no reference paper. Its weights were
    trained on synthetic hands only, for 11 gestures and a `background` class.
    """
    return {"pixels": _build_pixel_stage, "hands": _build_hand_stage, "motion": _build_motion_stage}


_NETWORK = Network(
    "GestureNet",
    _create_stages,
    same_padding=True,
    deformable=[["conv7"], ["conv9"], ["hands"]],
    places={"pixels": 4},
    clip=CLIP,
    endpoints={
        "contrast": "contrast",
        "context": "conv6",
        "gradcam": "hands_relu",
        "keypoint_maps": "maps",
        "track": "track",
        "trajectory": "path",
        "motion2": "motion2_add",
        "motion4": "motion4_add",
    },
    hand_labels=(
        *("swipe_left", "swipe_right", "swipe_up", "swipe_down", "circle_cw", "circle_ccw"),
        *("wave", "push", "pull", "open_hand", "close_hand", "background"),
    ),
)
GestureNet = register(_NETWORK)
fused = partial(Fusion, GestureNet, name="GestureNet")  # One CTFB fuses RGB and depth.
