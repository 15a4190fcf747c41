"""MediaPipe's palm detector and hand landmark network (Zhang et al., 2020) as Keras models.

An image is processed as a clip of one frame, so that the native 3D convolutions apply.
"""

from functools import partial

import keras

from keras_gesture.applications.builder import Builder
from keras_gesture.graph.acceleration import accelerate
from keras_gesture.hand_files import LANDMARK_FILE, PALM_FILE, HandFile
from keras_gesture.layers.palm import BilinearUpsampling, ChannelPReLU
from keras_gesture.layers.reshaping import PaddedShortcut
from keras_gesture.utils.types import Tensor
from keras_gesture.utils.validation import check_choice
from keras_gesture.weights.converters.tflite import load_tflite_weights

PALM_INPUT_SIZE, LANDMARK_INPUT_SIZE = 192, 224
_PALM_STAGE_FILTERS = 32, 64, 128, 256, 256
# (expanded channels, kernel size, stride, output channels) of each inverted residual block.
_LANDMARK_BLOCKS = (
    *[(64, 3, 2, 24), (144, 3, 1, 24), (144, 5, 2, 40), (240, 5, 1, 40)],
    *[(240, 3, 2, 80), (480, 3, 1, 80), (480, 3, 1, 80)],
    *[(480, 5, 1, 112), (672, 5, 1, 112), (672, 5, 1, 112)],
    *[(672, 5, 2, 192), (1152, 5, 1, 192), (1152, 5, 1, 192), (1152, 5, 1, 192)],
)


def _add_conv(
    net: Builder, x: Tensor, name: str, filters: int | None, size: int = 1, stride: int = 1
) -> Tensor:
    """Adds a 2D convolution with a bias. `filters=None` makes it depthwise."""
    window, groups = ((1, size, size), (1, stride, stride)), 1 if filters else x.shape[-1]
    options = {"bias": True, "norm": False, "relu": False}
    return net.conv(x, name, filters or groups, *window, groups=groups, **options)


def _create_input(net: Builder, side: int) -> tuple[Tensor, Tensor]:
    inputs = keras.Input((side, side, 3), name="image")
    return inputs, net.add(keras.layers.Reshape, inputs, "clip", (1, side, side, 3))


def _load_weights(net: Builder, weights: str | None, file: HandFile) -> None:
    check_choice("weights", weights, ("mediapipe", None))
    if weights:
        load_tflite_weights(net.layers, file.read(), file.name)


def _build_blaze_block(net: Builder, x: Tensor, name: str, filters: int, stride: int = 1) -> Tensor:
    y = _add_conv(
        net, _add_conv(net, x, f"{name}_depthwise", None, 5, stride), f"{name}_project", filters
    )
    if stride > 1:
        x = net.pool(x, f"{name}_pool", (1, 2, 2), (1, 2, 2))
    if filters > x.shape[-1]:
        x = net.add(PaddedShortcut, x, f"{name}_pad", filters, 1)
    return net.add(ChannelPReLU, net.sum([x, y], name), f"{name}_prelu")


def PalmDetector(weights: str | None = "mediapipe") -> keras.Model:
    """Builds MediaPipe's palm detector: a single-shot detector with a feature pyramid.

    Args:
        weights: `"mediapipe"` for the publisher's weights, or `None` for random ones.

    Returns:
        A model that takes RGB in `[0, 1]` of shape `(batch, 192, 192, 3)`. It outputs a dict with
        `"logits"`, of shape `(batch, 2016, 1)`, and `"boxes"`, of shape `(batch, 2016, 18)`. A box
        is x, y, width, height and seven keypoints, in pixels from its anchor's center.

    Raises:
        HandsUnavailableError: If the weights cannot be found or downloaded.

    Example:

    >>> kg.hands.PalmDetector(weights=None).output["boxes"].shape
    (None, 2016, 18)
    """
    net = Builder(same_padding=True)
    inputs, x = _create_input(net, PALM_INPUT_SIZE)
    x, pyramid = net.add(ChannelPReLU, _add_conv(net, x, "stem", 32, 5, 2), "stem_prelu"), []
    for stage, filters in enumerate(_PALM_STAGE_FILTERS):
        for block, stride in enumerate([2] * (stage > 0) + [1] * 4):
            x = _build_blaze_block(net, x, f"stage{stage}_block{block}", filters, stride)
        pyramid.append(x)
    outputs: dict[str, list[Tensor]] = {"logits": [], "boxes": []}
    for name, skip, anchor_count in (("coarse", pyramid[3], 6), ("fine", pyramid[2], 2)):
        x = _add_conv(net, net.add(BilinearUpsampling, x, f"{name}_resize"), name, skip.shape[-1])
        x = net.sum([skip, net.add(ChannelPReLU, x, f"{name}_prelu")], name)
        for block in range(2):
            x = _build_blaze_block(net, x, f"{name}_block{block}", x.shape[-1])
        for key, width in (("logits", 1), ("boxes", 18)):
            y = _add_conv(net, x, f"{name}_{key}", anchor_count * width)
            outputs[key].insert(
                0, net.add(keras.layers.Reshape, y, f"{name}_{key}_rows", (-1, width))
            )
    merged = {key: net.add(keras.layers.Concatenate, xs, key, 1) for key, xs in outputs.items()}
    _load_weights(net, weights, PALM_FILE)
    return accelerate(keras.Model(inputs, merged, name="PalmDetector"))


def HandLandmarker(weights: str | None = "mediapipe") -> keras.Model:
    """Builds MediaPipe's hand landmark network, which reads a crop of one upright hand.

    Args:
        weights: `"mediapipe"` for the publisher's weights, or `None` for random ones.

    Returns:
        A model that takes RGB in `[0, 1]` of shape `(batch, 224, 224, 3)`. It outputs a dict with
        `"landmarks"` in pixels of the crop and `"world_landmarks"` in meters, each of shape
        `(batch, 63)`, and the probabilities `"presence"` and `"handedness"`, of shape `(batch, 1)`.

    Raises:
        HandsUnavailableError: If the weights cannot be found or downloaded.

    Example:

    >>> kg.hands.HandLandmarker(weights=None).output["landmarks"].shape
    (None, 63)
    """
    net = Builder(same_padding=True)
    inputs, x = _create_input(net, LANDMARK_INPUT_SIZE)
    conv = partial(_add_conv, net)

    def conv_relu6(x: Tensor, name: str, filters: int | None, *window: int) -> Tensor:
        return net.relu(conv(x, name, filters, *window), name, max_value=6)

    x = conv_relu6(conv_relu6(x, "stem", 24, 3, 2), "stem_depthwise", None, 3)
    x = conv(x, "stem_project", 16)
    for index, (expanded, size, stride, filters) in enumerate(_LANDMARK_BLOCKS):
        y = conv_relu6(x, f"block{index}_expand", expanded)
        y = conv_relu6(y, f"block{index}_depthwise", None, size, stride)
        y = conv(y, f"block{index}_project", filters)
        x = net.sum([y, x], f"block{index}") if y.shape == x.shape else y
    x = conv_relu6(conv_relu6(x, "top_expand", 1152), "top_depthwise", None, 3)
    x = net.global_pool(x, "avg", "embedding")
    outputs = {name: net.dense(x, name, 1, "sigmoid") for name in ("handedness", "presence")}
    outputs |= {name: net.dense(x, name, 63) for name in ("landmarks", "world_landmarks")}
    _load_weights(net, weights, LANDMARK_FILE)
    return accelerate(keras.Model(inputs, outputs, name="HandLandmarker"))
