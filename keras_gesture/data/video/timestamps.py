"""Presentation times of a video stream's frames, with repair of faulty timestamps."""

import dataclasses
from itertools import islice
from typing import Any

import numpy as np

MAX_FRAME_COUNT = 2**24
_MAX_DUPLICATE_FRACTION = 0.1  # Beyond this, packets with one timestamp may be two fields.


@dataclasses.dataclass(frozen=True)
class FrameIndex:
    """The frame index of one stream.

    Args:
        times: The start of each frame, followed by the end of the last, in seconds from the start
            of the file.
        timestamps: Each frame's timestamp in the stream's time base, or None if not seekable.
        keyframes: The indices at which decoding can start.
    """

    times: np.ndarray
    timestamps: np.ndarray | None
    keyframes: np.ndarray


def index_packets(container: Any, stream: Any, is_reordered: bool) -> FrameIndex | None:
    """Indexes a stream without decoding it. None if its packets may not be one frame each.

    Args:
        is_reordered: Whether the timestamps follow the decoding order, and so must be ignored.
    """
    packets = islice(container.demux(stream), MAX_FRAME_COUNT + 1)
    valid = (p for p in packets if p.size and not p.is_discard)
    rows = np.array([(p.pts, p.duration, p.is_keyframe, p.dts) for p in valid], float)
    rows = rows.reshape(-1, 4)
    if is_reordered:
        rows[:, 0] = np.nan
    elif (
        np.isnan(rows[:, 0]).any()
        or len(np.unique(rows[:, 0])) < (1 - _MAX_DUPLICATE_FRACTION) * len(rows)
        or (np.diff(rows[:, 3]) * float(stream.time_base) < -0.5).any()  # The clock restarts.
    ):
        return None
    return _build_index(container, stream, rows[np.argsort(rows[:, 0], kind="stable")])


def index_frames(container: Any, stream: Any) -> FrameIndex:
    """Indexes a stream by decoding all of it."""
    frames = islice(container.decode(stream), MAX_FRAME_COUNT + 1)
    rows = np.array([(frame.pts, frame.duration, frame.key_frame) for frame in frames], float)
    return _build_index(container, stream, rows.reshape(-1, 3))


def _build_index(container: Any, stream: Any, rows: np.ndarray) -> FrameIndex:
    """Builds the index from `rows` of (timestamp, duration, is_keyframe) in presentation order.

    Missing (NaN) and repeated timestamps are interpolated between their neighbors.
    """
    time_base, timestamps = float(stream.time_base), rows[:, 0]
    seconds, count = timestamps * time_base, len(rows)
    known = np.flatnonzero(~np.isnan(seconds))
    known = known[np.diff(seconds[known], prepend=-np.inf) != 0]
    rates = np.diff(seconds[known]) / np.diff(known)
    positive = rates[rates > 0]
    median_step = np.median(positive) if len(positive) else 1 / float(stream.guessed_rate or 25)
    steps = np.full(count, median_step)
    if len(rates):
        steps[known[0] : known[-1]] = np.where(rates > 0, rates, median_step).repeat(np.diff(known))
    if count and len(known) == count and rows[-1, 1] > 0:
        steps[-1] = rows[-1, 1] * time_base
    start = 0.0
    if len(known) and container.start_time is not None and len(container.streams) > 1:
        start = max(seconds[known[0]] - known[0] * median_step - container.start_time / 1e6, 0.0)
    is_seekable = len(known) > 0 and (np.diff(timestamps) >= 0).all()
    return FrameIndex(
        round(start, 5) + np.append(0, steps.cumsum()).round(9),
        timestamps.astype("int64") if is_seekable else None,
        np.flatnonzero(rows[:, 2]),
    )
