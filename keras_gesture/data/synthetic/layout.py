"""Placement of the camera and the subject, and the resulting joint positions."""

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from keras_gesture.data.synthetic.gestures import ANGLES, CURLS, POSITION, REST, ROLL
from keras_gesture.data.synthetic.skeleton import compute_fingers, normalize, solve_elbow

Array = np.ndarray
VIEWS = ("wearer", "facing")
_NEAR_PLANE = 0.1


class SmoothNoise:
    """A sum of four random sinusoids per axis, with about this `amplitude` and `frequency` (Hz)."""

    def __init__(self, rng: Generator, amplitude: object, frequency: float) -> None:
        self._amplitude = np.asarray(amplitude, float)
        shape, octaves = (4, self._amplitude.size), np.array([[0.2], [0.5], [1], [3]])
        self._frequencies = 2 * np.pi * frequency * rng.uniform(0.6, 1.6, shape) * octaves
        self._phases = rng.uniform(0, 2 * np.pi, shape)

    def __call__(self, times: Array) -> Array:
        waves = np.sin(times[:, None, None] * self._frequencies + self._phases)
        return np.array([1.1, 0.7, 0.3, 0.08]) @ waves * self._amplitude


class BodyPose(NamedTuple):
    """`arms` is `(time, 2, joints, 3)`. `chest` is `(time, 3)`, or None in the wearer view."""

    arms: Array
    chest: Array | None


class SceneLayout:
    """A randomly placed camera and a subject who wears it or faces it.

    Args:
        view: One of `VIEWS`.
        aspect: The frame's width divided by its height.
        wide_shot: In the facing view, the frame covers up to 2.6 m of the subject's height (the
            whole body) instead of up to 1 m (a subject at a desk).

    Attributes:
        focal: The focal length, in frame heights.
        side: 1 if the dominant arm is on the right of the frame, -1 if it is on the left.
        distance: From the camera to the farthest part of the subject, in meters.
        shake: Camera shake: x and y translation in frame heights, rotation and zoom.
    """

    def __init__(self, rng: Generator, view: str, aspect: float, wide_shot: bool = False) -> None:
        self.view, self.aspect, self.focal = view, aspect, rng.uniform(0.9, 1.7)
        self.side, self.body_scale = rng.choice([-1, 1]), rng.uniform(0.85, 1.15)
        if view == "wearer":
            self._init_wearer_view(rng)
        else:
            self._init_facing_view(rng, 2.6 if wide_shot else 1.0)
        is_handheld = rng.random() < (0.8 if view == "wearer" else 0.25)
        amplitude = is_handheld * np.exp(rng.uniform(np.log(0.003), np.log(0.05)))
        self.shake = SmoothNoise(rng, amplitude * np.array([1, 1, 0.7, 0.4]), 0.5)
        self._sway = SmoothNoise(rng, np.array([1, 0.3, 0.6]) * rng.exponential(0.008), 0.4)
        self._tremor = SmoothNoise(rng, [rng.uniform(0, 0.03)] * 3, 1)
        self._wrist_offset, self._upright = rng.uniform(0.08, 0.17), rng.random() ** 0.5
        self._pole = self._rotate([self.side * rng.uniform(0.1, 1), 1, rng.uniform(-0.3, 0.3)])
        is_palm_away = (view == "wearer") != (rng.random() < 0.15)
        self._angles = rng.normal([0, 0.15, np.pi * is_palm_away], [0.15, 0.22, 0.45])
        self._hold_position, self._hold_angles = rng.normal(0, 0.4, 3), rng.normal(0, 0.7, 3)

    def _init_wearer_view(self, rng: Generator) -> None:
        self._roll = rng.normal(0, 0.15) if rng.random() < 0.8 else rng.uniform(-1.8, 1.8)
        self.distance = self.focal * np.exp(rng.uniform(np.log(0.24), np.log(0.6))) + 0.1
        depth = self.distance - 0.08
        self._chest = self._rotate([rng.normal(0, 0.06), rng.uniform(0.25, 0.4), depth - 0.38])
        self._rest = self._rotate([0, 0.35 + 0.6 * depth / self.focal, 0.25])
        self._fit_volume(rng, np.array([*rng.normal(0, 0.05, 2), depth]), 1, 0.25 * depth)

    def _init_facing_view(self, rng: Generator, max_height: float) -> None:
        height = np.exp(rng.uniform(np.log(0.45), np.log(max_height)))
        self._roll, self.distance = 0.0, max(height * self.focal, 0.6)
        y = rng.triangular(-0.6, 0.3, 0.5) if height < 1 else rng.uniform(-0.25, 0.15)
        x = rng.normal(0, 0.13) * self.aspect
        self._chest = np.array([x * height, y * height, self.distance])
        self._rest = np.array([self.side * rng.uniform(0, 0.08), 0.64, -rng.uniform(0, 0.1)])
        reach = min(rng.uniform(0.22, 0.42), 0.42 * self.distance)
        offset = np.array([self.side * rng.uniform(0, 0.35), rng.uniform(-0.2, 0.22), -reach])
        center = self._chest + offset
        self._fit_volume(rng, center, rng.uniform(0.14, 0.42), min(0.2, 0.24 * center[2]))

    def _fit_volume(self, rng: Generator, center: Array, max_xy: float, z: float) -> None:
        """Sets the box in which the hand moves, so that it stays approximately inside the frame.

        Its half-extent is at most `max_xy` meters in x and y, and about `z` meters in depth.
        """
        half_frame = np.array([self.aspect, 1]) * center[2] / self.focal / 2
        extent = rng.uniform(0.35, 0.95) * np.minimum(half_frame, 1.25 * half_frame.min())
        extent = np.minimum(max_xy, extent)
        margin = half_frame - 0.9 * extent
        self._center = np.array([*center[:2].clip(-margin, margin), center[2]])
        self._extent = np.array([*extent, z * rng.uniform(0.75, 1.1)])

    def _rotate(self, vector: object) -> Array:
        """Applies the camera's roll to `vector`."""
        cos, sin = np.cos(self._roll), np.sin(self._roll)
        return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]]) @ np.asarray(vector)

    def pose_subject(self, states: Array, second_hand: str, times: Array) -> BodyPose:
        """Returns the subject's pose, given the `states` of the dominant hand at `times`."""
        chest = self._chest + self._sway(times)
        first, second = states.copy(), states.copy()
        first[:, POSITION] += self._tremor(times)
        if second_hand == "mirrors":
            first[:, 0] = self.side * (0.6 + 0.45 * first[:, 0])
            second[:, POSITION], second[:, ROLL] = first[:, POSITION] * [-1, 1, 1], -first[:, ROLL]
        elif second_hand == "follows":
            first[:, 0] = 0.6 * first[:, 0] + 0.1 * self.side / self._extent[0]
            second[:, 0] = first[:, 0] - 0.2 * self.side / self._extent[0]
        elif second_hand == "holds":
            second[:, POSITION] = self._hold_position + np.array([-0.6 * self.side, 0.5, 0.3])
            second[:, ANGLES], second[:, CURLS] = self._hold_angles, states[0, CURLS][::-1]
        else:
            second[:, REST] = 1
        arms = [self._pose_arm(first, chest, 1), self._pose_arm(second, chest, -1)]
        return BodyPose(np.stack(arms, axis=1), chest if self.view == "facing" else None)

    def pose_pedestrian(self, chest: Array, phase: Array) -> BodyPose:
        """Returns the pose of a walking person, whose arms swing with the gait `phase`."""
        arms, states = [], np.full((len(chest), REST), 0.4)
        for sign in (1, -1):
            shoulder = chest + np.array([0.12 * sign, 0.03, 0.1 * sign])
            down = np.stack([0.35 * sign * np.sin(phase), 1 + 0 * phase, 0 * phase], axis=1)
            arms.append(self._solve_arm(shoulder, shoulder + 0.52 * down, down, states, sign))
        return BodyPose(np.stack(arms, axis=1), chest)

    def _pose_arm(self, states: Array, chest: Array, sign: int) -> Array:
        """Returns one arm's joints. `sign` is 1 for the dominant arm and -1 for the other."""
        mirror, rest = np.array([sign, 1, 1]), states[:, REST, None]
        shoulder = chest + self._rotate([0.17 * self.body_scale * self.side * sign, 0.03, 0])
        target = self._center + states[:, POSITION] * self._extent
        target += rest * (shoulder + self._rest * mirror - target)
        forearm = normalize(target - solve_elbow(shoulder, target, self._pole * mirror))
        upright, up = self._upright * (1 - rest) ** 2, self._rotate([0, -1, 0])
        forward = normalize(forearm * [1, 1, 0.5] * (1 - upright) + up * upright)
        states[:, ANGLES] += self._angles * mirror
        wrist = target - self._wrist_offset * forward
        return self._solve_arm(shoulder, wrist, forward, states, sign)

    def _solve_arm(
        self, shoulder: Array, wrist: Array, forward: Array, states: Array, sign: int
    ) -> Array:
        """Returns the joints `(time, 23, 3)` of an arm whose hand points along `forward`."""
        elbow = solve_elbow(shoulder, wrist, self._pole * [sign, 1, 1])
        thumb_side = float(self.side * sign * (1 if self.view == "wearer" else -1))
        fingers = self.body_scale * compute_fingers(states, normalize(forward), thumb_side)
        return np.hstack([np.stack([shoulder, elbow, wrist], axis=1), wrist[:, None] + fingers])

    def project(self, points: Array, times: Array) -> Array:
        """Projects `(time, ..., 3)` points to x and y as fractions of the frame, and depth."""
        depth = np.maximum(points[..., 2:], _NEAR_PLANE)
        shift = self.shake(times)[:, :2] * (1 if self.view == "facing" else 0.3)
        xy = self.focal * points[..., :2] / depth + shift.reshape(-1, *[1] * (points.ndim - 2), 2)
        return np.concatenate([xy / [self.aspect, 1] + 0.5, depth], axis=-1)
