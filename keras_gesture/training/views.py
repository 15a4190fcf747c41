"""Renders the clips that features are extracted from: views of a video, and idle scenes."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from numpy.random import Generator

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.augmentation import jitter_brightness
from keras_gesture.data.recording import Clip, Recording
from keras_gesture.data.sampling import Box, View
from keras_gesture.data.streams import allows_interpolation
from keras_gesture.data.synthetic import SceneSpec
from keras_gesture.training.feature_cache import hash_values

Span = tuple[float, float]  # Fractions of a video. Outside [0, 1], the edge frame repeats.
_MAX_ROTATION = np.radians(15)  # A third of the angle between a horizontal and a diagonal stroke.


class ViewSpec(NamedTuple):
    """Determines a view of a video. The default is the center clip of evaluation.

    Attributes:
        span: The interval that an augmented view is sampled from.
        seed: The seed of the training run.
        variant: Distinguishes the views of one span. Unless it is 0, `span` is jittered.
        mirrored: Whether the frames are flipped horizontally.
    """

    span: Span | None = None
    seed: int = 0
    variant: int = 0
    mirrored: bool = False


def jitter_span(span: Span, rng: Generator) -> Span:
    start, end = np.add(span, (span[1] - span[0]) * rng.uniform(-0.12, 0.12, 2))
    return start, end


def sample_positions(span: Sequence[float], count: int, rng: Generator) -> np.ndarray:
    """Returns `count` ascending fractions within `span`, with jitter and a random acceleration."""
    positions = (np.arange(count) + rng.random(count)) / count
    return span[0] + (span[1] - span[0]) * positions ** rng.lognormal(0, 0.12)


def _apply_random_affine(clip: Clip, rng: Generator) -> None:
    """Applies one random rotation, scale and translation to all frames of `clip`, in place."""
    angle, log_aspect = rng.uniform(-_MAX_ROTATION, _MAX_ROTATION), rng.uniform(-0.1, 0.1, 2)
    linear = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    linear *= np.exp(rng.uniform(-0.2, 0.25) + log_aspect)
    shift = rng.uniform(-0.07, 0.07, 2)
    for modality, frames in clip.items():
        size = frames.shape[2:0:-1]
        warp = np.column_stack([linear, (0.5 + shift) * size - linear @ size / 2])
        interpolation = cv2.INTER_LINEAR if allows_interpolation(modality) else cv2.INTER_NEAREST
        flags = cv2.WARP_INVERSE_MAP | interpolation
        for frame in frames:
            warped = cv2.warpAffine(frame, warp, size, flags=flags, borderMode=cv2.BORDER_REPLICATE)
            frame[:] = warped.reshape(frame.shape)


def render_view(recording: Recording, view: ViewSpec, key: str, spec: ClipSpec) -> Clip:
    """Returns the pixels of `view`, with a speed, affine transform and brightness that are random.

    They depend only on `view` and on the video's content key `key`.
    """
    if view.span is None:
        clip = recording.read_center_clip()
        return {name: clip[name] for name in spec.modalities}
    rng = np.random.default_rng(int(hash_values(key, view), 16))
    span = jitter_span(view.span, rng) if view.variant else view.span
    positions = sample_positions(span, spec.frames, rng)
    steps = (positions * recording.length).astype(int).clip(0, recording.length - 1)
    (clip,) = recording.read_clips([View(steps, Box(), view.mirrored)])
    clip = {name: clip[name] for name in spec.modalities}
    _apply_random_affine(clip, rng)
    jitter_brightness(clip, 0.25, rng)
    return clip


def render_idle_scenes(views: Sequence[ViewSpec], spec: ClipSpec) -> list[Clip]:
    """Returns synthetic clips in which no hand is raised, and usually a person walks past."""
    clips = []
    for view in views:
        rng = np.random.default_rng([view.seed, view.variant])
        scene = SceneSpec.idle(rng)
        times = scene.sample_times(spec.frames)
        clips.append(scene.render(rng, times, spec.size, spec.modalities).streams)
    return clips
