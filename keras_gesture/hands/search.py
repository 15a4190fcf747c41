"""Decides when the palm detector runs, and on which windows of the frame.

The windows are, in the order of searching: the surroundings of a known hand or else the whole
frame; the whole frame, for a larger hand only; and six zoom levels, which apply only while no hand
is found. The detector misses a palm that is under a tenth or over half of its window.
"""

from typing import NamedTuple

import numpy as np
from keras import ops

from keras_gesture.hands import tracks as table
from keras_gesture.hands.detection import detect_palms
from keras_gesture.hands.regions import CENTER, SIDE, create_region, crop_region, to_float32
from keras_gesture.utils.types import Tensor

WINDOW_COUNT, _ZOOM_COUNT = 8, 6
_LARGER_HAND_WINDOW, _ZOOMED_OUT_WINDOW = 1, 2
_THUMBNAIL_SIDE, _SAMPLES_PER_CELL = 16, 4
SCHEDULE_SIZE = 5 + _THUMBNAIL_SIDE**2
_SECOND_HAND_INTERVAL_SECONDS = 0.6  # Between searches while one hand is in view.
_LARGER_HAND_INTERVAL_SECONDS = 1.5
_STATIC_INTERVAL_SECONDS = 2.0  # Once every zoom level of an unchanged image was searched.
_MIN_CHANGE = 0.025  # In the brightness of a thumbnail's cell, which is in [0, 1].
_MIN_SCORE_WITHOUT_PALM = 0.8
_MIN_TILE_SIDE = 112  # Pixels.
_TILE_OVERLAP = 0.15  # As a fraction of the frame's longer side.
_TILE_CORNERS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])


class Plan(NamedTuple):
    """The searches of one frame.

    Attributes:
        windows: Shape `(8, 5)`: a region for each window.
        is_pending: Shape `(8,)`: whether each window is yet to be searched.
        schedule: The timers, counters and thumbnail for the next frame.
    """

    windows: Tensor
    is_pending: Tensor
    schedule: Tensor


def has_started(schedule: Tensor) -> Tensor:
    return schedule[0] > 0


def _get_frame_size(image: Tensor) -> Tensor:
    height, width, _ = ops.shape(image)
    return ops.stack([ops.cast(width, "float32"), ops.cast(height, "float32")])


def _create_thumbnail(image: Tensor, whole: Tensor) -> Tensor:
    crop = crop_region(image, whole, _THUMBNAIL_SIDE * _SAMPLES_PER_CELL, replicate_border=False)
    cells = ops.reshape(crop, (_THUMBNAIL_SIDE, _SAMPLES_PER_CELL, _THUMBNAIL_SIDE, -1))
    return ops.reshape(ops.mean(ops.mean(cells, axis=1), axis=2), (_THUMBNAIL_SIDE**2,))


def _list_zoom_windows(size: Tensor, whole: Tensor) -> tuple[Tensor, Tensor]:
    """Returns a zoomed-out window, a central one and four tiles, and whether each is of use."""
    side, corners = whole[SIDE] * (1 + _TILE_OVERLAP) / 2, to_float32(_TILE_CORNERS)
    is_split = ops.cast(size >= 1.2 * side, "float32")
    centers = size / 2 + is_split * (corners - 0.5) * (size - side)
    tiles = ops.concatenate([centers, ops.tile(create_region(size, side)[None, SIDE:], (4, 1))], 1)
    centered = whole * to_float32([[1, 1, 2, 1, 1], [1, 1, 0.5, 1, 1]])
    is_distinct = ops.concatenate([to_float32([1]), 1 - ops.max(corners * (1 - is_split), axis=1)])
    is_useful = is_distinct * ops.cast(side >= _MIN_TILE_SIDE, "float32")
    return ops.concatenate([centered, tiles]), ops.concatenate([to_float32([1]), is_useful])


def plan_searches(
    image: Tensor,
    tracks: Tensor,
    schedule: Tensor,
    seconds: Tensor,
    was_found: Tensor,
    max_hands: int,
    search_interval: Tensor,
) -> Plan:
    """Returns the searches that are due, once the previous frame's hands have been followed."""
    is_first, zoom_index, static_count = ~has_started(schedule), schedule[1], schedule[2]
    elapsed, larger_elapsed, reference = schedule[3] + seconds, schedule[4] + seconds, schedule[5:]
    size, found, lost = _get_frame_size(image), table.is_found(tracks), table.is_lost(tracks)
    whole, found_count = create_region(size / 2, ops.max(size)), table.count_true(found)
    has_found, has_lost, is_full = found_count > 0, ops.any(lost), found_count >= max_hands

    thumbnail = _create_thumbnail(image, whole)
    is_active = has_found | has_lost | (ops.max(ops.abs(thumbnail - reference)) > _MIN_CHANGE)
    static_count = ops.where(is_active, 0.0, static_count)
    interval = ops.where(has_found & ~has_lost, _SECOND_HAND_INTERVAL_SECONDS, search_interval)
    static_interval = ops.maximum(interval, _STATIC_INTERVAL_SECONDS)
    interval = ops.where(static_count >= _ZOOM_COUNT, static_interval, interval)
    is_forced = is_first | (found_count < table.count_true(was_found))
    is_due = ~is_full & (is_forced | (elapsed >= interval))

    priorities = ops.where(lost, 2 - tracks[:, table.AGE], ops.cast(found, "float32"))
    known = ops.take(tracks[:, table.REGION], ops.argmax(priorities), axis=0)
    is_small = (has_found | has_lost) & (4 * known[SIDE] < 0.8 * whole[SIDE])
    nearby = ops.where(is_small, create_region(known[CENTER], 4 * known[SIDE]), whole)
    may_miss_larger = has_found & (is_full | is_small)
    is_larger_due = may_miss_larger & (larger_elapsed >= _LARGER_HAND_INTERVAL_SECONDS)

    zoom_windows, is_useful = _list_zoom_windows(size, whole)
    is_next = ops.equal(ops.cumsum(is_useful) - 1, ops.mod(zoom_index, ops.sum(is_useful)))
    is_zoom_due = is_due & (is_useful > 0) & (is_first | is_next)
    counters = [
        to_float32(1),
        ops.mod(zoom_index + ops.cast(is_due & ~is_first, "float32"), 12.0),  # 1, 4 or 6 levels.
        ops.minimum(static_count + ops.cast(is_due, "float32"), float(_ZOOM_COUNT)),
        ops.where(is_due, 0.0, elapsed),
        ops.where(may_miss_larger & ~is_larger_due, larger_elapsed, 0.0),
    ]
    return Plan(
        ops.concatenate([ops.stack([nearby, whole]), zoom_windows]),
        ops.concatenate([ops.stack([is_due, is_larger_due]), is_zoom_due]),
        ops.concatenate([ops.stack(counters), ops.where(is_active, thumbnail, reference)]),
    )


def skip_zoom_windows(plan: Plan, tracks: Tensor) -> Plan:
    """Cancels the zoom levels if a hand is found."""
    is_skipped = (ops.arange(WINDOW_COUNT) >= _ZOOMED_OUT_WINDOW) & ops.any(table.is_found(tracks))
    return Plan(plan.windows, plan.is_pending & ~is_skipped, plan.schedule)


def search_next_window(
    image: Tensor, tracks: Tensor, plan: Plan, is_first: Tensor, palm_count: int
) -> tuple[Tensor, Tensor]:
    """Returns `palm_count + 4` candidates from the first pending window, and the remaining mask.

    The last four are the whole of a stream's first frame, in each orientation: a hand that fills
    the frame may show no palm.
    """
    index = ops.argmax(ops.cast(plan.is_pending, "int32"))
    larger_side = table.LARGER_RATIO * table.get_smallest_side(tracks)
    min_side = ops.where(ops.equal(index, _LARGER_HAND_WINDOW), larger_side, 0.0)
    palms = detect_palms(image, ops.take(plan.windows, index, axis=0), min_side, palm_count)
    options = to_float32([[table.MIN_SCORE, -1, 0]] * palm_count)
    square = plan.windows[_LARGER_HAND_WINDOW, : SIDE + 1] * to_float32([[1, 1, 1.2]] * 4)
    square = square * ops.cast(is_first & ops.equal(index, _ZOOMED_OUT_WINDOW), "float32")
    directions = (1, 0), (-1, 0), (0, 1), (0, -1)
    fallbacks = to_float32([[*x, _MIN_SCORE_WITHOUT_PALM, -1, 1] for x in directions])
    rows = [ops.concatenate([palms, options], 1), ops.concatenate([square, fallbacks], 1)]
    return ops.concatenate(rows), plan.is_pending & (ops.arange(WINDOW_COUNT) > index)
