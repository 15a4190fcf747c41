"""Frame resizing."""

import cv2
import numpy as np

_MAX_LINEAR_RATIO = 2.5  # Up to this ratio, a linear filter reads nearly every pixel.


def resize(frame: np.ndarray, height: int, width: int, blend: bool | None = None) -> np.ndarray:
    """Resizes a (height, width, channels) frame with antialiasing.

    `blend` selects linear (True) or nearest-neighbor (False) interpolation. It defaults to False
    for uint16, because averaging foreground, background and invalid depth gives false distances.
    """
    if frame.shape[:2] == (height, width):
        return frame
    channels = frame.shape[2]
    if not (frame.dtype != "uint16" if blend is None else blend):
        frame = cv2.resize(frame, (width, height), interpolation=cv2.INTER_NEAREST_EXACT)
        return frame.reshape(height, width, channels)
    # Repeated halving averages the pixels several times faster than `cv2.INTER_AREA`.
    while frame.shape[0] > _MAX_LINEAR_RATIO * height or frame.shape[1] > _MAX_LINEAR_RATIO * width:
        rows, columns = frame.shape[:2]
        half = max(columns // 2, min(width, columns)), max(rows // 2, min(height, rows))
        frame = cv2.resize(frame, half)
    return cv2.resize(frame, (width, height)).reshape(height, width, channels)


def limit_size(frame: np.ndarray, max_side: int) -> np.ndarray:
    """Downsamples a frame whose longer side exceeds `max_side`, preserving its aspect ratio."""
    scale = min(max_side / max(frame.shape[:2]), 1)
    height, width = (max(round(side * scale), 1) for side in frame.shape[:2])
    return resize(frame, height, width)
