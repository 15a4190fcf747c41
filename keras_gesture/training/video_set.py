"""The videos of the probe. Each is decoded only if the disk cache lacks a result for it."""

from collections.abc import Sequence

import numpy as np

from keras_gesture.applications import feature_extractor
from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.cache import FrameCache
from keras_gesture.data.catalog import Catalog, Sample, report_unreadable_samples
from keras_gesture.data.motion import Activity
from keras_gesture.data.recording import Clip, Recording
from keras_gesture.data.sampling import get_center_view, sample_even_steps
from keras_gesture.hand_files import HandsUnavailableError
from keras_gesture.training.feature_cache import (
    Arrays,
    FeatureCache,
    compute_content_keys,
    hash_values,
)
from keras_gesture.training.pixel_features import FeatureRequest
from keras_gesture.training.views import ViewSpec, render_view
from keras_gesture.utils.concurrency import parallel_map
from keras_gesture.utils.progress import track_stage

_MAX_FRAME_CACHE_BYTES = 4 * 2**30


def remove_hands(modalities: Sequence[str]) -> tuple[str, ...]:
    return tuple(name for name in modalities if name != "hands")


class VideoSet:
    """The readable videos of a catalog, with what training needs to know of each.

    Args:
        catalog: The videos.
        clip: The model's input.
        skip_broken: Whether to omit unreadable videos with a warning instead of raising.
        is_training: Whether to detect motion, and to decode more frames than the center clip's.

    Attributes:
        catalog: The readable videos.
        pixel_spec: The input of the pixel features: `clip` without hands and the crop around them.
        keys: Each video's content key.
    """

    def __init__(
        self, catalog: Catalog, clip: ClipSpec, skip_broken: bool, is_training: bool
    ) -> None:
        self.clip, self._is_training = clip, is_training
        self.pixel_spec = feature_extractor.get_clip_spec(remove_hands(clip.modalities))
        self._cache, count = FeatureCache(clip, is_training), len(catalog.samples)
        self._frames = FrameCache(_MAX_FRAME_CACHE_BYTES, count)
        self._samples, self._keys = catalog.samples, compute_content_keys(catalog.samples)
        results = list(
            track_stage(parallel_map(self._load_summary, range(count)), "Reading", count)
        )
        errors = [result for result in results if isinstance(result, str)]
        report_unreadable_samples(errors, count, skip_broken, catalog.gaps)
        summaries = {n: result for n, result in enumerate(results) if not isinstance(result, str)}
        self._indices, self._summaries = [*summaries], [*summaries.values()]
        self.catalog = catalog.with_samples([catalog.samples[index] for index in summaries])
        self.keys = [self._keys[index] for index in summaries]
        if (
            not any(summary["has_depth"] for summary in self._summaries)
            and "depth" in clip.modalities
        ):
            raise ValueError("The depth stream has no valid pixels: every value is 0.")

    @property
    def seconds(self) -> list[float]:
        """Each video's duration."""
        return [float(summary["seconds"]) for summary in self._summaries]

    @property
    def activities(self) -> list[Activity]:
        """Each training video's intervals of motion and of a static pose."""
        return [
            Activity(tuple(summary["motion"].tolist()), tuple(summary["hold"].tolist()) or None)
            for summary in self._summaries
        ]

    @property
    def hand_sequences(self) -> list[np.ndarray]:
        """Each video's landmarks at evenly spaced times, with the shape `(steps, 2, 21, 4)`."""
        return [summary["hand_sequence"] for summary in self._summaries]

    @property
    def hand_clips(self) -> np.ndarray:
        """The landmarks of each video's center clip."""
        return np.stack([summary["hand_clip"] for summary in self._summaries])

    def create_request(self, index: int, views: Sequence[ViewSpec]) -> FeatureRequest:
        """Returns the request for the features of `views` of the video at `index` of `catalog`."""

        def render(missing: Sequence[ViewSpec]) -> list[Clip]:
            source_index = self._indices[index]
            recording = self._frames.get(source_index) or self._decode(source_index)
            return [render_view(recording, x, self.keys[index], self.pixel_spec) for x in missing]

        return FeatureRequest(hash_values(self.keys[index], self.clip), views, render)

    def _decode(self, index: int) -> Recording:
        recording = Recording(self._samples[index], self.clip)
        steps, length = get_center_view(self.clip, recording.length).steps, recording.length
        if self._is_training:
            steps = np.append(steps, sample_even_steps(length, min(length, 2 * self.clip.frames)))
        recording.restrict_steps(steps, preload=True)
        return recording

    def _load_summary(self, index: int) -> Arrays | str:
        """Returns the video's summary, or an error message if it is unreadable."""
        if summary := self._cache.load(self._keys[index]):
            return summary
        try:
            recording = self._decode(index)
            summary = self._summarize(self._samples[index], recording)
        except HandsUnavailableError:  # Not a per-video error.
            raise
        except (ValueError, OSError) as error:
            return str(error)
        self._cache.store(self._keys[index], summary)
        if not self._frames.is_full:
            self._frames.put(index, recording)
        return summary

    def _summarize(self, sample: Sample, recording: Recording) -> Arrays:
        clip = recording.read_center_clip()
        summary = {"seconds": recording.seconds, "has_depth": np.any(clip.get("depth", 0))}
        if self.clip.uses_hands:
            summary |= {
                "hand_sequence": recording.hands["hands"].sequence,
                "hand_clip": clip["hands"],
            }
        if self._is_training:
            if self.clip.crop == "hand":  # Live recognition detects motion in the whole frame.
                clip = Recording(sample, self.pixel_spec).read_center_clip()
            activity = Activity.from_frames(clip[self.pixel_spec.modalities[0]], recording.seconds)
            summary |= {"motion": activity.motion, "hold": activity.hold or ()}
        return {name: np.asarray(value) for name, value in summary.items()}
