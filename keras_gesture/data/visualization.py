"""Visualization of clips, and helpers for saving figures."""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from keras_gesture.data import flow
from keras_gesture.data.hand_crop import get_frame_extent
from keras_gesture.data.sampling import sample_even_steps
from keras_gesture.modalities import FINGER_LANDMARKS, get_modality_type
from keras_gesture.utils.filesystem import atomic_path, check_writable
from keras_gesture.utils.fonts import select_font
from keras_gesture.utils.types import StrPath

_SHEET_COLUMNS = 8
_SKELETON_CANVAS_SIDE = 224
_PALM_BONES = [(0, 1), (0, 5), (5, 9), (9, 13), (13, 17), (0, 17)]
BONES = _PALM_BONES + [bone for joints in FINGER_LANDMARKS.values() for bone in pairwise(joints)]


def draw_skeletons(
    frames: np.ndarray, hands: np.ndarray, aspect_ratio: float = 1, heat: np.ndarray | None = None
) -> None:
    """Draws one frame of the `"hands"` modality on each of `frames`, in place.

    Args:
        aspect_ratio: The width / height of the frames before they were resized.
        heat: A value from 0 to 1 for each landmark, which selects its color.
    """
    size = np.array(frames.shape[2:0:-1])
    points = ((hands[..., :2] / get_frame_extent(aspect_ratio)).clip(-9, 9) + 0.5) * size
    levels = np.full(hands.shape[:3], 0.5) if heat is None else heat
    colors = cv2.applyColorMap((255 * levels).astype("uint8").reshape(-1, 1), cv2.COLORMAP_TURBO)
    colors = colors.reshape(*levels.shape, 3)[..., ::-1]
    for index, slot in np.argwhere(hands[:, :, 0, 3] > 0):
        joints = points[index, slot].astype(int).tolist()
        for start, end in BONES:
            for color, width in (((255, 255, 255), 4), (colors[index, slot, end].tolist(), 2)):
                cv2.line(frames[index], joints[start], joints[end], color, width, cv2.LINE_AA)


def to_rgb_frames(frames: np.ndarray, modality: str) -> np.ndarray:
    """Converts frames of any modality to uint8 RGB.

    For depth, near is bright. For flow, hue encodes direction and brightness encodes speed.
    Hands are drawn as skeletons.
    """
    modality_type = get_modality_type(modality)
    if modality_type == "rgb":
        return frames
    if modality_type == "hands":
        canvas = np.zeros((len(frames), _SKELETON_CANVAS_SIDE, _SKELETON_CANVAS_SIDE, 3), "uint8")
        draw_skeletons(canvas, frames)
        return canvas
    if modality_type == "flow":
        dx, dy = np.moveaxis(frames.astype("float32") - flow.ZERO_FLOW, -1, 0)
        hue, speed = np.degrees(np.arctan2(dy, dx)) % 360 / 2, np.hypot(dx, dy)
        hsv = np.stack([hue, np.full_like(hue, 255), 255 * speed / max(speed.max(), 8)], axis=-1)
        return np.stack([cv2.cvtColor(frame, cv2.COLOR_HSV2RGB) for frame in hsv.astype("uint8")])
    valid = frames[frames > 0] if modality_type == "depth" and frames.any() else frames
    level = (frames - float(valid.min())) / max(float(np.ptp(valid)), 1)
    level = np.where(frames > 0, 1 - 0.8 * level, 0) if modality_type == "depth" else level
    return (255 * level).astype("uint8").repeat(3, axis=-1)


def select_sheet_frames(length: int) -> np.ndarray:
    """Returns the indices of the frames that a contact sheet shows."""
    return sample_even_steps(length, min(length, _SHEET_COLUMNS))


def check_image_suffix(path: StrPath, extra_suffixes: Sequence[str] = ()) -> None:
    """Raises unless the suffix of `path` is an image format or is in `extra_suffixes`."""
    suffixes = ".png", ".jpg", ".jpeg", ".svg", ".pdf", *extra_suffixes
    if Path(path).suffix.lower() not in suffixes:
        raise ValueError(f"{path}: the file name must end in one of {', '.join(suffixes)}.")


def check_image_path(
    path: StrPath, inputs: Iterable[StrPath] = (), extra_suffixes: Sequence[str] = ()
) -> None:
    """Raises unless `path` has a supported suffix, is writable, and is outside `inputs`."""
    check_image_suffix(path, extra_suffixes)
    check_writable(path, inputs)


def set_label_fonts(texts: Iterable[Any]) -> None:
    """Disables math parsing in Matplotlib `texts`, and selects fonts that have their glyphs."""
    for text in texts:
        font_path, content = select_font(text.get_text())
        font = text.get_fontproperties()
        font.set_file(font_path)
        text.set(text=content, fontproperties=font, parse_math=False)


def set_tick_labels(
    axis: Any, positions: Sequence[float], labels: Sequence[str], **style: Any
) -> None:
    axis.set_ticks(positions, [select_font(label)[1] for label in labels], **style)
    set_label_fonts(axis.get_ticklabels())


def save_sheet(rows: Sequence[tuple[str, np.ndarray]], title: str, path: StrPath) -> None:
    """Saves a contact sheet with one row per (caption, RGB frames), and time on the x axis."""
    from matplotlib.figure import Figure

    length, height, width = rows[0][1].shape[:3]
    indices = select_sheet_frames(length)
    size = 1.5 * len(indices) + 1, 1.55 * len(rows) * height / width + 0.6
    figure = Figure(size, layout="constrained")
    figure.subplots(len(rows))
    for axes, (caption, frames) in zip(figure.axes, rows, strict=True):
        selected_frames = frames[(2 * indices + 1) * len(frames) // (2 * length)]
        axes.imshow(np.hstack([cv2.resize(frame, (width, height)) for frame in selected_frames]))
        axes.set_xticks((np.arange(len(indices)) + 0.5) * width, [f"frame {n}" for n in indices])
        set_tick_labels(axes.yaxis, [height / 2], [caption])
        axes.tick_params(length=0)
        axes.label_outer()
    set_label_fonts([figure.suptitle(title)])
    save_figure(figure, path, dpi=100)


def save_figure(figure: Any, path: StrPath, dpi: int) -> None:
    check_image_path(path)
    with atomic_path(path) as temporary_path:
        figure.savefig(temporary_path, dpi=dpi, bbox_inches="tight")
