"""Untrimmed recordings with their labeled segments."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.video import Source, Video, open_video


@dataclasses.dataclass(frozen=True)
class WholeRecording:
    """The files of one untrimmed recording, and the samples that are segments of it."""

    files: Mapping[str, Source]
    samples: list[Sample]

    def _open(self, modality: str | None) -> tuple[str, Video, np.ndarray]:
        modality = next(iter(self.files)) if modality is None else modality
        video = open_video(self.files[modality])
        return modality, video, video.get_times(self.samples[0].fps)

    def segments(self, modality: str | None = None) -> list[tuple[str | None, float, float]]:
        """Returns each sample's (label, start, end) in seconds, sorted by start.

        `modality` selects the stream whose timestamps to use, and defaults to the first.
        """
        modality, _, times = self._open(modality)
        spans = []
        for sample in self.samples:
            start, end = sample.seconds or (0, np.inf)
            if frames := sample.get_frame_range(modality):
                start, end = times.take(frames, mode="clip")
            spans.append((sample.label, float(start), float(min(end, times[-1]))))
        return sorted(spans, key=lambda span: span[1])

    def frames(self, modality: str | None = None) -> Iterator[tuple[float, np.ndarray]]:
        """Lazily yields (time in seconds, frame) for `modality`, by default the first."""
        _, video, times = self._open(modality)
        return zip(times.tolist(), video.iterate_frames(np.arange(len(video))), strict=False)


def whole_recordings(catalog: Catalog) -> list[WholeRecording]:
    """Groups the samples of a catalog by their source recording.

    Args:
        catalog: The samples, typically segments of longer recordings.

    Returns:
        One `WholeRecording` per recording, with the methods `segments()` and `frames()`.

    Example:

    >>> kg.data.write_video("take.mp4", np.zeros((30, 32, 32, 3), "uint8"), fps=10)
    >>> _ = Path("labels.csv").write_text("path,label,start,end\\ntake.mp4,wave,0.5,1.5")
    >>> kg.data.whole_recordings(kg.data.read_catalog("labels.csv"))[0].segments()
    [('wave', 0.5, 1.5)]
    """
    recordings: dict[object, WholeRecording] = {}
    for sample in catalog.samples:
        source = sample.first_source
        key = id(source) if isinstance(source, np.ndarray) else str(source)
        recordings.setdefault(key, WholeRecording(sample.files, [])).samples.append(sample)
    return list(recordings.values())
