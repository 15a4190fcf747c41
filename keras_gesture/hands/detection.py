"""Finds palms and landmarks in one image, in `keras.ops`."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import keras
import numpy as np
from keras import ops

from keras_gesture.hands import networks, regions
from keras_gesture.hands.networks import LANDMARK_INPUT_SIZE, PALM_INPUT_SIZE
from keras_gesture.hands.regions import SIDE, to_float32
from keras_gesture.ops.export import is_exporting
from keras_gesture.utils.types import Tensor

# The columns of a hand's row.
ID, SCORE, HANDEDNESS, LANDMARKS, WORLD_LANDMARKS = 0, 1, 2, slice(3, 66), slice(66, 129)
HAND_SIZE = 129
_DEPTH_SCALE = 0.4  # The network's z is in this fraction of the unit of x and y.
_MIN_REGION_SIDE = 20.0  # Pixels. Smaller detections are blurred fingertips or noise.
_PALM_THRESHOLD, _MAX_PALM_IOU = 0.5, 0.3
_lock = threading.Lock()
NetworkCall = Callable[[keras.Model, Tensor], dict[str, Tensor]]
_replacement = ContextVar[NetworkCall | None]("network_replacement", default=None)


def _create_anchors(side: int, anchors_per_cell: int) -> np.ndarray:
    centers = (np.indices((side, side))[::-1].reshape(2, -1).T + 0.5) * PALM_INPUT_SIZE / side
    return centers.repeat(anchors_per_cell, axis=0)


_ANCHORS = np.concatenate([_create_anchors(24, 2), _create_anchors(12, 6)])


def _call_with_constants(model: keras.Model, images: Tensor) -> dict[str, Tensor]:
    """Traces a network with constant weights. Each enclosing loop would carry variables along."""
    import tensorflow as tf

    with tf.init_scope():
        values = model.get_weights()
    with keras.StatelessScope(list(zip(model.weights, map(tf.constant, values), strict=True))):
        return model(images)


@functools.cache
def _load_network(name: str) -> tuple[keras.Model, Callable[[Tensor], dict[str, Tensor]]]:
    """Returns a network, and a function that runs it and is traced once for all callers."""
    model = getattr(networks, name)()
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # If it were inlined, a conditional would visit each op of a network that it skips.
        trace = tf.function(autograph=False, experimental_attributes={"_noinline": True})
        return model, trace(lambda images: _call_with_constants(model, images))
    if keras.backend.backend() == "jax":
        import jax

        return model, jax.disable_jit(False)(jax.jit(lambda images: model(images)))
    return model, model


def load_networks() -> None:
    """Builds both networks, which all threads share. It must precede tracing."""
    with _lock:
        _load_network("PalmDetector")
        _load_network("HandLandmarker")


@contextmanager
def replace_networks(call: NetworkCall) -> Iterator[None]:
    """Makes the functions traced in this context run `call(network, images)`, for export."""
    token = _replacement.set(call)
    try:
        yield
    finally:
        _replacement.reset(token)


def _run_network(name: str, image: Tensor) -> dict[str, Tensor]:
    (model, function), replacement = _load_network(name), _replacement.get()
    if is_exporting():  # `function` may have been traced with native ops.
        replacement = replacement or _call_with_constants
    with _lock:  # Keras layers keep state during a call.
        outputs = replacement(model, image[None]) if replacement else function(image[None])
    return {key: batch[0] for key, batch in outputs.items()}


def detect_palms(image: Tensor, window: Tensor, min_side: Tensor, count: int) -> Tensor:
    """Returns the regions of the `count` best palms in `window`. A missing one has a side of 0.

    Overlapping boxes are averaged, weighted by their scores. Boxes whose region would be smaller
    than `min_side` are ignored.
    """
    crop = regions.crop_region(image, window, PALM_INPUT_SIZE, replicate_border=False)
    outputs, scale = _run_network("PalmDetector", crop), window[SIDE] / PALM_INPUT_SIZE
    boxes, anchors = ops.transpose(outputs["boxes"]), to_float32(_ANCHORS.T)
    sizes, logits = ops.maximum(boxes[2:4], 1.0), outputs["logits"][:, 0]
    is_large = ops.max(sizes, axis=0) * (regions.PALM_SCALE * scale) > min_side
    scores = ops.sigmoid(logits)
    weights = scores * ops.cast((scores > _PALM_THRESHOLD) & is_large, "float32")
    low, high = boxes[:2] + anchors - sizes / 2, boxes[:2] + anchors + sizes / 2
    areas, palms = sizes[0] * sizes[1], []
    for _ in range(count):
        best = ops.reshape(ops.argmax(weights), (1,))
        best_low, best_high = ops.take(low, best, axis=1), ops.take(high, best, axis=1)
        extents = ops.relu(ops.minimum(high, best_high) - ops.maximum(low, best_low))
        overlaps = extents[0] * extents[1]
        is_member = overlaps > _MAX_PALM_IOU * (areas + ops.take(areas, best) - overlaps)
        members = weights * ops.cast(is_member, "float32")
        weights, shares = weights - members, members[:, None] / ops.maximum(ops.sum(members), 0.5)
        points = ops.reshape(boxes @ shares, (9, 2)) + ops.reshape(anchors @ shares, (2,))
        points = regions.map_to_image(window, points, PALM_INPUT_SIZE)
        palms.append(regions.locate_palm(points[0], (sizes @ shares)[:, 0] * scale, points[2:]))
    return ops.stack(palms)


def _estimate_landmarks(image: Tensor, region: Tensor) -> tuple[Tensor, Tensor]:
    size = LANDMARK_INPUT_SIZE
    crop = regions.crop_region(image, region, size, replicate_border=True)
    outputs = _run_network("HandLandmarker", crop)
    points, world = (ops.reshape(outputs[key], (21, 3)) for key in ("landmarks", "world_landmarks"))
    pixels = regions.map_to_image(region, points[:, :2], size)
    points = ops.concatenate([pixels, points[:, 2:] * (region[SIDE] / (size * _DEPTH_SCALE))], 1)
    world = ops.concatenate([regions.rotate_vectors(region, world[:, :2]), world[:, 2:]], 1)
    header = [to_float32([-1]), outputs["presence"], outputs["handedness"]]
    hand = ops.concatenate([*header, ops.reshape(points, (63,)), ops.reshape(world, (63,))])
    return hand, regions.locate_landmarks(pixels)


def find_hand(image: Tensor, region: Tensor, min_score: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the row of the hand in `region`, its own region, and whether there is a hand.

    A hand that is off-center is cropped a second time.
    """

    def estimate(remaining_count: Tensor, _: Tensor, region: Tensor) -> tuple[Tensor, ...]:
        hand, next_region = _estimate_landmarks(image, region)
        is_final = (hand[SCORE] < min_score / 2) | regions.is_close(region, next_region)
        return ops.where(is_final, 0.0, remaining_count - 1), hand, next_region

    initial = to_float32(2), ops.zeros((HAND_SIZE,), "float32"), region
    _, hand, region = ops.while_loop(lambda count, *_: count > 0, estimate, initial)
    return hand, region, (hand[SCORE] >= min_score) & (region[SIDE] >= _MIN_REGION_SIDE)
