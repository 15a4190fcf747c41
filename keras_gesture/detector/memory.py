"""A fixed-size summary of each hand's history, which does not depend on the frame rate.

It has two parts. Moving averages at three time scales hold the recent pose and velocity. A shift
register holds the fingertip's path since the last event, with one entry per fixed distance, so a
hesitation or a change of speed leaves the path as it is. Lengths are in palm sizes.

Tensors have the shape `(batch, 2, ...)`, with one slot for each hand.
"""

import numpy as np
from keras import ops

from keras_gesture.detector.observations import POINTS, POSE, POSE_SIZE
from keras_gesture.detector.state import State, blend, compute_gain, compute_length, to_mask
from keras_gesture.utils.types import Tensor

_TIME_CONSTANTS = np.array([[0.08], [0.3], [1.0]], "float32")
_POSITION_TIME_CONSTANT, _SIZE_TIME_CONSTANT = 0.05, 0.5
_LOST_SECONDS = 0.7  # A hand that reappears after this time starts a new path.
_REST_SECONDS = 1.1  # So does one that rests for this time.
MOTION_SIGNAL_SIZE = 10  # Velocities, speeds, turning, jumps and presence. The pose follows them.
_MIN_JUMP, _MAX_SPEED_BEFORE_JUMP = 0.5, 2.5
_ENTRY_DISTANCE = 0.2
PATH_LENGTH = 88

_HAND_SHAPES = {
    "raw_points": (2, 5),  # Those of the two previous observations.
    "points": (5,),
    "log_size": (1,),
    "timeout": (1,),  # Seconds until the hand counts as lost.
    "age": (1,),  # Seconds since it appeared.
    "averages": (len(_TIME_CONSTANTS), MOTION_SIGNAL_SIZE + POSE_SIZE),
    "anchor": (2,),  # The position of the path's newest entry.
    "rest": (1,),  # Seconds since that entry.
    "path": (PATH_LENGTH, 4),  # Newest first: a direction, the log of the speed, and 1.
    "last_path": (4,),  # The mean entry when the last event occurred.
    "is_continuous": (1,),  # 1 if the hand was tracked without a break since then.
    "recency": (1,),  # 1 at an event, after which it decays while the hand rests.
}
MEMORY_SHAPES = {name: (2, *shape) for name, shape in _HAND_SHAPES.items()}


def summarize_path(path: Tensor) -> tuple[Tensor, Tensor]:
    """Returns the mean entry of each path, and its number of entries."""
    total = ops.sum(path, 2)
    return total / ops.maximum(total[..., 3:], 1.0), total[..., 3:]


def restart_paths(memory: State, has_event: Tensor) -> State:
    """Returns the memory after an event in the streams where the `(batch, 1)` mask is 1."""
    mask, (mean, _) = has_event[:, None], summarize_path(memory["path"])
    return memory | {
        "path": memory["path"] * (1 - mask[..., None]),
        "last_path": blend(memory["last_path"], mean, mask * mean[..., 3:]),
        "is_continuous": ops.maximum(memory["is_continuous"], mask),
        "recency": ops.maximum(memory["recency"], mask),
    }


def _filter_points(memory: State, observed: Tensor, presence: Tensor, is_new: Tensor) -> Tensor:
    """Returns the last three observations, which all equal that of a new hand."""
    previous = blend(memory["raw_points"], observed[:, :, None], is_new[..., None])
    current = blend(previous[:, :, 0], observed, presence)
    return ops.concatenate([current[:, :, None], previous], 2)


def _detect_jump(memory: State, raw: Tensor, seconds: Tensor) -> Tensor:
    """Returns 1 where a slow hand moved far between two frames and is slow again.

    No hand moves like that: the tracker changed to another hand, or the video has a cut.
    """
    size, tips = ops.exp(memory["log_size"]), raw[..., :2]
    after, step = (compute_length(tips[:, :, n] - tips[:, :, n + 1]) / size for n in range(2))
    was_slow = compute_length(memory["averages"][:, :, 0, :2]) < _MAX_SPEED_BEFORE_JUMP / 3
    return to_mask(step > _MIN_JUMP + 3 * seconds) * to_mask(after < 0.3 * step) * to_mask(was_slow)


def _extend_path(
    memory: State, tip: Tensor, size: Tensor, seconds: Tensor, is_new: Tensor
) -> State:
    anchor, rest = memory["anchor"], memory["rest"] + seconds
    distance = compute_length(offset := (tip - anchor) / size)
    count = ops.floor(distance / _ENTRY_DISTANCE)
    has_moved = to_mask(count > 0)
    speed = (distance + 1e-3) / ops.clip(rest, 0.01, 0.6)
    entry = ops.concatenate([offset / distance, ops.log(speed / 2), ops.ones_like(speed)], -1)
    is_kept = (1 - is_new) * to_mask(rest < _REST_SECONDS)
    entries = ops.concatenate([entry[:, :, None], memory["path"] * is_kept[..., None]], 2)
    indices = ops.relu(ops.arange(1, PATH_LENGTH + 1, dtype="float32") - count)
    row_starts = ops.cumsum(ops.reshape(ops.ones_like(count), (-1,))) - 1
    indices += ops.reshape(row_starts, ops.shape(count)) * (PATH_LENGTH + 1)
    return {
        "anchor": anchor + offset / distance * size * count * _ENTRY_DISTANCE,
        "rest": ops.minimum(rest, 10.0) * (1 - has_moved) * (1 - is_new),
        "path": ops.take(ops.reshape(entries, (-1, 4)), ops.cast(indices, "int32"), axis=0),
    }


def update_memory(memory: State, observations: Tensor, elapsed: Tensor) -> State:
    """Returns the memory after a frame that follows the previous one by `(batch, 1)` seconds."""
    seconds, confidence = ops.maximum(elapsed[:, None], 1e-3), observations[..., :1]
    presence = to_mask(confidence > 0)
    is_new = presence * to_mask(memory["timeout"] <= seconds)
    raw = _filter_points(memory, observations[..., POINTS], presence, is_new)
    median = ops.sum(raw, 2) - ops.max(raw, 2) - ops.min(raw, 2)
    has_jumped = _detect_jump(memory, raw, seconds)
    is_relocated = ops.maximum(is_new, has_jumped)
    previous = blend(memory["points"], median, is_relocated)
    weight = ops.maximum(confidence, 1 - presence)  # A lost hand settles at its last position.
    points = blend(previous, median, compute_gain(seconds * weight / _POSITION_TIME_CONSTANT))
    size_gain = ops.maximum(compute_gain(seconds / _SIZE_TIME_CONSTANT), is_relocated)
    size = ops.exp(log_size := blend(memory["log_size"], points[..., 4:], size_gain))

    change = (points - previous) / seconds
    velocity = ops.concatenate([change[..., :4] / size, 4 * change[..., 4:]], -1)
    velocity = ops.clip(velocity, -12.0, 12.0) / 3
    fast, medium = memory["averages"][:, :, 0], memory["averages"][:, :, 1]
    turning = medium[..., :1] * fast[..., 1:2] - medium[..., 1:2] * fast[..., :1]
    speeds = [compute_length(fast[..., :2]), compute_length(fast[..., 2:4])]
    turning /= speeds[0] * compute_length(medium[..., :2]) + 0.02
    jump_rate = 0.3 * has_jumped / ops.maximum(seconds, 0.03)
    signals = ops.concatenate(
        [velocity, *speeds, 2 * turning, jump_rate, presence, observations[..., POSE]], -1
    )
    anchor = blend(memory["anchor"], points[..., :2], is_relocated)
    gains = compute_gain(seconds[..., None] / ops.array(_TIME_CONSTANTS))
    return {
        **_extend_path(memory | {"anchor": anchor}, points[..., :2], size, seconds, is_new),
        "raw_points": raw[:, :, :2],
        "points": points,
        "log_size": log_size,
        "timeout": blend(ops.relu(memory["timeout"] - seconds), _LOST_SECONDS, presence),
        "age": ops.minimum(memory["age"] + seconds, 10.0) * (1 - is_new),
        "averages": blend(memory["averages"], signals[:, :, None], gains),
        "last_path": memory["last_path"],
        "is_continuous": memory["is_continuous"] * (1 - is_relocated),
        "recency": memory["recency"] * ops.exp(-seconds * to_mask(memory["rest"] > 0.3) / 1.5),
    }
