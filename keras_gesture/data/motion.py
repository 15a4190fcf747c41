"""Motion detection that is robust to sensor noise, flicker and camera shake."""

import dataclasses
from collections import deque

import cv2
import numpy as np

from keras_gesture.data.resize import resize

_SIDE = 64
_HISTORY_SECONDS = 0.3  # The interval over which slow motion accumulates.
_MIN_CHANGED_PIXELS = 4
# The changed fraction of a frame that indicates a scene cut. A near, fast hand can exceed 0.5.
_CUT_FRACTION, _CUT_FRACTION_IN_MOTION = 0.45, 0.85
_GRID_AXIS = np.linspace(5, _SIDE - 6, 8, dtype="float32")
_GRID = np.stack(np.meshgrid(_GRID_AXIS, _GRID_AXIS), -1).reshape(-1, 2)
_KERNEL = np.ones((3, 3), "uint8")


def _to_grayscale(frame: np.ndarray) -> np.ndarray:
    """Downsamples to one float32 channel. Depth is log-scaled, so only relative changes count."""
    small = resize(frame, _SIDE, _SIDE)
    if small.dtype == "uint16":
        depth = cv2.medianBlur(small[..., 0], 3).astype("float32")
        return np.where(depth > 0, 100 * np.log(depth + 1), 0)
    return cv2.GaussianBlur(small.mean(axis=2, dtype="float32"), (3, 3), 0.6)


def _compute_residual(current: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Returns the per-pixel difference in excess of what a 0.7-pixel shift could explain."""
    low = previous + 0.7 * (cv2.erode(previous, _KERNEL) - previous)
    high = previous + 0.7 * (cv2.dilate(previous, _KERNEL) - previous)
    return np.maximum(current - high, low - current)


def _compensate_camera_motion(previous: np.ndarray, current: np.ndarray) -> np.ndarray | None:
    """Warps `previous` onto `current`. Returns None unless RANSAC inliers span the frame."""
    scale = 255 / max(float(previous.max()), 1)
    first, second = (cv2.convertScaleAbs(x, alpha=scale) for x in (previous, current))
    points, status, _ = cv2.calcOpticalFlowPyrLK(
        first, second, _GRID, None, winSize=(11, 11), maxLevel=1, minEigThreshold=1e-3
    )
    if (tracked := status.ravel() > 0).sum() < 8:
        return None
    source = _GRID[tracked]
    warp, inliers = cv2.estimateAffinePartial2D(source, points[tracked], ransacReprojThreshold=0.5)
    if warp is None or source[inliers.ravel() > 0].std(axis=0).min() < 0.19 * _SIDE:
        return None
    output = current.copy()
    return cv2.warpAffine(previous, warp, output.shape, output, borderMode=cv2.BORDER_TRANSPARENT)


class MotionDetector:
    """Compares each frame with the last changed frame, or the one 0.3 s earlier if that is later.

    Attributes:
        change_mask: A (64, 64) boolean mask of the pixels that changed in the last comparison.
    """

    def __init__(self) -> None:
        self._history: deque[tuple[float, np.ndarray]] = deque()
        self._is_moving = False
        self.change_mask = np.zeros((_SIDE, _SIDE), bool)

    def update(self, frame: np.ndarray, time: float) -> str:
        """Processes the frame at `time` seconds. Returns "still", "moved" or "cut" (scene cut)."""
        current, state = _to_grayscale(frame), "still"
        while len(self._history) > 1 and self._history[1][0] <= time - _HISTORY_SECONDS:
            self._history.popleft()
        if self._history:
            self.change_mask = _compute_change_mask(
                current, self._history[0][1], frame.dtype == "uint8"
            )
            if (changed_count := self.change_mask.sum()) >= _MIN_CHANGED_PIXELS:
                cut_fraction = _CUT_FRACTION_IN_MOTION if self._is_moving else _CUT_FRACTION
                state = "cut" if changed_count > cut_fraction * current.size else "moved"
                self._history.clear()
        self._history.append((time, current))
        self._is_moving = state == "moved"
        return state


def _compute_change_mask(current: np.ndarray, previous: np.ndarray, is_8_bit: bool) -> np.ndarray:
    """Returns the mask of changed pixels, without isolated ones, which are noise."""
    threshold = 5.0
    if is_8_bit:
        gain = np.median((current[::4, ::4] + 1) / (previous[::4, ::4] + 1))
        previous = previous * np.float32(gain)
        noise = np.percentile(np.abs(cv2.Laplacian(current - previous, cv2.CV_32F)[::2, ::2]), 30)
        threshold = max(2, 0.12 * float(current.std()), 1.5 * float(noise))
    changed = _compute_residual(current, previous) > threshold
    has_motion = changed.sum() >= _MIN_CHANGED_PIXELS
    if has_motion and (aligned := _compensate_camera_motion(previous, current)) is not None:
        changed &= _compute_residual(current, aligned) > threshold
    return changed & (cv2.boxFilter(changed.astype("uint8"), -1, (3, 3), normalize=False) >= 3)


@dataclasses.dataclass(frozen=True)
class Activity:
    """The active intervals of a clip, each as (start, end) in fractions of its duration.

    Args:
        motion: From the first motion to the last, or the whole clip if there is no motion.
        hold: The interval of a static pose: the whole clip, or a long pause between two motions.
            None if there is neither.
    """

    motion: tuple[float, float]
    hold: tuple[float, float] | None

    @classmethod
    def from_frames(cls, frames: np.ndarray, seconds: float) -> "Activity":
        detector, count = MotionDetector(), len(frames)
        states = [detector.update(frame, n * seconds / count) for n, frame in enumerate(frames)]
        moves = np.flatnonzero(np.array(states) != "still") / count
        if len(moves) < 2:
            return cls((0, 1), (0, 1))
        motion, gap = (moves[0] - 1 / count, moves[-1] + 1 / count), np.diff(moves).argmax()
        start, end = moves[gap : gap + 2]
        is_held = end - start > max((moves[-1] - moves[0]) * 0.4, 0.6 / seconds)
        return cls(motion, (start + 0.5 / count, end - 0.5 / count) if is_held else None)
