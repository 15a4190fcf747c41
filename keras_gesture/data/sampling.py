"""Temporal sampling and spatial cropping of clips."""

import dataclasses

import numpy as np

from keras_gesture.clip_spec import ClipSpec

CENTER = (0.5, 0.5)


@dataclasses.dataclass(frozen=True)
class Box:
    """A resolution-independent crop.

    Args:
        scale: (height, width), as fractions of the largest box with the aspect ratio `shape`.
        position: (y, x) within the remaining margin, each in [0, 1].
        shape: The aspect ratio (width / height) at `scale` (1, 1). None uses the frame's.
        expansion: The fraction of the remaining margin to add to (height, width), in [0, 1].
    """

    scale: tuple[float, float] = (1.0, 1.0)
    position: tuple[float, float] = CENTER
    shape: float | None = None
    expansion: tuple[float, float] = (0.0, 0.0)

    @classmethod
    def from_clip_spec(cls, clip: ClipSpec, position: tuple[float, float] = CENTER) -> "Box":
        """Returns the evaluation crop of `clip`."""
        shape = clip.size[1] / clip.size[0] if clip.crop == "center" else None
        return cls((clip.zoom, clip.zoom), position, shape)

    def get_slices(self, aspect_ratio: float, height: int, width: int) -> tuple[slice, ...]:
        """Returns the row and column slices for a frame whose original ratio is `aspect_ratio`."""
        ratio = (self.shape or aspect_ratio) / aspect_ratio
        largest = min(1 / ratio, 1), min(ratio, 1)
        slices = []
        for axis, pixels in enumerate((height, width)):
            fraction = self.scale[axis] * largest[axis]
            count = max(round((fraction + self.expansion[axis] * (1 - fraction)) * pixels), 1)
            first = round(self.position[axis] * (pixels - count))
            slices.append(slice(first, first + count))
        return tuple(slices)


@dataclasses.dataclass(frozen=True)
class View:
    """The steps and crop of one clip, shared by all of its frames and modalities."""

    steps: np.ndarray
    box: Box
    mirrored: bool = False
    backwards: bool = False

    def reversed(self) -> "View":
        return dataclasses.replace(self, steps=self.steps[::-1], backwards=not self.backwards)


def sample_even_steps(length: int, frames: int) -> np.ndarray:
    """Returns the center step of each of `frames` equal segments."""
    return (2 * np.arange(frames) + 1) * length // (2 * frames)


def sample_consecutive_steps(length: int, frames: int, position: float = 0.5) -> np.ndarray:
    """Returns consecutive steps at `position`, from 0 (start) to 1 (end). A short video loops."""
    return (int(position * max(length - frames, 0) + 0.5) + np.arange(frames)) % length


def compute_repeat_factor(length: int, min_length: int) -> int:
    """Returns the smallest power of two that, multiplied by `length`, reaches `min_length`."""
    return 1 << (-(-min_length // length) - 1).bit_length()


def sample_span_steps(length: int, span: int, frames: int, position: float) -> np.ndarray:
    """Returns `frames` evenly spaced steps out of `span` consecutive ones.

    The frames of a video shorter than `span` are repeated; see `compute_repeat_factor`.
    """
    factor = compute_repeat_factor(length, span)
    steps = sample_consecutive_steps(length * factor, span, position)
    return steps[sample_even_steps(span, frames)] // factor


def get_center_view(clip: ClipSpec, length: int) -> View:
    """Returns the default evaluation view of a video with `length` steps."""
    if clip.sampling == "even":
        return View(sample_even_steps(length, clip.frames), Box.from_clip_spec(clip))
    positions = np.linspace(0, 1, clip.runs) if clip.runs > 1 else [0.5]
    runs = [sample_consecutive_steps(length, clip.frames // clip.runs, x) for x in positions]
    return View(np.concatenate(runs), Box.from_clip_spec(clip))
