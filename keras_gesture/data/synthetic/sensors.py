"""Camera models: lighting, blur and noise for RGB; range limits, holes and noise for depth."""

import functools

import cv2
import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic.backgrounds import sample_fractal_noise
from keras_gesture.data.synthetic.layout import SmoothNoise

_MAX_TABLE_SLICE = 1 << 20


@functools.cache
def _get_noise_table() -> np.ndarray:
    return np.random.default_rng(0).standard_normal(2 * _MAX_TABLE_SLICE, "float32")


def _sample_noise(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Returns standard normal noise. Slicing a table is many times faster than sampling."""
    if (count := int(np.prod(shape))) > _MAX_TABLE_SLICE:
        return rng.standard_normal(shape, "float32")
    return _get_noise_table()[rng.integers(_MAX_TABLE_SLICE) :][:count].reshape(shape)


class ColorCamera:
    """Lights the foreground, composites it over the background, and adds blur, flicker and noise.

    Attributes:
        light_direction: A unit vector in the image plane.
        edge_gain: The brightness of a body part's edge relative to its center.
    """

    def __init__(self, rng: Generator, size: tuple[int, int]) -> None:
        angle, self.edge_gain, self._size = rng.uniform(0, 2 * np.pi), rng.uniform(0.55, 1), size
        self.light_direction = light = np.array([np.cos(angle), np.sin(angle)])
        level = rng.uniform(0.75, 1.2) if rng.random() < 0.85 else rng.uniform(0.15, 0.7)
        field = 1 + rng.uniform(0, 0.2) * cv2.resize(sample_fractal_noise(rng, 0.6, 4), size[::-1])
        self._lighting = (field[..., None] * level * rng.uniform(0.9, 1.1, 3)).astype("float32")
        self._shadow_opacity = rng.uniform(0.1, 0.5) * (rng.random() < 0.3)
        self._shadow_warp = np.column_stack([np.eye(2), -light * rng.uniform(0.03, 0.2) * size[0]])
        self._shutter_seconds = rng.uniform(0, 0.05)
        blur = rng.uniform(0.2, 0.5) if rng.random() < 0.88 else rng.uniform(0.5, 1)
        self._blur_sigma = size[0] / 64 * blur
        saturation = 0 if rng.random() < 0.15 else rng.uniform(0.5, 1.3)
        balance = np.diag(rng.uniform(1 - 0.12 * saturation, 1 + 0.12 * saturation, 3))
        gain = rng.uniform(0.8, 1.3) if rng.random() < 0.85 else rng.uniform(0.3, 0.8)
        luma = np.array([0.3, 0.59, 0.11])
        self._color_matrix = gain * balance @ (saturation * np.eye(3) + (1 - saturation) * luma)
        self._flicker = SmoothNoise(rng, [rng.exponential(0.03)], float(rng.choice([0.4, 3])))
        self._white_balance_drift = SmoothNoise(rng, [saturation * rng.exponential(0.015)] * 3, 0.4)
        self._noise_std, self._rng = rng.exponential(1.5), rng

    def capture(
        self, background: np.ndarray, foreground: np.ndarray, velocity: np.ndarray, time: float
    ) -> np.ndarray:
        """Returns a uint8 RGB frame.

        Args:
            background: RGB.
            foreground: RGBA.
            velocity: Of the hand, in frame widths and heights per second. It sets the motion blur.
            time: In seconds.
        """
        height, width = self._size
        blur = (np.abs(velocity) * self._shutter_seconds * (width, height)).clip(0, height / 10)
        kernel_size = (2 * (blur / 2).round().astype(int) + 1).tolist()
        foreground = cv2.blur(foreground, kernel_size).astype("float32")
        transparency = 1 - foreground[..., 3] / 255
        if self._shadow_opacity:
            shadow = cv2.warpAffine(1 - transparency, self._shadow_warp, (width, height))
            transparency *= 1 - self._shadow_opacity * cv2.blur(shadow, [height // 16 + 1] * 2)
        frame = background * cv2.cvtColor(transparency, cv2.COLOR_GRAY2RGB)
        frame += cv2.cvtColor(foreground, cv2.COLOR_RGBA2RGB) * self._lighting
        frame = cv2.GaussianBlur(frame, (0, 0), self._blur_sigma)
        frame += np.float32(self._noise_std) * _sample_noise(self._rng, frame.shape)
        gains = 1 + self._flicker(np.array([time])) + self._white_balance_drift(np.array([time]))
        frame = cv2.transform(frame, self._color_matrix * gains.T)
        return cv2.convertScaleAbs(np.maximum(frame, 0))


class DepthCamera:
    """A depth sensor with edge jitter, holes at depth discontinuities and a limited range."""

    def __init__(self, rng: Generator, size: tuple[int, int], distance: float) -> None:
        self._max_range = 1000 * (distance + rng.uniform(0.15, 5)) * (rng.random() < 0.65)
        self._noise_std, self._rng = 1000 * distance * rng.uniform(0.001, 0.006), rng
        self._hole_threshold, self._jitter = rng.uniform(0.3, 4), size[0] / 64 * rng.uniform(0, 0.5)
        self._grid = np.stack(np.meshgrid(*map(np.arange, size[::-1])), -1).astype("float32")
        pattern = cv2.resize(sample_fractal_noise(rng, 0.7, 4), size[::-1])
        self._bias = pattern * np.float32(rng.uniform(0, 15))

    def capture(self, background: np.ndarray, foreground: np.ndarray) -> np.ndarray:
        """Returns uint16 millimeters, with 0 for no reading.

        `background` is in meters. `foreground` is in millimeters, with 0 where it is empty.
        """
        background = 1000 * background
        depth = np.where(foreground > 0, foreground, background * (background < self._max_range))
        grid = self._grid + np.float32(self._jitter) * _sample_noise(self._rng, self._grid.shape)
        depth = cv2.remap(depth, grid, None, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
        edges = cv2.morphologyEx(depth, cv2.MORPH_GRADIENT, np.ones((2, 2), "uint8")) > 100
        holes = edges & (_sample_noise(self._rng, depth.shape) > self._hole_threshold)
        noisy = depth + self._bias + self._noise_std * _sample_noise(self._rng, depth.shape)
        return (noisy.clip(1) * ((depth > 0) & ~holes)).astype("uint16")
