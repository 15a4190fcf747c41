"""Rasterizes people as thick polylines, sorted back to front (the painter's algorithm)."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic.backgrounds import sample_colors
from keras_gesture.data.synthetic.layout import BodyPose, SceneLayout
from keras_gesture.data.synthetic.skeleton import ELBOW, FINGERS, SHOULDER, WRIST

_SUBPIXEL_BITS = 3
_SKINS = np.array([[58, 38, 30], [120, 78, 54], [188, 134, 98], [232, 186, 156], [250, 222, 204]])
_PALM_JOINTS = [WRIST, FINGERS[0, 0], FINGERS[0, 1], *FINGERS[1:, 0]]


class Stroke(NamedTuple):
    """A polyline through `points` `(time, count, 3)`, or a polygon if `filled`; in meters."""

    points: np.ndarray
    radius: float
    color: np.ndarray
    filled: bool = False
    is_hand: bool = False


Part = Sequence[Stroke]  # Strokes that share one outline.


class Appearance:
    """One person's random skin tone, clothing and girth. 4% of people wear gloves."""

    def __init__(self, rng: Generator) -> None:
        tone = rng.uniform(0, len(_SKINS) - 1)
        skin = [np.interp(tone, range(len(_SKINS)), channel) for channel in _SKINS.T]
        skin_color = skin * rng.uniform(0.92, 1.08, 3)
        self._shirt, stripe, self._trousers, self._accessory = sample_colors(rng, 4)
        self._skin = self._accessory if rng.random() < 0.04 else skin_color
        self._stripe = self._shirt if rng.random() < 0.65 else stripe
        self._hair = np.array([1, 0.85, 0.7]) * rng.beta(1, 4) * 220
        self._sleeve_length = rng.choice([1, 2, 2, 4, 5, 6, 7, 7])
        self._has_watch, self._girth = rng.random() < 0.2, rng.uniform(0.85, 1.25)
        self._shades = rng.normal(1, 0.04, 6)
        self._logo = rng.uniform([-0.13, 0.05, -0.1], [0.13, 0.45, -0.1], (rng.integers(2, 7), 3))

    def build_parts(self, pose: BodyPose) -> Iterator[Part]:
        """Yields the body parts of this person in `pose`."""
        for arm in pose.arms.swapaxes(0, 1):
            yield from self._build_arm(arm)
        if pose.chest is not None:
            yield from self._build_body(pose.chest[:, None])

    def _build_arm(self, joints: np.ndarray) -> Iterator[Part]:
        shoulder, elbow, wrist = (joints[:, [index]] for index in (SHOULDER, ELBOW, WRIST))
        upper_arm = shoulder + np.linspace(0, 1, 3)[:, None] * (elbow - shoulder)
        forearm = elbow + np.linspace(0.2, 1, 5)[:, None] * (wrist - elbow)
        points, segments = np.concatenate([upper_arm, forearm], axis=1), []
        for i, radius_mm in enumerate([46, 42, 39, 37, 33, 28, 24]):
            is_sleeve = i < self._sleeve_length
            color = self._accessory if self._has_watch and i == 6 else self._skin
            color = (self._shirt, self._stripe)[i % 2] if is_sleeve else color
            radius = (radius_mm + 5 * is_sleeve) * self._girth / 1000
            segments.append(Stroke(points[:, i : i + 2], radius, color))
        yield segments[1::-1]
        heel = wrist + 0.7 * (joints[:, FINGERS[4, :1]] - joints[:, FINGERS[2, :1]])
        outline = np.concatenate([joints[:, _PALM_JOINTS], heel], axis=1)
        palm = Stroke(outline, 0.013 * self._girth, self._skin * self._shades[5], True, True)
        yield [palm, *segments[:1:-1]] if self._sleeve_length == 7 else [*segments[2:], palm]
        for i, radius in enumerate(np.array([11, 9, 9, 8.6, 7.8]) * self._girth / 1000):
            color = self._skin * self._shades[i]
            yield [Stroke(joints[:, FINGERS[i]], radius, color, is_hand=True)]

    def _build_body(self, chest: np.ndarray) -> Iterator[Part]:
        def stroke(points: Any, radius: float, color: np.ndarray, filled: bool = False) -> Stroke:
            return Stroke(chest + np.asarray(points) * [self._girth, 1, 1], radius, color, filled)

        torso = [[-0.11, 0.04, 0.03], [0.11, 0.04, 0.03], [0.09, 0.48, 0.03], [-0.09, 0.48, 0.03]]
        legs = [[-0.1, 1.3, 0.04], [-0.07, 0.55, 0.04], [0.07, 0.55, 0.04], [0.1, 1.3, 0.04]]
        yield [
            stroke(legs, 0.08, self._trousers),
            stroke([[0, -0.12, 0.03], [0, 0, 0.03]], 0.048, self._skin * 0.85),
            stroke(torso, 0.07, self._shirt, filled=True),
            stroke(self._logo * [1, 1, 0.2], 0.012, self._stripe),
        ]
        hair = stroke([[0, -0.25, 0.04], [0, -0.21, 0.04]], 0.085, self._hair)
        yield [hair, stroke([[0, -0.21, 0.01], [0, -0.15, 0.01]], 0.068, self._skin)]
        face = [(-0.045, -0.02, -0.2), (0.02, 0.045, -0.2), (-0.02, 0.02, -0.125)]
        lines = [[[left, y, -0.055], [right, y, -0.055]] for left, right, y in face]
        yield [stroke(line, 0.006, self._skin * 0.5) for line in lines]


class Rasterizer:
    """Projects `parts` at each of `times` onto a canvas of `size` (height, width)."""

    def __init__(
        self, parts: Sequence[Part], layout: SceneLayout, times: np.ndarray, size: tuple[int, int]
    ) -> None:
        self._size = size
        self._strokes = strokes = [stroke for part in parts for stroke in part]
        self._point_counts = counts = np.array([stroke.points.shape[1] for stroke in strokes])
        starts = np.cumsum(counts) - counts
        projected = layout.project(np.hstack([stroke.points for stroke in strokes]), times)
        pixels = projected[..., :2] * size[::-1] - 0.5
        self._points = (pixels.clip(-2000, 2000) * 2**_SUBPIXEL_BITS).astype("int32")
        self._slices = list(map(slice, starts, starts + counts))

        depths = np.add.reduceat(projected[..., 2], starts, 1) / counts
        radii = np.array([stroke.radius for stroke in strokes])
        self._widths, self._depths = 2 * radii * layout.focal * size[0] / depths, depths - radii
        low = np.minimum.reduceat(pixels, starts, 1) - self._widths[..., None] / 2
        high = np.maximum.reduceat(pixels, starts, 1) + self._widths[..., None] / 2
        self._visible = ((high > 0) & (low < size[::-1])).all(axis=-1).tolist()

        offsets = np.cumsum([0, *map(len, parts)])
        self._parts = list(map(range, offsets, offsets[1:]))
        # A hand is sorted by palm depth, so that fingers can curl in front of it or behind it.
        anchors = [next((i for i in part if strokes[i].is_hand), part[0]) for part in self._parts]
        self._order = np.argsort(-depths[:, anchors], axis=1).tolist()

    def _iterate_visible_parts(self, frame: int) -> Iterator[list[int]]:
        """Yields the indices of each part's visible strokes, back to front."""
        for part in self._order[frame]:
            yield [i for i in self._parts[part] if self._visible[frame][i]]

    def _draw(self, canvas: np.ndarray, index: int, points: Any, width: float, color: Any) -> None:
        points, filled = [points[self._slices[index]]], self._strokes[index].filled
        if filled:
            cv2.fillPoly(canvas, points, color, cv2.LINE_8, _SUBPIXEL_BITS)
        cv2.polylines(canvas, points, filled, color, max(int(width), 1), cv2.LINE_8, _SUBPIXEL_BITS)

    def render_rgba(self, light: np.ndarray, edge_gain: float) -> Iterator[np.ndarray]:
        """Yields uint8 RGBA frames.

        Each part is drawn twice: at full width with its color multiplied by `edge_gain`, then
        narrower and shifted along the direction `light`.
        """
        colors = np.array([stroke.color for stroke in self._strokes])
        inner, outer = (np.insert(colors * gain, 3, 255, 1).tolist() for gain in (1, edge_gain))
        point_widths = np.repeat(self._widths, self._point_counts, 1)[..., None]
        shifted = (self._points + point_widths * light * 0.14 * 2**_SUBPIXEL_BITS).astype("int32")
        for frame, widths in enumerate(self._widths.tolist()):
            canvas = np.zeros((*self._size, 4), "uint8")
            passes = (self._points[frame], 1, outer), (shifted[frame], 0.66, inner)
            for part in self._iterate_visible_parts(frame):
                for points, width_scale, palette in passes:
                    for i in part:
                        self._draw(canvas, i, points, widths[i] * width_scale, palette[i])
            yield canvas

    def render_depth_and_mask(self) -> Iterator[np.ndarray]:
        """Yields uint16 frames of `2 * millimeters + is_hand`, with 0 where nothing is drawn."""
        millimeters = (self._depths.clip(0.05, 30) * 1000).astype(int)
        codes = (millimeters * 2 + [stroke.is_hand for stroke in self._strokes]).tolist()
        for frame, widths in enumerate(self._widths.tolist()):
            canvas = np.zeros(self._size, "uint16")
            for part in self._iterate_visible_parts(frame):
                for i in sorted(part, key=codes[frame].__getitem__, reverse=True):
                    self._draw(canvas, i, self._points[frame], widths[i], codes[frame][i])
            yield canvas
