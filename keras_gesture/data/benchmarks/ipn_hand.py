"""IPN Hand (Benitez-Garcia et al., 2020): untrimmed recordings, with masks and flow images."""

import functools
from pathlib import Path

from keras_gesture.data.benchmarks import layout
from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.readers.tables import read_rows

SPLITS = ("train", "test")
_CLASSES = ["D0X", "B0A", "B0B", *(f"G{n:02}" for n in range(1, 12))]


def read(root: Path, split: str, background: bool = False) -> Catalog:
    """Excludes `D0X` (no gesture) unless `background` is set, following Hampiholi et al."""

    @functools.cache
    def find_files(video: str) -> dict[str, Path]:
        rgb_candidates = f"frames/{video}", f"videos/{video}.avi", f"videos/{video}.mp4"
        return {
            "rgb": layout.find_path_or_default(root, *rgb_candidates),
            "mask": root / "segment" / video,
            "rgb_flow": root / "flow" / video,  # Published as color images.
        }

    name = f"Annot_{split.title()}List.txt"
    classes, samples = _CLASSES if background else _CLASSES[1:], []
    for location, row in read_rows(layout.require_path(root, name, f"annotations/{name}"), ","):
        if row[0].lower() == "video":  # Some copies have a header.
            continue
        with layout.translate_parse_errors(location, row):
            label = _CLASSES[_CLASSES.index(row[1])]
            frames = layout.parse_frame_range(row[3], row[4])
        if label in classes:
            person = "_".join(row[0].split("_")[:2])
            samples.append(Sample(find_files(row[0]), label, frames=frames, person=person))
    return Catalog(samples, classes, ["rgb"])
