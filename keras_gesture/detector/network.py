"""The network that scores the features of one hand in one frame.

Its first layer is applied to the path at each window length, and the maximum over the lengths is
taken. A shape is thus recognized at any size, whatever motion came before it.
"""

from collections.abc import Sequence

import keras
from keras import ops

from keras_gesture.detector.features import CONTEXT_SIZE, WINDOW_COUNT, WINDOW_SIZE
from keras_gesture.layers.detector_record import DetectorRecord, find_detector
from keras_gesture.metadata import class_names_of
from keras_gesture.utils.types import Tensor

TIME_OUTPUT_COUNT = 2  # After the logits: the log seconds since the start, and those since the end.
_SHAPE_COUNT, _HIDDEN_SIZES = 48, (128, 64)


def list_weight_shapes(class_count: int) -> list[tuple[int, ...]]:
    """Returns the shapes of the kernel and bias of each layer. The last logit is no gesture."""
    inputs = WINDOW_SIZE, _SHAPE_COUNT + CONTEXT_SIZE, *_HIDDEN_SIZES
    outputs = _SHAPE_COUNT, *_HIDDEN_SIZES, class_count + 1 + TIME_OUTPUT_COUNT
    return [shape for m, n in zip(inputs, outputs, strict=True) for shape in ((m, n), (n,))]


def apply_network(weights: Sequence[Tensor], features: Tensor) -> Tensor:
    """Maps `(rows, FEATURE_COUNT)` features to the logits, followed by the times."""
    windows = ops.reshape(features[:, :-CONTEXT_SIZE], (-1, WINDOW_SIZE))
    matches = ops.reshape(ops.matmul(windows, weights[0]), (-1, WINDOW_COUNT, _SHAPE_COUNT))
    shapes = ops.relu(ops.max(matches, 1) + weights[1])
    x = ops.concatenate([shapes, features[:, -CONTEXT_SIZE:]], 1)
    for kernel, bias in zip(weights[2:-2:2], weights[3:-2:2], strict=True):
        x = ops.relu(ops.matmul(x, kernel) + bias)
    return ops.matmul(x, weights[-2]) + weights[-1]


def get_detector(model: keras.Model) -> DetectorRecord:
    """Returns the model's detector. Raises `ValueError` if it has no valid one."""
    class_count = len(class_names_of(model) or ())
    if (record := find_detector(model)) is None:
        raise ValueError(
            f"The model {model.name!r} has no live detector, so it can only classify whole clips. "
            'Use "gesturenet.hands", or a model that `keras-gesture train` makes by default and '
            "that was not trained further."
        )
    arrays = *record.weights, record.thresholds, record.is_pose
    if [x.shape for x in arrays] != [*list_weight_shapes(class_count), *[(class_count,)] * 2]:
        raise ValueError(f"The detector of {model.name!r} does not fit its {class_count} labels.")
    return record
