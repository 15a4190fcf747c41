"""Random temporal and spatial augmentation of training clips."""

import dataclasses
from collections.abc import Mapping, Sequence

import cv2
import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import sampling
from keras_gesture.data.recording import Clip, Recording
from keras_gesture.data.sampling import Box, View
from keras_gesture.modalities import get_modality_type
from keras_gesture.utils.validation import check_choice

LabelPairs = Mapping[str, str] | Sequence[tuple[str, str]]

_MIN_CROP_SCALE = 0.7
_MAX_CACHED_FRAMES = 256
# Zhang et al. crop at least 40x224x224 from videos of height 240, for clips of 32 frames.
_SPACE_TIME_SPAN, _SPACE_TIME_SIDE = 40 / 32, 224 / 240


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Augmentation options for `from_directory(..., training=True)`.

    The random parameters are sampled once per clip and apply to all of its frames and modalities.

    Args:
        frames: The temporal sampler. `"jitter"` takes one random frame from each of equal
            segments. `"random"` takes a random sorted subset. `"consecutive"` takes consecutive
            frames from a random start. `"fixed"` takes the evaluation frames. `"auto"` (default)
            is `"jitter"` if `ClipSpec.sampling` is `"even"`, and otherwise `"consecutive"`.
        crop: The spatial crop. `"scale"` (default) keeps 0.7 to 1 of the evaluation crop's height
            and width. `"square"` keeps a square of 0.7 to 1 of the shorter side. `"shift"`
            translates the evaluation crop. `"space_time"` crops in both space and time, and
            overrides `frames`. `"fixed"` is the evaluation crop.
        light: The maximum relative change of brightness and contrast in color streams, in [0, 1).
        flip: The label pairs that a horizontal flip swaps. If set, clips are flipped with
            probability 0.5. Other labels are unchanged, so `[]` flips without swapping any.
        reverse: The same as `flip`, for temporal reversal.

    Raises:
        ValueError: If an option is invalid.

    Example:

    >>> augmentation = kg.data.Augmentation(flip=[("left", "right")])
    """

    frames: str = "auto"
    crop: str = "scale"
    light: float = 0.2
    flip: LabelPairs | None = None
    reverse: LabelPairs | None = None

    def __post_init__(self) -> None:
        check_choice("frames", self.frames, ("auto", "jitter", "random", "consecutive", "fixed"))
        check_choice("crop", self.crop, ("scale", "square", "shift", "space_time", "fixed"))
        for name, pairs in {"flip": self.flip, "reverse": self.reverse}.items():
            if isinstance(pairs, bool):
                raise ValueError(f"`{name}` must be label pairs or []. Received: {name}={pairs}")
        if not 0 <= self.light < 1:
            raise ValueError(f"`light` must be in [0, 1). Received: light={self.light}")


NO_AUGMENTATION = Augmentation("fixed", "fixed", light=0)


def build_label_permutation(swaps: LabelPairs, class_names: Sequence[str]) -> np.ndarray:
    """Returns an array that maps each class index to its index after `swaps` are applied."""
    permutation = np.arange(len(class_names))
    used: set[str] = set()
    pairs = swaps.items() if isinstance(swaps, Mapping) else swaps
    for pair in {frozenset(pair) for pair in pairs}:
        if len(pair) != 2 or not pair <= set(class_names) or pair & used:
            raise ValueError(
                f"Swapped labels must be pairs from {list(class_names)}, each in at most one pair. "
                f"Received: {swaps!r}"
            )
        used |= pair
        a, b = map(list(class_names).index, pair)
        permutation[[a, b]] = b, a
    return permutation


class Augmenter:
    """Applies an `Augmentation` for one `ClipSpec` and one list of classes."""

    def __init__(self, options: Augmentation, clip: ClipSpec, class_names: Sequence[str]) -> None:
        self._options, self._clip = options, clip
        default = "jitter" if clip.sampling == "even" else "consecutive"
        self._sampler = default if options.frames == "auto" else options.frames
        if options.crop == "space_time":
            self._sampler = "space_time"
        self._flipped_labels, self._reversed_labels = (
            None if swaps is None else build_label_permutation(swaps, class_names)
            for swaps in (options.flip, options.reverse)
        )

    def get_cache_steps(self, length: int) -> np.ndarray | None:
        """Returns the steps to decode in advance, or None if the video is too long to cache."""
        if self._sampler == "fixed":
            return sampling.get_center_view(self._clip, length).steps
        if self._sampler == "jitter":
            return sampling.sample_even_steps(length, min(length, 2 * self._clip.frames))
        max_count = max(_MAX_CACHED_FRAMES, 3 * self._clip.frames)
        if self._sampler == "consecutive" and length > max_count:
            return None
        return sampling.sample_even_steps(length, min(length, max_count))

    def apply(self, recording: Recording, label: int, rng: np.random.Generator) -> tuple[Clip, int]:
        """Returns a randomly augmented clip and its label index, which a swap may have changed."""
        view = View(self._sample_steps(recording.length, rng), self._sample_box(rng))
        if self._flipped_labels is not None and rng.random() < 0.5:
            view, label = dataclasses.replace(view, mirrored=True), self._flipped_labels[label]
        if self._reversed_labels is not None and rng.random() < 0.5:
            view, label = view.reversed(), self._reversed_labels[label]
        (clip,) = recording.read_clips([view])
        if self._options.light:
            jitter_brightness(clip, self._options.light, rng)
        return clip, label

    def _sample_steps(self, length: int, rng: np.random.Generator) -> np.ndarray:
        frames, runs = self._clip.frames, self._clip.runs
        if self._sampler == "jitter":
            return ((np.arange(frames) + rng.random(frames)) * length / frames).astype(int)
        if self._sampler == "random":
            factor = sampling.compute_repeat_factor(length, frames)
            return np.sort(rng.choice(length * factor, frames, replace=False)) // factor
        if self._sampler == "consecutive":
            run_length, positions = frames // runs, (np.arange(runs) + rng.random(runs)) / runs
            steps = [sampling.sample_consecutive_steps(length, run_length, x) for x in positions]
            return np.concatenate(steps)
        if self._sampler == "space_time":
            min_span = round(frames * _SPACE_TIME_SPAN)
            max_span = length * sampling.compute_repeat_factor(length, min_span)
            span = int(rng.integers(min_span, max_span, endpoint=True))
            return sampling.sample_span_steps(length, span, frames, rng.random())
        return sampling.get_center_view(self._clip, length).steps

    def _sample_box(self, rng: np.random.Generator) -> Box:
        if self._options.crop == "fixed":
            return Box.from_clip_spec(self._clip)
        box = Box.from_clip_spec(self._clip, (rng.random(), rng.random()))
        height, width = rng.uniform(_MIN_CROP_SCALE, 1, 2)
        if self._options.crop == "scale":
            return dataclasses.replace(box, scale=(box.scale[0] * height, box.scale[1] * width))
        if self._options.crop == "square":
            return Box((height, height), box.position, shape=1)
        if self._options.crop == "space_time":
            return Box((_SPACE_TIME_SIDE,) * 2, box.position, 1, (rng.random(), rng.random()))
        return box


def jitter_brightness(clip: Clip, amount: float, rng: np.random.Generator) -> None:
    """Scales the brightness and contrast of color streams by 1 ± `amount`, in place."""
    brightness, contrast = 1 + amount * rng.uniform(-1, 1, 2)
    gain, shift = brightness * contrast, brightness * 128 * (1 - contrast)
    for name, frames in clip.items():
        if get_modality_type(name) == "rgb":
            flat = frames.reshape(len(frames), -1)
            cv2.addWeighted(flat, gain, flat, 0, shift, flat)  # Saturates at 0 and 255.
