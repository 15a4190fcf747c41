"""Draws captions, score bars and hand skeletons on a frame."""

import functools
from collections.abc import Mapping, Sequence

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from keras_gesture.data.visualization import BONES, to_rgb_frames
from keras_gesture.runtime.outputs import TrackedHand
from keras_gesture.utils.fonts import select_font

_LONG_SIDE_PIXELS, _MAX_BAR_COUNT, _MAX_LABEL_LENGTH = 640, 5, 28
_BACKDROP_COLOR, _BAR_COLOR = (0, 0, 0, 150), (60, 190, 120, 230)
_MARK_COLOR, _POINTER_RADIUS = (255, 200, 60, 255), 9
_load_font = functools.lru_cache(256)(ImageFont.truetype)


def _draw_hand(
    draw: ImageDraw.ImageDraw, hand: TrackedHand, size: tuple[int, int], mirror: bool
) -> None:
    fractions = np.vstack([hand.landmarks[:, :2], hand.pointer]).clip(-9, 9)
    *joints, (x, y) = (np.where([mirror, False], 1 - fractions, fractions) * size).tolist()
    for color, width in ((_BACKDROP_COLOR, 5), (_BAR_COLOR, 3)):
        for start, end in BONES:
            draw.line((*joints[start], *joints[end]), color, width)
    radius = _POINTER_RADIUS
    draw.ellipse((x - radius, y - radius, x + radius, y + radius), outline=_MARK_COLOR, width=2)


def annotated(
    frame: np.ndarray,
    *,
    headline: str = "",
    footer: str = "",
    scores: Mapping[str, float] | None = None,
    thresholds: Mapping[str, float] | None = None,
    hands: Sequence[TrackedHand] = (),
    mirror: bool = False,
) -> np.ndarray:
    """Returns `frame` as uint8 RGB with a longer side of 640 pixels, with text and score bars.

    Args:
        frame: uint8 RGB, or uint16 depth, which is rendered with near objects bright.
        headline: Large text near the bottom.
        footer: Small text below the headline.
        scores: Scores by label. The top five are drawn as bars.
        thresholds: Thresholds by label, each drawn as a mark on its bar.
        hands: The hands to draw as skeletons, with a ring at each pointer.
        mirror: Whether to flip the frame horizontally. The text is not flipped.
    """
    if frame.dtype == "uint16":
        frame = to_rgb_frames(frame[None], "depth")[0]
    scale = _LONG_SIDE_PIXELS / max(frame.shape[:2])
    width, height = (max(round(side * scale), 2) for side in frame.shape[1::-1])
    image = Image.fromarray(cv2.resize(frame, (width, height))[:, :: -1 if mirror else 1])
    draw = ImageDraw.Draw(image, "RGBA")
    for hand in hands:
        _draw_hand(draw, hand, (width, height), mirror)
    top_scores = sorted((scores or {}).items(), key=lambda item: -item[1])[:_MAX_BAR_COUNT]
    for row, (label, score) in enumerate(top_scores):
        top = 8 + 24 * row
        draw.rectangle((8, top, 248, top + 21), _BACKDROP_COLOR)
        draw.rectangle((8, top, 8 + 240 * score, top + 21), _BAR_COLOR)
        if (threshold := (thresholds or {}).get(label, 2)) <= 1:
            draw.rectangle((7 + 240 * threshold, top, 8 + 240 * threshold, top + 21), _MARK_COLOR)
        for x, text, anchor in ((12, " ".join(label.split()), "lm"), (244, f"{score:.0%}", "rm")):
            font_path, text = select_font(text)
            font = _load_font(font_path, 14)
            draw.text((x, top + 11), text[:_MAX_LABEL_LENGTH], font=font, anchor=anchor)
    for text, size, y in ((headline, 34, height - 70), (footer, 15, height - 20)):
        if text := " ".join(text.split()):
            font_path, text = select_font(text)
            text_width = max(_load_font(font_path, size).getlength(text), 1)
            font = _load_font(font_path, max(min(size, int(size * (width - 20) / text_width)), 8))
            draw.rectangle((0, y - 0.8 * size, width, y + 0.8 * size), _BACKDROP_COLOR)
            draw.text((width / 2, y), text, font=font, anchor="mm")
    return np.asarray(image)
