"""Extracts clips from the time-aligned streams of one sample."""

import dataclasses
import functools
from collections import deque
from collections.abc import Sequence

import cv2
import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data import flow
from keras_gesture.data.catalog import UNTAGGED, Sample
from keras_gesture.data.hand_crop import find_hand_crop
from keras_gesture.data.hand_stream import HandStream, read_tracked_frames
from keras_gesture.data.resize import resize
from keras_gesture.data.sampling import View, get_center_view
from keras_gesture.data.streams import Stream, allows_interpolation, get_modality_dtype
from keras_gesture.data.timeline import Timeline
from keras_gesture.data.video import Video, VideoError, open_video
from keras_gesture.modalities import get_modality_type, is_derived, is_hands

Clip = dict[str, np.ndarray]


class Recording:
    """A sample, divided into `length` steps of equal duration.

    At each step, every stream provides the frame that is displayed at that time. This aligns
    streams of different frame rates, including variable ones.

    Attributes:
        missing: With `allow_missing`, the modalities that have no file. Their clips are zeros.
        hands: The landmarks of each hands modality, which are read or tracked on construction.
    """

    def __init__(self, sample: Sample, clip: ClipSpec, allow_missing: bool = False) -> None:
        self._clip = clip
        self._keys, videos = open_videos(sample, clip.modalities, allow_missing)
        self.missing = [name for name in clip.modalities if name not in self._keys]
        self._streams = {
            name: Stream(videos[key], name, clip, sample.fps, is_derived(name) and key != name)
            for name, key in self._keys.items()
            if not is_hands(name)
        }
        self.timeline = Timeline(sample, videos)
        self.seconds = self.timeline.seconds
        self.length = (
            max(round(self.seconds * clip.fps), 1) if clip.fps else self.timeline.frame_count
        )
        self._allowed_steps: np.ndarray | None = None
        self._preloaded: Clip = {}
        self.hands: dict[str, HandStream] = {}
        if clip.uses_hands:
            self._read_hands(videos)

    def _read_hands(self, videos: dict[str, Video]) -> None:
        """Reads or tracks each hands stream, and applies `crop="hand"` to all streams."""

        @functools.cache
        def read_frames(key: str) -> list[np.ndarray]:
            return read_tracked_frames(videos[key], key, self.timeline, self._clip)

        for name in filter(is_hands, self._keys):
            self.hands[name] = HandStream(read_frames(self._keys[name]), self.seconds)
        if self._clip.crop != "hand" or not self._streams:
            return
        frames = read_frames(
            self._keys["rgb" if "rgb" in self._streams else next(iter(self._streams))]
        )
        aligned = [x for name, x in self.hands.items() if videos[self._keys[name]].is_image_aligned]
        crop = find_hand_crop((aligned or [HandStream(frames, self.seconds)])[0].sequence, frames)
        for stream in self._streams.values():
            stream.crop = crop
        for hands in aligned:
            hands.crop(crop, frames[0].shape[1] / frames[0].shape[0])

    def _get_frame_indices(self, modality: str, steps: np.ndarray) -> np.ndarray:
        return self.timeline.get_frame_indices(self._keys[modality], (steps + 0.5) / self.length)

    def _read(self, steps: np.ndarray) -> Clip:
        frames = {m: x.read(self._get_frame_indices(m, steps)) for m, x in self._streams.items()}
        if self._streams:
            self._aspect_ratio = next(iter(self._streams.values())).aspect_ratio
            for hands in self.hands.values():  # A landmark file does not record it.
                hands.aspect_ratio = self._aspect_ratio
        return frames

    def decode_all(self) -> None:
        """Decodes and discards every frame. Raises if one is corrupt."""
        for name, stream in self._streams.items():
            indices = np.unique(self._get_frame_indices(name, np.arange(self.length)))
            stream.read(indices[:1])
            deque(stream.video.iterate_frames(indices), maxlen=0)

    def restrict_steps(self, steps: np.ndarray, preload: bool) -> None:
        """Limits later clips to the nearest of `steps`. With `preload`, decodes those now."""
        self._allowed_steps = np.unique(steps)
        if preload:
            self._preloaded = self._read(self._allowed_steps)
            self._streams = {}
            del self.timeline  # It and the streams may reference whole encoded videos.

    @property
    def nbytes(self) -> int:
        """The size of the preloaded data, or 0 if frames are still decoded on demand."""
        arrays = *self._preloaded.values(), *(hands.sequence for hands in self.hands.values())
        return 0 if self._streams else sum(array.nbytes for array in arrays)

    def read_clips(self, views: Sequence[View]) -> list[Clip]:
        """Returns one clip per view, decoding each required frame once."""
        steps = np.stack([view.steps for view in views])
        if (allowed := self._allowed_steps) is not None:
            rows = ((allowed[1:] + allowed[:-1]) / 2).searchsorted(steps)
            steps = allowed[rows]
        if not (frames := self._preloaded):
            unique_steps, rows = np.unique(steps, return_inverse=True)
            frames, rows = self._read(unique_steps), rows.reshape(steps.shape)
        views = [dataclasses.replace(v, steps=x) for v, x in zip(views, steps, strict=True)]
        return [self._apply_view(frames, x, view) for x, view in zip(rows, views, strict=True)]

    def read_center_clip(self) -> Clip:
        """Returns the default evaluation clip."""
        return self.read_clips([get_center_view(self._clip, self.length)])[0]

    def _apply_view(self, frames: Clip, rows: np.ndarray, view: View) -> Clip:
        clip = {}
        for name in self._clip.modalities:
            clip[name] = result = np.zeros(self._clip.shape(name), get_modality_dtype(name))
            if name in self.missing:
                continue
            if is_hands(name):
                clip[name] = self.hands[name].read(view, self.length, len(result))
                continue
            y, x = view.box.get_slices(self._aspect_ratio, *frames[name].shape[1:3])
            interpolate = allows_interpolation(name)
            for index, row in enumerate(rows):
                frame = resize(frames[name][row, y, x], *result.shape[1:3], interpolate)
                result[index] = cv2.flip(frame, 1).reshape(frame.shape) if view.mirrored else frame
            if get_modality_type(name) == "flow":
                axes = [view.mirrored != view.backwards, view.backwards]  # To negate: (x, y).
                result[..., axes] = 2 * flow.ZERO_FLOW - result[..., axes].clip(1).astype("int16")
        return clip


def open_videos(
    sample: Sample, modalities: Sequence[str], allow_missing: bool
) -> tuple[dict[str, str], dict[str, Video]]:
    """Returns (file key by modality, video by file key). At least one modality needs a file."""
    keys = match_files_to_modalities(sample, modalities)
    missing = [name for name in modalities if name not in keys]
    if missing and not (allow_missing and keys):
        raise build_missing_file_error(sample, missing[0])
    return keys, {key: open_video(sample.files[key]) for key in dict.fromkeys(keys.values())}


def build_missing_file_error(sample: Sample, modality: str) -> VideoError:
    modality = modality.removeprefix("flow_").removeprefix("hands_")
    cause = f"its {modality} file is missing. Expected <sample>.{modality}.<suffix> beside it"
    return VideoError(sample.name, cause)


def match_files_to_modalities(sample: Sample, modalities: Sequence[str]) -> dict[str, str]:
    """Returns the key into `sample.files` for each available modality.

    An untagged file is assigned to the first recorded modality without a file. Flow and hands
    without a file are computed from RGB, or from the modality in the suffix, as in `"flow_depth"`.
    """
    keys = {name: name for name in modalities if name in sample.files}
    recorded = [name for name in modalities if not is_derived(name)]
    if UNTAGGED in sample.files and (unmatched := [name for name in recorded if name not in keys]):
        keys[unmatched[0]] = UNTAGGED
    for name in set(modalities) - keys.keys() - set(recorded):
        source = name.partition("_")[2]
        defaults = ["rgb", UNTAGGED, *keys.values(), *sample.files]
        if is_hands(name):  # Only color can be tracked.
            taken = {keys.get(other) for other in recorded if get_modality_type(other) != "rgb"}
            defaults = [x for x in defaults if get_modality_type(x) == "rgb" and x not in taken]
        candidates = [source, keys.get(source)] if source else defaults
        if found := [key for key in candidates if key in sample.files]:
            keys[name] = str(found[0])
    return {name: keys[name] for name in modalities if name in keys}
