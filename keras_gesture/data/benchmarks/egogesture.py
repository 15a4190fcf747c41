"""EgoGesture (Zhang et al., 2018): long RGB-D recordings, as frames or videos, by 50 subjects."""

import re
from pathlib import Path

import numpy as np

from keras_gesture.data.benchmarks import layout
from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.readers.tables import read_rows

SPLITS = ("train", "val", "test", "random-train", "random-test")

_ALL = set(range(1, 51))
_VAL, _TEST = {1, 7, 12, 13, 24, 29, 33, 34, 35, 37}, {2, 9, 11, 14, 18, 19, 28, 31, 41, 47}
# Zhang et al. (2020) hold out a random fifth of the subjects, without listing them.
_RANDOM_TEST = set((np.random.RandomState(0).permutation(50)[:10] + 1).tolist())
_SUBJECTS_BY_SPLIT = _ALL - _VAL - _TEST, _VAL, _TEST, _ALL - _RANDOM_TEST, _RANDOM_TEST
_CLASSES = [str(n) for n in range(1, 84)]


def read(root: Path, split: str) -> Catalog:
    labels = layout.require_path(root, "labels-final-revised1")
    subjects, annotations = _SUBJECTS_BY_SPLIT[SPLITS.index(split)], {}
    for path in labels.glob("*/*/*"):
        name = path.relative_to(labels).as_posix().lower()
        if match := re.fullmatch(r"subject(\d+)/scene(\d+)/group(\d+)\.csv", name):
            annotations[tuple(map(int, match.groups()))] = path
    samples = []
    for (subject, scene, group), path in sorted(annotations.items()):
        if subject not in subjects:
            continue
        directory = f"Subject{subject:02}/Scene{scene}"
        stems = {"rgb": f"{directory}/Color/rgb{group}", "depth": f"{directory}/Depth/depth{group}"}
        files = {
            name: layout.find_path_or_default(root, f"images/{x}", x, f"videos/{x}.avi", f"{x}.avi")
            for name, x in stems.items()
        }
        for location, row in read_rows(path, ","):
            with layout.translate_parse_errors(location, row):
                label = _CLASSES[_CLASSES.index(row[0])]
                frames = layout.parse_frame_range(row[1], row[2])
            samples.append(Sample(files, label, frames=frames, person=str(subject)))
    missing = sorted(subjects - {subject for subject, _, _ in annotations})
    gaps = [f"{labels}: there are no labels for the subjects {missing}."] if missing else []
    return Catalog(samples, _CLASSES, ["rgb"], gaps)
