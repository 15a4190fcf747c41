"""Crops that apply alike to pixels and to landmarks, and the crop around a sample's hands."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import cv2
import numpy as np

from keras_gesture.data import landmarks
from keras_gesture.data.resize import resize

_MIN_VISIBLE_FRACTION = 0.6  # Of the steps. With fewer, part of the gesture may be untracked.
_HAND_MARGIN, _MOTION_MARGIN = 1.2, 0.1  # Added to the side, in hand sizes and as a fraction.
_MOTION_SIDE, _MOTION_THRESHOLD = 64, 24
_MIN_SIDE = 0.04


def get_frame_extent(aspect_ratio: float) -> np.ndarray:
    """Returns a frame's (width, height) in the unit of landmarks, its longer side."""
    return np.array([aspect_ratio, 1]) / max(aspect_ratio, 1)


@dataclasses.dataclass(frozen=True)
class Rectangle:
    """The (x, y) corners of a crop, as fractions of the frame's width and height."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_slices(cls, rows: slice, columns: slice, side: int) -> Self:
        corners = np.array([[columns.start, rows.start], [columns.stop, rows.stop]]) / side
        return cls(*corners)

    def crop_pixels(self, frame: np.ndarray) -> np.ndarray:
        size = np.array(frame.shape[1::-1])
        left, top = np.minimum(np.rint(self.low * size), size - 1).astype(int)
        right, bottom = np.rint(self.high * size).astype(int)
        return frame[top : max(bottom, top + 1), left : max(right, left + 1)]

    def crop_landmarks(self, sequence: np.ndarray, aspect_ratio: float) -> np.ndarray:
        """Returns the landmarks relative to the crop, for a frame of `aspect_ratio`."""
        extent = get_frame_extent(aspect_ratio)
        scale = 1 / ((self.high - self.low) * extent).max()
        origin = ((self.low + self.high) / 2 - 0.5) * extent
        return landmarks.transform(sequence, scale * np.eye(2), origin)

    def get_aspect_ratio(self, frame_aspect_ratio: float) -> float:
        width, height = self.high - self.low
        return frame_aspect_ratio * width / height


def _find_changing_points(frames: Sequence[np.ndarray]) -> np.ndarray:
    """Returns the (x, y) fractions at which the pixels change, which excludes any padding."""
    small = np.stack([resize(frame, _MOTION_SIDE, _MOTION_SIDE) for frame in frames])
    changes = cv2.medianBlur(np.ptp(small, axis=0).max(axis=2), 3)
    return (np.argwhere(changes > _MOTION_THRESHOLD)[:, ::-1] + 0.5) / _MOTION_SIDE


def find_hand_crop(sequence: np.ndarray, frames: Sequence[np.ndarray]) -> Rectangle:
    """Returns one crop for a whole sample, so that the hands' motion is preserved.

    It is a square around every position of the hands, shortened where it exceeds the frame. If the
    hands are often untracked, it also covers the pixels that change. With neither, it is the frame.
    """
    extent = get_frame_extent(frames[0].shape[1] / frames[0].shape[0])
    is_present = landmarks.get_presence(sequence)
    hands = sequence[is_present][..., :2]
    points = hands.reshape(-1, 2)
    if is_present.any(axis=1).mean() < _MIN_VISIBLE_FRACTION:
        points = np.concatenate([points, (_find_changing_points(frames) - 0.5) * extent])
        side = np.ptp(points, axis=0).max() * (1 + _MOTION_MARGIN) if len(points) else 1
    else:
        hand_size = np.percentile(np.ptp(hands, axis=1).max(axis=1), 75)
        side = np.ptp(points, axis=0).max() + _HAND_MARGIN * hand_size
    size = np.minimum(max(side, _MIN_SIDE) / extent, 1)
    center = (points.min(axis=0) + points.max(axis=0)) / 2 / extent if len(points) else 0
    low = (center + 0.5 - size / 2).clip(0, 1 - size)
    return Rectangle(low, low + size)
