"""The specification of a model's input clips."""

import dataclasses
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from keras_gesture.modalities import CHANNELS, HAND_FRAME_SHAPE, get_modality_type, is_hands
from keras_gesture.utils.validation import check_choice, check_integer

MAX_CLIP_PIXELS, MAX_FPS, MAX_HAND_FRAMES = 2**30, 1000, 1024


@dataclasses.dataclass(frozen=True)
class ClipSpec:
    """Specifies how a video is sampled, cropped and resized into a model's input.

    Args:
        frames: Number of frames in a clip.
        size: Frame size in pixels, as one integer or `(height, width)`.
        modalities: Input streams, of `"rgb"`, `"depth"`, `"infrared"`, `"mask"`, `"flow"` and
            `"hands"`. A suffix distinguishes streams of one type, as in `"rgb_left"`.
        sampling: `"even"` samples uniformly over the whole video. `"consecutive"` takes adjacent
            frames from the middle, and loops a video that is too short.
        runs: For consecutive sampling, the number of evenly spaced segments that the frames are
            divided into. Must divide `frames`.
        fps: Frame rate for consecutive sampling. Defaults to the video's frame rate.
        crop: `"whole"` resizes the full frame to `size`, so that no gesture is cropped.
            `"center"` takes a center crop that preserves the aspect ratio. `"hand"` takes
            one square around all positions of the tracked hands, from the full-resolution frames.
        zoom: Fraction of the crop's height and width that is kept, around its center.
        ranges: `(minimum, maximum)` sensor value of each depth or infrared stream. A stream
            without a range is scaled by the values of each clip.
        optional: Whether the model was trained with modality dropout, and so accepts a subset of
            its streams.
        hand_frames: Number of frames of the `"hands"` stream, for even sampling. Defaults to
            `frames`. A higher value samples landmarks more densely than pixels.

    Raises:
        ValueError: If a field is out of range.

    Example:

    >>> kg.ClipSpec(frames=8, size=64, modalities=("rgb", "depth")).shape("depth")
    (8, 64, 64, 1)
    """

    frames: int = 16
    size: Any = (112, 112)
    modalities: Sequence[str] = ("rgb",)
    sampling: str = "even"
    runs: int = 1
    fps: float | None = None
    crop: str = "whole"
    zoom: float = 1.0
    ranges: Mapping[str, Sequence[float]] = dataclasses.field(default_factory=dict, hash=False)
    optional: bool = False
    hand_frames: int | None = None

    def __post_init__(self) -> None:
        size = tuple(self.size) if isinstance(self.size, Sequence) else (self.size,) * 2
        names = (self.modalities,) if isinstance(self.modalities, str) else tuple(self.modalities)
        normalized = {
            "frames": check_integer("frames", self.frames),
            "runs": check_integer("runs", self.runs),
            "hand_frames": self.hand_frames and check_integer("hand_frames", self.hand_frames),
            "size": tuple(check_integer("size", side) for side in size),
            "modalities": names,
            "ranges": {name: tuple(map(float, bounds)) for name, bounds in self.ranges.items()},
        }
        for field, value in normalized.items():
            object.__setattr__(self, field, value)
        check_choice("sampling", self.sampling, ("even", "consecutive"))
        check_choice("crop", self.crop, ("whole", "center", "hand"))
        rules = {
            "`size` must be an integer or (height, width)": len(size) == 2,
            "`modalities` must be unique names of lowercase letters, digits and _": (
                0 < len(names) == len(set(names))
                and all(re.fullmatch("[a-z][a-z0-9_]*", name) for name in names)
            ),
            f"`hand_frames` must be at most {MAX_HAND_FRAMES:,}, and requires even sampling": (
                not self.hand_frames
                or (self.hand_frames <= MAX_HAND_FRAMES and self.sampling == "even")
            ),
            "`runs` must divide `frames`": self.frames % self.runs == 0,
            f"`fps` must be in (0, {MAX_FPS}]": (self.fps is None or 0 < self.fps <= MAX_FPS),
            f"A clip must have at most {MAX_CLIP_PIXELS:,} pixels": (
                self.frames * math.prod(self.size) <= MAX_CLIP_PIXELS
            ),
            "`zoom` must be in (0, 1]": 0 < self.zoom <= 1,
            "Each of `ranges` must be (minimum, maximum)": all(
                len(bounds) == 2 and bounds[0] < bounds[1] for bounds in self.ranges.values()
            ),
        }
        for rule, is_valid in rules.items():
            if not is_valid:
                raise ValueError(f"{rule}. Received: {self}")

    def shape(self, modality: str) -> tuple[int, int, int, int]:
        """Returns the `(frames, height, width, channels)` of one clip of `modality`.

        For `"hands"`, the shape is `(frames, 2, 21, 4)`: hands, landmarks, and x, y, z, presence.
        """
        if is_hands(modality):
            return (self.hand_frames or self.frames, *HAND_FRAME_SHAPE)
        return self.frames, self.size[0], self.size[1], CHANNELS[get_modality_type(modality)]

    def with_default_sampling(self) -> "ClipSpec":
        """Returns a copy with the default sampling and crop, and the same streams and sizes."""
        return self.replace(sampling="even", runs=1, fps=None, crop="whole", zoom=1.0)

    @property
    def uses_hands(self) -> bool:
        """Whether clips need hand landmarks, as a stream or for the crop."""
        return self.crop == "hand" or any(map(is_hands, self.modalities))

    def to_dict(self) -> dict[str, Any]:
        """Returns the fields as files store them. `hand_frames` is omitted unless it is set."""
        fields = dataclasses.asdict(self)
        return {name: x for name, x in fields.items() if x or name != "hand_frames"}

    def replace(self, **changes: Any) -> "ClipSpec":
        """Returns a copy with `changes` applied, without the ranges of removed modalities."""
        changed = dataclasses.replace(self, **changes)
        ranges = {key: value for key, value in changed.ranges.items() if key in changed.modalities}
        return dataclasses.replace(changed, ranges=ranges)
