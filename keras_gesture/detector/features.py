"""Converts the memory to the inputs of the network, for each of the two hands."""

import numpy as np
from keras import ops

from keras_gesture.detector.memory import MOTION_SIGNAL_SIZE, PATH_LENGTH, summarize_path
from keras_gesture.detector.observations import COARSE_POSE_SIZE, POSE_SIZE
from keras_gesture.detector.state import State, to_mask
from keras_gesture.utils.types import Tensor

# The newest entries of the path are described at each of these lengths, in bins of equal length.
_WINDOW_LENGTHS = np.geomspace(5, PATH_LENGTH - 10, 12)
_BIN_COUNT = 8
WINDOW_COUNT, WINDOW_SIZE = len(_WINDOW_LENGTHS), 2 * (_BIN_COUNT + 1) + 4
_RECENT_EDGES = np.array([0, 1, 3, 6, 10, 16, 25, 40])
_RECENT_SIZE = 4 * (len(_RECENT_EDGES) - 1)
_COARSE_SIZE = MOTION_SIGNAL_SIZE + COARSE_POSE_SIZE
CONTEXT_SIZE = MOTION_SIGNAL_SIZE + 2 * POSE_SIZE + 2 * _COARSE_SIZE + _RECENT_SIZE + 19
FEATURE_COUNT = WINDOW_COUNT * WINDOW_SIZE + CONTEXT_SIZE


def _create_bins(edges: np.ndarray) -> np.ndarray:
    """Returns the `(PATH_LENGTH, bins)` matrix that averages the entries between `edges`."""
    starts = np.arange(PATH_LENGTH)[:, None]
    overlaps = (np.minimum(starts + 1, edges[1:]) - np.maximum(starts, edges[:-1])).clip(0)
    return (overlaps / np.diff(edges)).astype("float32")


# A window's last bin holds what precedes it.
_WINDOW_EDGES = np.append(np.linspace(0, 1, _BIN_COUNT + 1), 1.3)
_WINDOW_BINS = np.hstack([_create_bins(length * _WINDOW_EDGES) for length in _WINDOW_LENGTHS])
_RECENT_BINS = _create_bins(_RECENT_EDGES)
_LOG_LENGTHS = np.linspace(-1.5, 1.5, WINDOW_COUNT, dtype="float32")[:, None]


def _average_bins(entries: Tensor, bins: np.ndarray) -> Tensor:
    return ops.matmul(ops.reshape(entries, (-1, PATH_LENGTH)), ops.array(bins))


def _describe_windows(path: Tensor) -> Tensor:
    """Describes the shape of the `(batch, 2, 4, PATH_LENGTH)` path's newest part at each length."""
    xs, ys, fill = (
        ops.reshape(_average_bins(path[:, :, n], _WINDOW_BINS), (-1, WINDOW_COUNT, _BIN_COUNT + 1))
        for n in (0, 1, 3)
    )
    straightness = ops.sqrt(ops.mean((xs * xs + ys * ys)[..., :-1], -1, keepdims=True) + 0.01)
    coverage = ops.mean(fill[..., :-1], -1, keepdims=True)
    scale = coverage / straightness
    parts = xs * scale, ys * scale, 3 * coverage - 3, fill[..., -1:], 2 * straightness - 2
    windows = ops.concatenate([*parts, coverage * ops.array(_LOG_LENGTHS)], -1)
    return ops.reshape(windows, (-1, 2, WINDOW_COUNT * WINDOW_SIZE))


def _compare_with_last_event(memory: State) -> list[Tensor]:
    """Returns the cues that tell a new stroke from the last one's return or continuation."""
    (mean, count), recency = summarize_path(memory["path"]), memory["recency"]
    last = memory["last_path"] * ops.minimum(4 * recency, 1.0)
    alignment = ops.sum(mean[..., :2] * last[..., :2], -1, keepdims=True)
    reversal = ops.relu(-alignment) * ops.tanh(count / 6)
    continuation = ops.relu(alignment) ** 2 * ops.tanh(count / 4) * memory["is_continuous"]
    speedup = ops.tanh(3 * (mean[..., 2:3] - memory["last_path"][..., 2:3] + 0.25))
    path = 2 * mean[..., :3], ops.log(count / 4 + 1)
    event = 2 * last[..., :2], 2 * recency, 2 * recency * ops.exp(-count / 3)
    return [*path, *event, 2 * alignment, 4 * reversal * speedup, 2 * reversal, 5 * continuation]


def _swap_hands(x: Tensor) -> Tensor:
    return ops.concatenate([x[:, 1:], x[:, :1]], 1)


def get_tracked_mask(memory: State) -> Tensor:
    """Returns `(batch, 2, 1)`: 1 for each hand that is in view or was just lost."""
    return to_mask(memory["timeout"] > 0)


def compute_features(memory: State) -> Tensor:
    """Returns `(batch, 2, FEATURE_COUNT)`: each hand's path windows, and then its context."""
    path, centers = ops.swapaxes(memory["path"], 2, 3), memory["points"][..., 2:4]
    fast, medium, slow = (memory["averages"][:, :, index] for index in range(3))
    presence = fast[..., MOTION_SIGNAL_SIZE - 1 : MOTION_SIGNAL_SIZE]
    separation = ops.tanh((_swap_hands(centers) - centers) / ops.exp(memory["log_size"]) / 3)
    parts = [
        _describe_windows(path),
        fast,
        (medium - fast)[..., :_COARSE_SIZE],
        (slow - medium)[..., :_COARSE_SIZE],
        _swap_hands(fast[..., MOTION_SIGNAL_SIZE:]),
        _swap_hands(presence),
        separation * presence * _swap_hands(presence),
        ops.reshape(1.5 * _average_bins(path, _RECENT_BINS), (-1, 2, _RECENT_SIZE)),
        *_compare_with_last_event(memory),
        *(3 * ops.tanh(memory["rest"] / seconds) - 1.5 for seconds in (0.2, 0.7)),
        *(2 * ops.exp(-memory["age"] / seconds) for seconds in (0.4, 1.5)),
    ]
    return ops.concatenate(parts, -1)
