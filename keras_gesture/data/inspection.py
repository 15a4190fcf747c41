"""Dataset statistics, integrity checks and contact sheets."""

import dataclasses
from collections import Counter, defaultdict
from typing import Any

import numpy as np

from keras_gesture.clip_spec import ClipSpec
from keras_gesture.data.catalog import Catalog, Sample, map_with_errors
from keras_gesture.data.loading import infer_clip_spec
from keras_gesture.data.recording import Recording
from keras_gesture.data.visualization import check_image_path, save_sheet, to_rgb_frames
from keras_gesture.utils.logging import format_list
from keras_gesture.utils.types import StrPath

_MAX_SHEET_ROWS = 30


@dataclasses.dataclass(frozen=True, repr=False)
class Survey:
    """The result of `survey`.

    Attributes:
        lengths: (frame count, duration in seconds) of each readable sample, by sample index.
        problems: One message per problem.
    """

    catalog: Catalog
    clip: ClipSpec
    lengths: dict[int, tuple[int, float]]
    problems: list[str]

    def to_dict(self) -> dict[str, Any]:
        """Returns JSON-serializable statistics. Lengths are [minimum, median, maximum]."""
        samples = self.catalog.samples
        counts = Counter(sample.label for sample in samples)
        lengths_by_label = defaultdict(list)
        for index, length in self.lengths.items():
            lengths_by_label[samples[index].label].append(length)

        def summarize(label: str | None) -> dict[str, Any]:
            lengths = lengths_by_label[label]
            statistics = {"samples": counts[label], "readable": len(lengths)}
            if not lengths:
                return statistics
            frames, seconds = np.percentile(lengths, [0, 50, 100], axis=0).round(2).T.tolist()
            return statistics | {"frames": frames, "seconds": seconds}

        labels: list[Any] = [*self.catalog.class_names, *([None] if counts[None] else [])]
        return {
            "samples": len(samples),
            "people": len({sample.person for sample in samples} - {None}),
            "modalities": list(self.clip.modalities),
            "classes": {label or "(no label)": summarize(label) for label in labels},
            "problems": self.problems,
        }

    def __repr__(self) -> str:
        summary = self.to_dict()
        width = max(map(len, summary["classes"]))
        people = f" by {summary['people']} people" * bool(summary["people"])
        lines = [f"{summary['samples']} samples{people}, as {' and '.join(summary['modalities'])}"]
        for label, row in summary["classes"].items():
            lines.append(f"  {label:<{width}} {row['samples']:6}")
            if row["readable"]:
                frames, seconds = row["frames"][::2], row["seconds"][::2]
                lines[-1] += "   {:g} to {:g} frames, {:.1f} to {:.1f} s".format(*frames, *seconds)
        lines.append(f"Problems: {len(self.problems) or 'none'}{format_list(self.problems, 20)}")
        return "\n".join(lines)

    def save_sheet(self, path: StrPath) -> None:
        """Saves a contact sheet of the model input for each class's first sample, up to 30 rows."""
        check_image_path(path, self.catalog.list_paths())
        first_samples: dict[str | None, Sample] = {}
        for index in self.lengths:
            first_samples.setdefault(self.catalog.samples[index].label, self.catalog.samples[index])
        if not first_samples:
            raise ValueError(f"There is no readable sample to draw in {path}.")
        rows, max_count = [], max(_MAX_SHEET_ROWS // len(self.clip.modalities), 1)
        for sample in list(first_samples.values())[:max_count]:
            clip = Recording(sample, self.clip).read_center_clip()
            for modality, frames in clip.items():
                caption = (sample.label or "") + (f"\n({modality})" if len(clip) > 1 else "")
                rows.append((caption, to_rgb_frames(frames, modality)))
        height, width = self.clip.size
        save_sheet(rows, f"{self.clip.frames} frames of {height}x{width}", path)


def survey(catalog: Catalog, clip: ClipSpec | None = None) -> Survey:
    """Decodes every frame of every sample, and reports statistics and problems.

    Memory use does not depend on the length of the videos.

    Args:
        catalog: The samples to check.
        clip: The `ClipSpec` to read them with. By default, it is inferred from the files.

    Returns:
        A `Survey`, with `problems`, `to_dict()` and `save_sheet(path)`.

    Example:

    >>> kg.data.draw_strokes("surveyed", clips=2)
    >>> kg.data.survey(kg.data.read_catalog("surveyed")).problems
    []
    """
    spec = clip or infer_clip_spec(catalog)

    def measure_length(sample: Sample) -> tuple[int, float]:
        recording = Recording(sample, spec)
        recording.decode_all()
        return recording.timeline.frame_count, recording.timeline.seconds

    results = list(map_with_errors(measure_length, catalog.samples, "Reading"))
    problems = [*catalog.gaps, *dict.fromkeys(x for x in results if isinstance(x, str))]
    if None not in (labels := {sample.label for sample in catalog.samples}):
        empty_classes = [name for name in catalog.class_names if name not in labels]
        problems += [f"The class {name!r} has no samples." for name in empty_classes]
    if len(catalog.class_names) < 2:
        problems.append("There is only one class. For a public benchmark, pass --dataset.")
    lengths = {index: x for index, x in enumerate(results) if not isinstance(x, str)}
    return Survey(catalog, spec, lengths, problems)
