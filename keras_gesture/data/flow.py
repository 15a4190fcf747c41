"""Optical flow, computed with OpenCV's dense inverse search (DIS).

Flow is stored as two uint8 channels: x (rightward) and y (downward). 128 is zero, and an offset of
±127 is two frame widths or heights per second, independent of the frame rate and resolution.
"""

import cv2
import numpy as np

ZERO_FLOW = 128
_LEVELS_PER_SIDE_PER_SECOND = 127 / 2
_PAIR_INTERVAL_SECONDS = 1 / 15  # Over shorter intervals, noise dominates slow motion.
_MIN_SIDE = 48  # Pixels. DIS needs an image larger than its patches.


def select_frame_pairs(times: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Returns the (earlier, later) frame indices to compare, with shape (2, len(indices))."""
    starts, step = times[:-1], 0.75 * _PAIR_INTERVAL_SECONDS
    later = starts.searchsorted(starts[indices] + step).clip(max=len(starts) - 1)
    latest_start = max(starts.searchsorted(starts[-1] - step, "right") - 1, 0)
    return np.stack([np.minimum(indices, latest_start), later])


def compute_flow(earlier: np.ndarray, later: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Returns the flow between pairs of single-channel frames that are `seconds` apart."""
    height, width = earlier.shape[1:3]
    size = max(width, _MIN_SIDE), max(height, _MIN_SIDE)
    estimator = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    estimator.setFinestScale(1)
    result = np.full((len(earlier), height, width, 2), ZERO_FLOW, "uint8")
    for index in np.flatnonzero(seconds):
        first, second = (cv2.resize(x, size) for x in _to_grayscale(earlier[index], later[index]))
        displacement = cv2.resize(estimator.calc(first, second, None), (width, height))  # type: ignore
        velocity = displacement / np.multiply(size, seconds[index], dtype="float32")
        result[index] = np.rint(ZERO_FLOW + _LEVELS_PER_SIDE_PER_SECOND * velocity).clip(1, 255)
    return result


def _to_grayscale(*pair: np.ndarray) -> np.ndarray:
    """Converts depth to uint8, with near pixels bright and invalid pixels 0."""
    frames = np.stack(pair)
    if frames.dtype == "uint8":
        return frames
    valid = frames[frames > 0]
    near, far = (valid.min(), valid.max()) if valid.size else (0, 1)
    proximity = (float(far) - frames) / max(float(far - near), 1)
    return np.where(frames > 0, 255 * proximity, 0).astype("uint8")
