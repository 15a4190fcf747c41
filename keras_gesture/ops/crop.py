"""Samples a rotated and scaled square from a uint8 frame, which is never converted as a whole."""

from functools import partial

import cv2
import keras
import numpy as np
from keras import ops

from keras_gesture.ops.export import is_exporting
from keras_gesture.utils.types import Tensor


def crop_image(image: Tensor, matrix: Tensor, size: int, replicate_border: bool) -> Tensor:
    """Returns a bilinear crop as float32 in `[0, 1]`, of shape `(size, size, 3)`.

    Args:
        image: uint8 of shape `(height, width, 3)`.
        matrix: Shape `(2, 3)`. It maps `(column, row, 1)` of the crop to `(column, row)` of
            `image`. Pixel centers are integers.
        size: The crop's height and width.
        replicate_border: Whether the edge pixels extend beyond `image`, instead of zeros.
    """
    if keras.backend.backend() != "tensorflow" or is_exporting():
        return _crop_with_gather(image, matrix, size, replicate_border)
    import tensorflow as tf

    crop = partial(_crop_with_opencv, size=size, replicate_border=replicate_border)
    pixels = tf.numpy_function(crop, [image, matrix], "float32", stateful=False)
    return tf.ensure_shape(pixels, (size, size, 3))


def _crop_with_opencv(
    image: np.ndarray, matrix: np.ndarray, size: int, replicate_border: bool
) -> np.ndarray:
    border = cv2.BORDER_REPLICATE if replicate_border else cv2.BORDER_CONSTANT
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    pixels = cv2.warpAffine(image, matrix, (size, size), flags=flags, borderMode=border)
    return pixels * np.float32(1 / 255)


def _crop_with_gather(image: Tensor, matrix: Tensor, size: int, replicate_border: bool) -> Tensor:
    height, width, _ = ops.shape(image)
    steps = ops.arange(size, dtype="float32")

    def find_neighbors(row: Tensor, length: Tensor) -> list[tuple[Tensor, Tensor]]:
        """Returns the indices and weights of the two neighbors along one axis."""
        positions = ops.reshape(row[0] * steps + (row[1] * steps + row[2])[:, None], (-1,))
        low, neighbors = ops.floor(positions), []
        for index, weight in ((low, 1 - (positions - low)), (low + 1, positions - low)):
            clipped = ops.minimum(ops.maximum(index, 0.0), ops.cast(length - 1, "float32"))
            weight = weight if replicate_border else weight * ops.cast(clipped == index, "float32")
            neighbors.append((ops.cast(clipped, "int32"), weight))
        return neighbors

    pixels, columns = ops.reshape(image, (-1, 3)), find_neighbors(matrix[0], width)
    terms = [
        ops.cast(ops.transpose(ops.take(pixels, y * width + x, 0)), "float32")
        * (x_weight * y_weight)
        for y, y_weight in find_neighbors(matrix[1], height)
        for x, x_weight in columns
    ]
    planes = ops.reshape(sum(terms[1:], terms[0]) * (1 / 255), (3, size, size))
    return ops.transpose(planes, (1, 2, 0))
