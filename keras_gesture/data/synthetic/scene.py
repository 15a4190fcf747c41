"""Samples a scene (subject, background, distractor and cameras) and renders it at given times."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Self

import cv2
import numpy as np
from numpy.random import Generator

from keras_gesture.data.resize import resize
from keras_gesture.data.synthetic import backgrounds, gestures, sensors
from keras_gesture.data.synthetic.layout import VIEWS, SceneLayout, SmoothNoise
from keras_gesture.data.synthetic.rasterizer import Appearance, Part, Rasterizer, Stroke
from keras_gesture.data.synthetic.skeleton import FINGERS
from keras_gesture.data.synthetic.trajectory import (
    Trajectory,
    create_rest_trajectory,
    sample_trajectory,
)

MODALITIES = ("rgb", "depth", "mask")
_ASPECT_RATIOS = 4 / 3, 4 / 3, 4 / 3, 16 / 9, 16 / 9, 1, 1, 3 / 4
_MIN_CANVAS_SIZE = 112  # People are rasterized on at least this many pixels squared, then resized.


@dataclasses.dataclass(frozen=True)
class Footage:
    """Aligned frames of a synthetic clip, with ground-truth joint positions.

    Args:
        streams: `(frames, height, width, channels)` arrays by modality. RGB is uint8. Depth is
            uint16 millimeters, with 0 for no reading. The mask is 255 on hands and 0 elsewhere.
        joints: `(frames, 2, 23, 3)`: for each arm and joint, x and y as fractions of the frame's
            width and height, and depth in meters. The dominant arm is first. The joints are the
            shoulder, elbow and wrist, then four per finger, from the thumb to the little finger
            and from base to tip.
        times: `(frames,)` timestamps, in seconds.

    Example:

    >>> footage = kg.data.synthetic.clip("swipe_right", frames=8)
    >>> footage.joints[:, 0, 10, :2].shape  # The path of the dominant index fingertip.
    (8, 2)
    """

    streams: dict[str, np.ndarray]
    joints: np.ndarray
    times: np.ndarray


@dataclasses.dataclass(frozen=True)
class SceneSpec:
    """The geometry and motion of a scene, independent of its appearance and resolution.

    Args:
        layout: The placement of the camera and the subject.
        trajectory: The motion of the subject's hands.
        has_distractor: Whether a person or an object moves behind the subject.
    """

    layout: SceneLayout
    trajectory: Trajectory
    has_distractor: bool

    @classmethod
    def from_gesture(
        cls,
        name: str | int,
        rng: Generator,
        view: str | None = None,
        aspect: float | None = None,
        wide_shot_probability: float = 0.15,
    ) -> Self:
        """Samples a scene with one gesture. `view` and `aspect` are random if None."""
        wide_shot, view = rng.random() < wide_shot_probability, view or VIEWS[rng.integers(2)]
        layout = SceneLayout(rng, view, aspect or rng.choice(_ASPECT_RATIOS), wide_shot)
        gesture = gestures.sample_gesture(name, rng)
        has_distractor = rng.random() < (0.5 if name == gestures.BACKGROUND else 0.15)
        return cls(layout, sample_trajectory(gesture, rng), has_distractor)

    @classmethod
    def idle(cls, rng: Generator) -> Self:
        """Samples a scene in which both hands stay at rest."""
        layout = cls.from_gesture(gestures.BACKGROUND, rng).layout
        return cls(layout, create_rest_trajectory(rng.uniform(0.5, 5)), rng.random() < 0.8)

    def sample_times(self, frames: int) -> np.ndarray:
        """Returns the midpoints of `frames` equal intervals of the trajectory, in seconds."""
        return (np.arange(frames) + 0.5) / frames * self.trajectory.times[-1]

    def render(
        self, rng: Generator, times: np.ndarray, size: tuple[int, int], modalities: Sequence[str]
    ) -> Footage:
        """Renders the scene at `times`, with an appearance sampled from `rng`."""
        return SceneRenderer(self, rng, size).render(times, modalities)


class SceneRenderer:
    """Samples an appearance for `spec`, and renders frames stretched to `size` (height, width)."""

    def __init__(self, spec: SceneSpec, rng: Generator, size: tuple[int, int]) -> None:
        self._layout, self._trajectory, self._size = spec.layout, spec.trajectory, size
        self._subject = Appearance(rng)
        self._pedestrian = Appearance(rng) if spec.has_distractor else None
        self._distractor_motion = rng.uniform([0.4, 0.5, 0, -0.5], [2.5, 1.4, 1, 0.1])
        self._direction, self._object = rng.choice([-1, 1]), None
        if spec.has_distractor and rng.random() < 0.35:
            drift, vertices = SmoothNoise(rng, [0.25] * 2, 0.5), rng.normal(0, 0.08, (4, 2))
            self._object = drift, vertices, backgrounds.sample_colors(rng)[0]
        distance = spec.layout.distance
        self._rgb_image, self._depth_map = backgrounds.sample_background(rng, distance + 0.1)
        self._crop_scale = rng.uniform(0.7, 1)
        self._color_camera = sensors.ColorCamera(rng, size)
        self._depth_camera = sensors.DepthCamera(rng, size, distance)

    def render(self, times: np.ndarray, modalities: Sequence[str]) -> Footage:
        """Renders one frame of each modality at each of `times`, in seconds."""
        layout, trajectory, streams = self._layout, self._trajectory, {}
        pose = layout.pose_subject(trajectory.interpolate(times), trajectory.second_hand, times)
        joints = layout.project(pose.arms, times)
        height = max(self._size[0], round(_MIN_CANVAS_SIZE / layout.aspect**0.5))
        parts = [*self._subject.build_parts(pose), *self._build_distractor(times)]
        rasterizer = Rasterizer(parts, layout, times, (height, round(height * layout.aspect)))
        if "rgb" in modalities:
            camera, knuckle = self._color_camera, joints[:, 0, FINGERS[1, 0], :2]
            velocities = np.gradient(knuckle, times, axis=0) if len(times) > 1 else 0 * knuckle
            canvases = rasterizer.render_rgba(camera.light_direction, camera.edge_gain)
            foreground = (cv2.resize(canvas, self._size[::-1]) for canvas in canvases)
            background = self._warp_background(self._rgb_image, times)
            frames = map(camera.capture, background, foreground, velocities, times)
            streams["rgb"] = np.stack(list(frames))
        if {"depth", "mask"} & {*modalities}:
            canvases = rasterizer.render_depth_and_mask()
            codes = np.stack([resize(canvas[..., None], *self._size) for canvas in canvases])
            streams["mask"] = (codes & 1).astype("uint8") * np.uint8(255)
        if "depth" in modalities:
            background = self._warp_background(self._depth_map, times)
            frames = map(self._depth_camera.capture, background, codes[..., 0] >> 1)
            streams["depth"] = np.stack(list(frames))[..., None]
        return Footage({name: streams[name] for name in modalities}, joints, times)

    def _warp_background(self, image: np.ndarray, times: np.ndarray) -> Iterator[np.ndarray]:
        """Yields the crop of `image` that the shaking camera sees at each of `times`."""
        size, aspect = self._size[::-1], self._layout.aspect
        crop_height = backgrounds.SIZE * self._crop_scale / max(aspect, 1)
        flags = cv2.WARP_INVERSE_MAP | (cv2.INTER_LINEAR if image.ndim == 3 else cv2.INTER_NEAREST)
        for x, y, rotation, zoom in self._layout.shake(times).tolist():
            linear = crop_height * np.array([[1 + zoom, rotation], [-rotation, 1 + zoom]])
            origin = backgrounds.SIZE / 2 - linear @ [aspect / 2 + x, 0.5 + y]
            warp = np.column_stack([linear * [aspect / size[0], 1 / size[1]], origin])
            yield cv2.warpAffine(image, warp, size, flags=flags, borderMode=cv2.BORDER_REFLECT)

    def _build_distractor(self, times: np.ndarray) -> Iterator[Part]:
        """Yields a swaying object, or a pedestrian who crosses the frame periodically."""
        (depth_offset, speed, phase, y_offset), layout = self._distractor_motion, self._layout
        depth = layout.distance + depth_offset + (layout.view == "wearer")
        height = depth / layout.focal  # Of the field of view at this depth, in meters.
        if self._object:
            drift, vertices, color = self._object
            points = np.insert(height * (drift(times)[:, None] + vertices), 2, depth, axis=2)
            yield [Stroke(points, 0.03 * height * speed, color, filled=True)]
        elif self._pedestrian:
            width = height * layout.aspect + 1
            x = self._direction * ((phase * width + speed * times) % (1.3 * width) - 0.65 * width)
            y = y_offset * min(height, 1.5) + 0.02 * np.sin(11 * times)
            chest = np.stack([x, y, np.full_like(x, depth)], axis=1)
            yield from self._pedestrian.build_parts(layout.pose_pedestrian(chest, 5.5 * times))
