"""Rotated square regions of an image, and the rules that derive them from palms and landmarks.

A region is five values: the center's x and y and the side, in pixels, and the cosine and sine of
its clockwise rotation.
"""

import math
from typing import Any

import numpy as np
from keras import ops

from keras_gesture.ops.crop import crop_image
from keras_gesture.utils.types import Tensor

REGION_SIZE = 5
CENTER, SIDE, DIRECTION = slice(0, 2), 2, slice(3, 5)
PALM_SCALE = 2.6  # The side of a hand's region, in sides of its palm's box.
STABLE_LANDMARKS = [0, 1, 2, 3, 5, 6, 9, 10, 13, 14, 17, 18]  # Fingertips would add jitter.
_UP_WEIGHTS = np.bincount([0, 5, 9, 13], [-1, 0.25, 0.5, 0.25], 21)  # From wrist to knuckles.


def to_float32(values: Any) -> Tensor:
    return ops.convert_to_tensor(np.asarray(values, "float32"))


def measure_length(vectors: Tensor) -> Tensor:
    return ops.sqrt(ops.sum(vectors * vectors, axis=-1))


def create_region(center: Tensor, side: Tensor, direction: Tensor = None) -> Tensor:
    direction = to_float32([1, 0]) if direction is None else direction
    return ops.concatenate([center, ops.reshape(side, (1,)), direction])


def _create_rotation(direction: Tensor) -> Tensor:
    """Returns the matrix that rotates row vectors from a region's axes to the image's."""
    return ops.reshape(direction[None] @ to_float32([[1, 0, 0, 1], [0, 1, -1, 0]]), (2, 2))


def _compute_direction(up: Tensor) -> Tensor:
    """Returns the cosine and sine of the rotation that makes the `(1, 2)` vector point up."""
    return (up @ to_float32([[0, 1], [-1, 0]]))[0] / (measure_length(up) + 1e-9)


def locate_palm(center: Tensor, size: Tensor, keypoints: Tensor) -> Tensor:
    """Returns the region of the hand that a palm's box and `(7, 2)` keypoints belong to."""
    direction = _compute_direction(keypoints[2:3] - keypoints[:1])
    center = center - 0.5 * size[1] * _create_rotation(direction)[1]
    return create_region(center, PALM_SCALE * ops.max(size), direction)


def locate_landmarks(points: Tensor) -> Tensor:
    """Returns the region in which to look for a hand of `(21, 2)` points in an adjacent frame."""
    direction = _compute_direction(to_float32([_UP_WEIGHTS]) @ points)
    rotation = _create_rotation(direction)
    upright = to_float32(np.eye(21)[STABLE_LANDMARKS]) @ points @ ops.transpose(rotation)
    low = ops.min(upright, axis=0)
    size = ops.max(upright, axis=0) - low
    center = (low + size * to_float32([0.5, 0.4]))[None] @ rotation
    return create_region(center[0], 2 * ops.max(size), direction)


def is_close(region: Tensor, other: Tensor) -> Tensor:
    """Returns whether a crop of `other` would give about the same landmarks."""
    side = region[SIDE]
    is_centered = measure_length(region[CENTER] - other[CENTER]) < 0.15 * side
    is_same_size = (other[SIDE] > 0.75 * side) & (other[SIDE] < 1.33 * side)
    is_aligned = ops.sum(region[DIRECTION] * other[DIRECTION]) > math.cos(0.6)
    return is_centered & is_same_size & is_aligned


def rotate_vectors(region: Tensor, vectors: Tensor) -> Tensor:
    """Rotates `(count, 2)` vectors from the region's axes to the image's."""
    return vectors @ _create_rotation(region[DIRECTION])


def map_to_image(region: Tensor, points: Tensor, crop_size: int) -> Tensor:
    """Maps `(count, 2)` points from a crop of the region to the image."""
    return region[CENTER] + rotate_vectors(region, (points / crop_size - 0.5) * region[SIDE])


def crop_region(image: Tensor, region: Tensor, size: int, replicate_border: bool) -> Tensor:
    """Returns the region as float32 in `[0, 1]`, of shape `(size, size, 3)`."""
    axes = _create_rotation(region[DIRECTION]) * (region[SIDE] / size)
    origin = region[CENTER] - 0.5 - ops.sum(axes, axis=0, keepdims=True) * ((size - 1) / 2)
    matrix = ops.transpose(ops.concatenate([axes, origin]))
    return crop_image(image, matrix, size, replicate_border)
