"""Jester (Materzynska et al., 2019): one directory of JPEG frames per clip, at 12 fps."""

from pathlib import Path

from keras_gesture.data.benchmarks.layout import find_path, find_path_or_default, require_path
from keras_gesture.data.catalog import Catalog, Sample
from keras_gesture.data.readers.tables import read_rows, read_text

SPLITS = ("train", "val", "test")


def _read_annotations(root: Path, split: str) -> list[tuple[str, str | None]]:
    """Returns the (clip id, label) pairs of `split`.

    The original format is `id;label`. The Kaggle copy has commas, a header and more columns. The
    test labels were released later, as `test-answers.csv`.
    """
    prefixes = "jester-v1-", "", "labels/"
    path = find_path(root, *(f"{prefix}{split}-answers.csv" for prefix in prefixes))
    path = path or require_path(root, *(f"{prefix}{split}.csv" for prefix in prefixes))
    text = read_text(path)
    rows = (row for _, row in read_rows(path, "," if "," in text[:200] else ";", text))
    return [(row[0], (row[1:] or [""])[0] or None) for row in rows if row[0].isdigit()]


def read(root: Path, split: str) -> Catalog:
    split = "validation" if split == "val" else split
    if labels_path := find_path(root, "jester-v1-labels.csv", "labels.csv", "labels/labels.csv"):
        names = [row[0] for _, row in read_rows(labels_path, ";")]
    else:  # The Kaggle copy orders the classes alphabetically.
        names = sorted({label for _, label in _read_annotations(root, "train") if label})
    directory = find_path_or_default(root, "20bn-jester-v1", split)
    annotations = _read_annotations(root, split)
    samples = [Sample({"rgb": f"{directory}/{clip}"}, label, fps=12) for clip, label in annotations]
    return Catalog(samples, names, ["rgb"]).with_classes(names)
