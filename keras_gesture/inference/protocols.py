"""Evaluation protocols. Each maps a `ClipSpec` and a video length to the views to average."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import sampling
from keras_gesture.data.sampling import Box, View

# (temporal, spatial) scales of Zhang et al.'s crops, 32x208x208 to 48x240x240, relative to their
# 32 frames and 240 rows.
_CROP_SCALES = (1.0, 208 / 240), (1.25, 224 / 240), (1.5, 1.0)
_CROP_POSITIONS = (*product((0.0, 1.0), repeat=3), (0.5, 0.5, 0.5))


def _build_crop_view(
    clip: ClipSpec, length: int, scales: tuple[float, float], position: tuple[float, ...]
) -> View:
    """Returns the crop with (temporal, spatial) `scales` at `position`, (t, y, x) in [0, 1]."""
    (span, side), (t, y, x) = scales, position
    steps = sampling.sample_span_steps(length, round(span * clip.frames), clip.frames, t)
    return View(steps, Box((side, side), (y, x), Box.from_clip_spec(clip).shape))


def _list_27_views(clip: ClipSpec, length: int) -> list[View]:
    return [
        _build_crop_view(clip, length, *crop) for crop in product(_CROP_SCALES, _CROP_POSITIONS)
    ]


def _list_corner_views(position: float, clip: ClipSpec, length: int) -> list[View]:
    side = min(clip.zoom, _CROP_SCALES[1][1])  # A full-frame crop is the same at every position.
    return [_build_crop_view(clip, length, (1, side), (position,) * 3)]


def _list_consecutive_views(clip: ClipSpec, length: int) -> list[View]:
    box, positions = Box.from_clip_spec(clip), np.linspace(0, 1, -(-length // clip.frames))
    return [View(sampling.sample_consecutive_steps(length, clip.frames, t), box) for t in positions]


def _list_even_views(clip: ClipSpec, length: int) -> list[View]:
    return [View(sampling.sample_even_steps(length, clip.frames), Box.from_clip_spec(clip))]


def _list_single_frame_views(clip: ClipSpec, length: int) -> list[View]:
    return [View(np.full(clip.frames, step), Box.from_clip_spec(clip)) for step in range(length)]


PROTOCOLS: dict[str, Callable[[ClipSpec, int], list[View]]] = {
    "center": lambda clip, length: [sampling.get_center_view(clip, length)],
    "27-clips": _list_27_views,
    "even": _list_even_views,
    "average": _list_consecutive_views,
    "reversed": lambda clip, length: [sampling.get_center_view(clip, length).reversed()],
    "single-frame": _list_single_frame_views,
    "corner-start": partial(_list_corner_views, 0.0),
    "corner-middle": partial(_list_corner_views, 0.5),
    "corner-end": partial(_list_corner_views, 1.0),
}
