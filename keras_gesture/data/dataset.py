"""An immutable, indexable dataset of clips."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.augmentation import Augmentation, Augmenter
from keras_gesture.data.cache import FrameCache
from keras_gesture.data.catalog import Catalog, Sample, map_with_errors, report_unreadable_samples
from keras_gesture.data.recording import (
    Clip,
    Recording,
    build_missing_file_error,
    match_files_to_modalities,
)
from keras_gesture.data.sampling import sample_even_steps
from keras_gesture.modalities import get_modality_type
from keras_gesture.utils.concurrency import parallel_map
from keras_gesture.utils.filesystem import list_visible_names

_RANGE_SAMPLE_COUNT = 32


def _find_missing_files(samples: Sequence[Sample], modalities: Sequence[str]) -> dict[int, str]:
    """Returns an error message by sample index.

    Each directory is listed once, because one `stat` per file is slow on a network file system.
    """
    list_names = functools.cache(
        lambda path: set(list_visible_names(Path(path), sort=False) if Path(path).is_dir() else ())
    )
    errors = {}
    for index, sample in enumerate(samples):
        keys = match_files_to_modalities(sample, modalities)
        if missing := [name for name in modalities if name not in keys]:
            errors[index] = str(build_missing_file_error(sample, missing[0]))
        for key in keys.values():
            if isinstance(source := sample.files[key], str | os.PathLike):
                directory, name = os.path.split(source)
                if name not in list_names(directory or ".") and not Path(source).exists():
                    errors[index] = f"{source}: there is no such file or directory."
    return errors


@dataclasses.dataclass(frozen=True)
class ClipDataset:
    """The clips of a catalog. `dataset[index]` is (frames by modality, label index).

    A clip depends only on the seed, the epoch and the sample, and never on the cache.

    Args:
        sample_ids: Each sample's key in `cache` and in the random seed. Subsets keep them.
    """

    catalog: Catalog
    clip: ClipSpec
    augmentation: Augmentation
    seed: int
    cache: FrameCache
    sample_ids: Sequence[int]

    @functools.cached_property
    def labels(self) -> np.ndarray:
        return self.catalog.get_label_indices()

    @functools.cached_property
    def augmenter(self) -> Augmenter:
        return Augmenter(self.augmentation, self.clip, self.catalog.class_names)

    def __len__(self) -> int:
        return len(self.sample_ids)

    def __getitem__(self, index: int) -> tuple[Clip, int]:
        return self.get_example(index, epoch=0)

    def get_example(self, index: int, epoch: int, sample: Sample | None = None) -> tuple[Clip, int]:
        """Returns the augmented (clip, label index) for `epoch`.

        If `sample` is given, it replaces the catalog's sample at `index` and is not cached.
        """
        rng = np.random.default_rng([self.seed, epoch, self.sample_ids[index]])
        return self.augmenter.apply(self.open_recording(index, sample), self.labels[index], rng)

    def open_recording(self, index: int, sample: Sample | None = None) -> Recording:
        """Returns the cached recording, or opens it and caches its frames if there is capacity."""
        if recording := self.cache.get(self.sample_ids[index]):
            return recording
        recording = Recording(sample or self.catalog.samples[index], self.clip)
        if (steps := self.augmenter.get_cache_steps(recording.length)) is not None:
            recording.restrict_steps(steps, preload=not (sample or self.cache.is_full))
        if recording.nbytes:
            self.cache.put(self.sample_ids[index], recording)
        return recording

    def select(self, indices: Sequence[int]) -> Self:
        catalog = self.catalog.with_samples([self.catalog.samples[index] for index in indices])
        sample_ids = [self.sample_ids[index] for index in indices]
        return dataclasses.replace(self, catalog=catalog, sample_ids=sample_ids)

    def with_classes(self, class_names: Sequence[str]) -> Self:
        return dataclasses.replace(self, catalog=self.catalog.with_classes(class_names))

    def describe(self) -> dict[str, Any]:
        """Returns what determines the clips, except file content, as `run.json` stores it."""
        listing = [(Path(s.name).name, s.label, s.seconds, s.frames) for s in self.catalog.samples]
        return {
            "classes": list(self.catalog.class_names),
            "samples": len(self),
            "their names and labels": hashlib.sha256(repr(listing).encode()).hexdigest()[:16],
            "clip": self.clip.to_dict(),
            "augmentation": dataclasses.asdict(self.augmentation),
            "seed": self.seed,
        }

    def _check_decodable(self, index: int) -> None:
        if not (recording := self.open_recording(index)).nbytes:
            recording.decode_all()

    def verify(self, skip_broken: bool, decode: bool) -> Self:
        """Returns the readable samples. With `decode` it decodes them, which fills the cache."""
        _ = self.augmenter  # Raises for invalid label pairs, which are not a per-sample error.
        errors = _find_missing_files(self.catalog.samples, self.clip.modalities)
        if decode and (skip_broken or not errors):
            indices = [index for index in range(len(self)) if index not in errors]
            results = map_with_errors(self._check_decodable, indices, "Reading")
            errors |= {index: error for index, error in zip(indices, results, strict=True) if error}
        report_unreadable_samples([*errors.values()], len(self), skip_broken, self.catalog.gaps)
        return self.select([index for index in range(len(self)) if index not in errors])

    def with_measured_ranges(self) -> Self:
        """Returns a copy with estimated `clip.ranges` for depth and infrared that have none."""
        types = {name: get_modality_type(name) for name in self.clip.modalities}
        ranges = dict(self.clip.ranges)
        names = [n for n in types if types[n] in ("depth", "infrared") and n not in ranges]
        indices = set(sample_even_steps(len(self), _RANGE_SAMPLE_COUNT).tolist() if names else ())
        clips = [x.read_center_clip() for x in parallel_map(self.open_recording, indices)]
        for name in names:
            values = np.concatenate([clip[name].ravel()[::7] for clip in clips])
            if not (values := values[values > 0] if types[name] == "depth" else values).size:
                raise ValueError(f"The {name} stream has no valid pixels: every value is 0.")
            # The hand is small and nearest to the camera, so the lower percentile is close to 0.
            low, high = np.percentile(values, [0.05, 99.5])
            margin = max(0.05 * (high - low), 1)
            ranges[name] = max(round(low - margin), 0), round(high + margin)
        return dataclasses.replace(self, clip=self.clip.replace(ranges=ranges))
